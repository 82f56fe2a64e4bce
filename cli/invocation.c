/* Steps that many commands share. */
#include "cli/command.h"
#include "common/members.h"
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

/* A list of texts becomes one, with commas. */
static void cell_join(json_t *row, const char *member)
{
    json_t *list = json_object_get(row, member), *joined = NULL;
    if (!json_is_array(list))
        return;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *longer = json_sprintf("%s%s%s", json_string_value(joined) ?: "", i ? "," : "",
                                      item_text(list, i));
        json_decref(joined);
        joined = longer;
    }
    json_object_set_new(row, member, joined ?: json_null());
}

bool invocation_list(struct invocation *invocation, const char *collection,
                     const struct column *columns, void (*add_cells)(json_t *row),
                     struct error *error)
{
    struct call call = {"GET", path_join("/v1", collection), .query = invocation->options};
    json_t *reply = client_call(invocation->client, &call, error);
    json_t *list = json_object_get(reply, collection);
    for (size_t i = 0; !invocation->wants_json && i < json_array_size(list); i++) {
        if (add_cells)
            add_cells(json_array_get(list, i));
        for (const struct column *column = columns; column->title; column++)
            cell_join(json_array_get(list, i), column->member);
    }
    if (list)
        invocation_print_list(invocation, list, list, columns);
    json_decref(reply);
    return reply != NULL;
}

bool invocation_show(struct invocation *invocation, json_t *reply)
{
    if (reply && !invocation->wants_json)
        print_members(reply);
    return invocation_finish(invocation, reply);
}
