/* Steps that many commands share. */
#include "cli/command.h"
#include "common/text.h"

json_t *invocation_call_vm(struct invocation *invocation, const char *method, const char *action,
                           json_t *query, json_t *body, struct error *error)
{
    struct call call = {method, client_path("vms", invocation->operands[0], action), query,
                        .body = body};
    return client_call(invocation->client, &call, error);
}

bool invocation_finish(struct invocation *invocation, json_t *reply)
{
    if (reply && invocation->wants_json)
        print_json(reply);
    json_decref(reply);
    return reply != NULL;
}

void invocation_print_list(struct invocation *invocation, json_t *list, json_t *rows,
                           const struct column *columns)
{
    if (invocation->wants_json) {
        print_json(list);
    } else if (invocation->is_quiet) {
        for (size_t i = 0; i < json_array_size(list); i++)
            puts(text_member(json_array_get(list, i), "name", ""));
    } else {
        print_table(columns, rows);
    }
}

bool invocation_list(struct invocation *invocation, const char *collection,
                     const struct column *columns, struct error *error)
{
    struct call call = {"GET", path_join("/v1", collection), .query = invocation->options};
    json_t *reply = client_call(invocation->client, &call, error);
    json_t *list = json_object_get(reply, collection);
    if (list)
        invocation_print_list(invocation, list, list, columns);
    json_decref(reply);
    return reply != NULL;
}
