#include "api/http/access.h"

#include <stdio.h>
#include <string.h>

#include "host/identity.h"

static const char *const role_names[] = {"none", "read-only", "operator", "admin"};

const char *role_name(enum role role)
{
    return role_names[role];
}

enum role role_named(const char *name)
{
    enum role role = ROLE_ADMIN;
    while (role != ROLE_NONE && strcmp(role_names[role], name) != 0)
        role--;
    return role;
}

bool access_require(const struct principal *principal, enum role role, const char *action,
                    struct error *error)
{
    return principal->role >= role ||
           error_set(error, ERR_FORBIDDEN, "%s has the role %s, and may not %s; that takes %s",
                     principal->name, role_name(principal->role), action, role_name(role));
}

static const struct field *privileged_member(const struct field *table, json_t *values);

/* Null, false and an empty list ask for nothing. Values are not yet known to fit their fields. */
static const struct field *privileged_value(const struct field *field, json_t *value)
{
    if (!value || json_is_null(value) || json_is_false(value))
        return NULL;
    const struct field *found = NULL;
    if (json_is_array(value)) {
        for (size_t i = 0; !found && i < json_array_size(value); i++)
            found = privileged_value(field, json_array_get(value, i));
        return found;
    }
    if (field->map && json_is_object(value)) {
        struct field entry = *field;
        entry.map = 0;
        for (void *at = json_object_iter(value); !found && at;
             at = json_object_iter_next(value, at))
            found = privileged_value(&entry, json_object_iter_value(at));
        return found ? field : NULL;
    }
    if (field->is_privileged || field->kind == FIELD_PATH)
        return field;
    if (field->kind == FIELD_NAME_OR_PATH && json_is_string(value))
        return strpbrk(json_string_value(value), "/\\:") ? field : NULL;
    return field->kind == FIELD_OBJECT && privileged_member(field->members, value) ? field : NULL;
}

static const struct field *privileged_member(const struct field *table, json_t *values)
{
    const struct field *found = NULL;
    for (const struct field *field = table; !found && field && field->name; field++)
        found = privileged_value(field, json_object_get(values, field->name));
    return found;
}

static bool paths_check(const struct field *field, json_t *value, struct error *error)
{
    const char *text = json_string_value(value);
    if (text)
        return (field->kind != FIELD_PATH && field->kind != FIELD_NAME_OR_PATH) ||
               !path_is_absolute(text) || host_identity_check_path(text, error);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = paths_check(field, json_array_get(value, i), error);
    struct field entry = *field;
    entry.map = 0;
    for (void *at = json_object_iter(field->map ? value : NULL); ok && at;
         at = json_object_iter_next(value, at))
        ok = paths_check(&entry, json_object_iter_value(at), error);
    for (const struct field *member = field->kind == FIELD_OBJECT ? field->members : NULL;
         ok && value && member && member->name; member++)
        ok = paths_check(member, json_object_get(value, member->name), error);
    return ok;
}

static bool grants_explain(const struct grants *grants, const char *field, struct error *error)
{
    if (!strcmp(field, "publish") && grants->first_port)
        return error_append(error, ", or a host port from %u to %u", grants->first_port,
                            grants->last_port);
    if (strcmp(field, "shares") != 0)
        return false;
    for (const char *folder = grants->folders; *folder; folder += strlen(folder) + 1)
        error_append(error, ", or a folder that exists in %s", folder);
    return error_append(error, "; `berth run --copy-in` sends a folder of your own");
}

bool access_check_fields(const struct principal *principal, const struct field *table,
                         json_t *values, struct error *error)
{
    if (!paths_check(&(struct field){.kind = FIELD_OBJECT, .members = table}, values, error))
        return false;
    /* A local user can reach the host's network anyway, and files are opened as that user. */
    if (principal->identity || principal->role == ROLE_ADMIN)
        return true;
    json_t *ungranted = json_copy(values);
    if (grants_cover_shares(&principal->grants, json_object_get(values, "shares")))
        json_object_del(ungranted, "shares");
    if (grants_cover_ports(&principal->grants, json_object_get(values, "publish")))
        json_object_del(ungranted, "publish");
    const struct field *field = privileged_member(table, ungranted);
    json_decref(ungranted);
    if (!field)
        return true;
    char action[128];
    snprintf(action, sizeof action, "reach the host's files or network through %s", field->name);
    access_require(principal, ROLE_ADMIN, action, error);
    return grants_explain(&principal->grants, field->name, error);
}
