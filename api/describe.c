#include "api/describe.h"

#include "api/handlers.h"

static const char *const kind_names[] = {
    [FIELD_BOOLEAN] = "boolean",
    [FIELD_INTEGER] = "integer",
    [FIELD_SIZE] = "size",
    [FIELD_DURATION] = "duration",
    [FIELD_TEXT] = "text",
    [FIELD_CHOICE] = "choice",
    [FIELD_NAME] = "name",
    [FIELD_PATH] = "path",
    [FIELD_NAME_OR_PATH] = "name_or_path",
    [FIELD_OBJECT] = "object",
};

static json_t *table_describe(const struct field *table)
{
    json_t *fields = json_object();
    for (const struct field *field = table; field && field->name; field++) {
        json_t *fallback =
            field->fallback ? json_loads(field->fallback, JSON_DECODE_ANY, NULL) : NULL;
        json_t *row =
            json_pack("{ss sI sI ss? so si si so? sb si}", "kind", kind_names[field->kind], "min",
                      (json_int_t)field->min, "max", (json_int_t)field->max, "choices",
                      field->choices, "members", table_describe(field->members), "list",
                      (int)field->list, "map", (int)field->map, "default", fallback, "required",
                      field->required, "traits", (int)field->traits);
        json_object_set_new(fields, field->name, row);
    }
    return fields;
}

int api_describe_main(void)
{
    json_t *routes = json_object(), *codes = json_object();
    for (const struct route *route = api_routes; route->method; route++) {
        char name[128];
        snprintf(name, sizeof name, "%s %s", route->method, route->path);
        json_object_set_new(routes, name,
                            json_pack("{so so sb}", "query", table_describe(route->query), "body",
                                      table_describe(route->body), "reads_body",
                                      route->reads_body));
    }
    for (enum error_code code = 0; code < ERROR_CODE_COUNT; code++)
        json_object_set_new(codes, error_code_name(code), json_integer(error_code_status(code)));
    json_t *all = json_pack("{so so}", "routes", routes, "errors", codes);
    int result = json_dumpf(all, stdout, JSON_INDENT(2));
    json_decref(all);
    return result != 0;
}
