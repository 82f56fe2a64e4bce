#include "daemon/service/fields.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "host/files.h"

#define INVALID(error, ...) error_set(error, ERR_INVALID_FIELD, __VA_ARGS__)

enum { KEY_LIMIT = 255, LABEL_SIZE = 400 };

bool name_check(const char *what, const char *name, struct error *error)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) ||
           (length && name[length] && strchr("._-", name[length])))
        length++;
    if (length && length <= NAME_LIMIT && !name[length])
        return true;
    return error_set(error, ERR_INVALID_NAME,
                     "\"%.100s\" is not a valid %s: use 1 to %d letters, digits, dots, dashes and "
                     "underscores, starting with a letter or digit",
                     name, what, NAME_LIMIT);
}

static bool is_choice(const char *choices, const char *text)
{
    for (const char *at = choices; *at; at += strspn(at, ", ")) {
        size_t length = strcspn(at, ",");
        if (strlen(text) == length && strncmp(at, text, length) == 0)
            return true;
        at += length;
    }
    return false;
}

static const char *amount_format(const struct field *field, int64_t amount, char text[static 32])
{
    static const char *const size_units[] = {" bytes", "K", "M", "G", "T"};
    unsigned unit = 0;
    for (; field->kind == FIELD_SIZE && amount && amount % 1024 == 0 && unit < 4; unit++)
        amount /= 1024;
    snprintf(text, 32, "%" PRId64 "%s", amount,
             field->kind == FIELD_SIZE       ? size_units[unit]
             : field->kind == FIELD_DURATION ? "s"
                                             : "");
    return text;
}

static bool amount_read(const struct field *field, const char *label, json_t *value,
                        int64_t *amount, struct error *error)
{
    const char *text = json_string_value(value);
    *amount = json_integer_value(value);
    if (!json_is_integer(value)) {
        if (field->kind == FIELD_INTEGER)
            return INVALID(error, "%s must be a whole number", label);
        if (field->kind == FIELD_SIZE && !(text && size_parse(text, amount)))
            return INVALID(error, "%s must be a size such as 512M or 2G", label);
        if (field->kind == FIELD_DURATION && !(text && duration_parse(text, amount)))
            return INVALID(error, "%s must be a time such as 90s, 30m or 2h", label);
    }
    if (*amount >= field->min && *amount <= field->max)
        return true;
    char low[32], high[32], given[32];
    return INVALID(error, "%s must be from %s to %s, not %s", label,
                   amount_format(field, field->min, low), amount_format(field, field->max, high),
                   amount_format(field, *amount, given));
}

static bool text_check(const struct field *field, const char *label, json_t *value,
                       struct error *error)
{
    const char *text = json_string_value(value);
    int64_t length = (int64_t)json_string_length(value);
    if (!text)
        return INVALID(error, "%s must be a string", label);
    if (field->kind == FIELD_CHOICE)
        return is_choice(field->choices, text) ||
               INVALID(error, "%s must be one of %s, not \"%.100s\"", label, field->choices, text);
    if (field->kind == FIELD_TEXT)
        return (length >= field->min && length <= field->max) ||
               INVALID(error, "%s must be from %" PRId64 " to %" PRId64 " bytes long", label,
                       field->min, field->max);
    if (field->kind == FIELD_NAME ||
        (field->kind == FIELD_NAME_OR_PATH && path_leaf(text) == text && !path_is_absolute(text)))
        return name_check(label, text, error);
    if (length >= PATH_LIMIT)
        return INVALID(error, "%s must be shorter than %d bytes", label, PATH_LIMIT);
    return path_is_absolute(text) ||
           INVALID(error, "%s must be an absolute path, not \"%s\"", label, text);
}

static json_t *value_apply(const struct field *field, const char *label, json_t *value,
                           struct error *error)
{
    int64_t amount;
    json_t *object;
    switch (field->kind) {
    case FIELD_BOOLEAN:
        if (json_is_boolean(value) || INVALID(error, "%s must be true or false", label))
            return json_incref(value);
        return NULL;
    case FIELD_INTEGER:
    case FIELD_SIZE:
    case FIELD_DURATION:
        return amount_read(field, label, value, &amount, error) ? json_integer(amount) : NULL;
    case FIELD_OBJECT:
        object = fields_apply(field->members, NULL, value, error);
        if (!object)
            error_prefix(error, "%s", label);
        return object;
    default: return text_check(field, label, value, error) ? json_incref(value) : NULL;
    }
}

static bool list_fill(const struct field *field, json_t *list, json_t *values, struct error *error)
{
    if (!json_is_array(values))
        return INVALID(error, "%s must be an array", field->name);
    if (json_array_size(values) > field->list)
        return INVALID(error, "%s may have at most %u entries", field->name, field->list);
    for (size_t i = 0; i < json_array_size(values); i++) {
        char label[LABEL_SIZE];
        snprintf(label, sizeof label, "%s[%zu]", field->name, i);
        json_t *value = value_apply(field, label, json_array_get(values, i), error);
        if (!value)
            return false;
        json_array_append_new(list, value);
    }
    return true;
}

static bool map_merge(const struct field *field, json_t *map, json_t *changes, struct error *error)
{
    if (!json_is_object(changes))
        return INVALID(error, "%s must be an object", field->name);
    for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
        const char *key = json_object_iter_key(at);
        if (!*key || strlen(key) > KEY_LIMIT || strchr(key, '='))
            return INVALID(error, "a key of %s must be 1 to %d bytes long, without \"=\"",
                           field->name, KEY_LIMIT);
        if (json_is_null(json_object_iter_value(at))) {
            json_object_del(map, key);
            continue;
        }
        char label[LABEL_SIZE];
        snprintf(label, sizeof label, "%s.%s", field->name, key);
        json_t *value = value_apply(field, label, json_object_iter_value(at), error);
        if (!value)
            return false;
        json_object_set_new(map, key, value);
    }
    return json_object_size(map) <= field->map ||
           INVALID(error, "%s may have at most %u entries", field->name, field->map);
}

static bool member_apply(const struct field *field, json_t *object, json_t *change,
                         struct error *error)
{
    json_t *value = json_object_get(object, field->name);
    if (json_is_null(change) || (change && !field->map)) {
        json_object_del(object, field->name);
        value = NULL;
    }
    if (json_is_null(change))
        change = NULL;
    if (!value && !change && field->required)
        return error_set(error, ERR_MISSING_FIELD, "%s is required", field->name);
    if (!value) {
        if (field->list || field->map)
            value = field->list ? json_array() : json_object();
        else if (change)
            value = value_apply(field, field->name, change, error);
        else if (field->fallback)
            value = json_loads(field->fallback, JSON_DECODE_ANY, NULL);
        if (!value)
            return !change;
        json_object_set_new(object, field->name, value);
    }
    if (change && field->list)
        return list_fill(field, value, change, error);
    return !change || !field->map || map_merge(field, value, change, error);
}

static bool keys_check(const struct field *table, json_t *changes, struct error *error)
{
    if (!json_is_object(changes))
        return INVALID(error, "expected a JSON object");
    for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
        const struct field *field = table;
        while (field->name && strcmp(field->name, json_object_iter_key(at)) != 0)
            field++;
        if (field->name)
            continue;
        char known[512] = "";
        for (field = table; field->name; field++)
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s",
                     field == table ? "" : ", ", field->name);
        return error_set(error, ERR_UNKNOWN_FIELD, "unknown field \"%.100s\"; known here: %s",
                         json_object_iter_key(at), *known ? known : "none");
    }
    return true;
}

json_t *fields_apply(const struct field *table, json_t *base, json_t *changes, struct error *error)
{
    if (!keys_check(table, changes, error))
        return NULL;
    json_t *object = base ? json_deep_copy(base) : json_object();
    for (const struct field *field = table; field->name; field++) {
        if (!member_apply(field, object, json_object_get(changes, field->name), error)) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}
