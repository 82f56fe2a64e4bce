/* Finds a request's route, and checks the names in its path and its query. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/http/exchange.h"
#include "common/text.h"

struct segment {
    const char *start;
    size_t length;
};

static bool path_matches(const char *pattern, const char *path, struct segment names[static 2])
{
    names[0] = names[1] = (struct segment){0};
    while (*pattern) {
        if (*pattern == '{' && *path && *path != '/') {
            *names = (struct segment){path, strcspn(path, "/")};
            path += names++->length;
            pattern = strchr(pattern, '}') + 1;
        } else if (*pattern++ != *path++) {
            return false;
        }
    }
    return !*path;
}

/* The path arrives still escaped, so that "%2F" or "%00" in a name cannot change its meaning. */
static bool name_take(struct segment segment, char name[static NAME_LIMIT + 1], struct error *error)
{
    char text[3 * (NAME_LIMIT + 1) + 1];
    snprintf(text, sizeof text, "%.*s", (int)segment.length, segment.start);
    if (!strstr(text, "%00"))
        MHD_http_unescape(text);
    if (!name_check("name", text, error))
        return false;
    memcpy(name, text, NAME_LIMIT + 1);
    return true;
}

static json_t *query_value(const struct field *field, const char *text, size_t size)
{
    if (field->name && field->kind == FIELD_BOOLEAN) {
        if (!size || strcmp(text, "true") == 0 || strcmp(text, "1") == 0)
            return json_true();
        if (strcmp(text, "false") == 0 || strcmp(text, "0") == 0)
            return json_false();
    }
    if (field->name && field->kind == FIELD_INTEGER && size) {
        char *end;
        errno = 0;
        long long number = strtoll(text, &end, 10);
        if (!*end && !errno)
            return json_integer(number);
    }
    return strlen(text) == size ? text_from(text) : json_false(); /* no string field takes false */
}

struct query {
    const struct field *table;
    json_t *values;
};

static enum MHD_Result query_add(void *context, enum MHD_ValueKind kind, const char *key,
                                 const char *escaped)
{
    (void)kind;
    struct query *query = context;
    const struct field *field = query->table;
    while (field->name && strcmp(field->name, key) != 0)
        field++;
    char *text = strdup(escaped ? escaped : "");
    if (!text)
        return MHD_NO;
    json_t *value = query_value(field, text, MHD_http_unescape(text));
    free(text);
    if (field->list && !json_object_get(query->values, key))
        json_object_set_new(query->values, key, json_array());
    if (field->list)
        json_array_append_new(json_object_get(query->values, key), value);
    else
        json_object_set_new_nocheck(query->values, key, value);
    return MHD_YES;
}

static bool arguments_take(struct exchange *exchange, const struct segment names[static 2],
                           struct error *error)
{
    static const struct field no_fields[] = {{0}};
    struct request *request = &exchange->request;
    for (unsigned i = 0; i < 2 && names[i].start; i++) {
        if (!name_take(names[i], request->names[i], error))
            return false;
    }
    struct query query = {exchange->route->query ? exchange->route->query : no_fields,
                          json_object()};
    MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, query_add, &query);
    request->query = fields_apply(query.table, NULL, query.values, error);
    json_decref(query.values);
    if (!request->query)
        return error_prefix(error, "in the query");
    if (!access_check_fields(&request->principal, query.table, request->query, error))
        return false;
    static const char vm_prefix[] = "/v1/vms/{";
    if (strncmp(exchange->route->path, vm_prefix, strlen(vm_prefix)) != 0)
        return true;
    request->vm = vm_find(request->service, request->names[0], error);
    return request->vm != NULL;
}

enum role route_role(const struct route *route)
{
    return route->role && (route->body || !route->checks_body) ? route->role : ROLE_ADMIN;
}

bool exchange_route(struct exchange *exchange, struct error *error)
{
    const char *method = exchange->method, *path = exchange->path;
    char allowed[sizeof exchange->allowed] = "";
    for (const struct route *route = exchange->request.server->routes; route->method; route++) {
        struct segment names[2];
        if (!path_matches(route->path, path, names))
            continue;
        if (strcmp(route->method, method) == 0) {
            exchange->route = route;
            char action[128];
            snprintf(action, sizeof action, "%s %s", method, route->path);
            return access_require(&exchange->request.principal, route_role(route), action, error) &&
                   arguments_take(exchange, names, error);
        }
        size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "", route->method);
    }
    memcpy(exchange->allowed, allowed, sizeof allowed);
    if (*allowed)
        return error_set(error, ERR_METHOD_NOT_ALLOWED, "%.200s takes %s, not %.20s", path, allowed,
                         method);
    return error_set(error, ERR_ROUTE_NOT_FOUND, "there is no route %.200s; see /v1/openapi.yaml",
                     path);
}
