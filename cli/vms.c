/* The commands that are one call about VMs. */
#include <string.h>

#include "cli/command.h"
#include "cli/output.h"
#include "host/text.h"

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

bool invocation_list(struct invocation *invocation, const char *collection,
                     const struct column *columns, struct error *error)
{
    struct call call = {"GET", .path = path_join("/v1", collection)};
    json_t *reply = client_call(invocation->client, &call, error);
    json_t *rows = json_object_get(reply, collection);
    if (rows && invocation->wants_json) {
        print_json(rows);
    } else if (json_object_get(invocation->options, "quiet")) {
        for (size_t i = 0; i < json_array_size(rows); i++)
            puts(text_member(json_array_get(rows, i), "name", ""));
    } else if (rows) {
        print_table(columns, rows);
    }
    json_decref(reply);
    return reply != NULL;
}

bool run_create(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->settings, "name", text_from(invocation->operands[0]));
    struct call call = {"POST", path_of("/v1/vms"), .body = invocation->settings};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

bool run_set(struct invocation *invocation, struct error *error)
{
    if (json_object_size(invocation->settings) == 0)
        return error_set(error, "usage", "nothing to change; see `berth set --help`");
    return invocation_finish(invocation, invocation_call_vm(invocation, "PATCH", NULL, NULL,
                                                            invocation->settings, error));
}

bool run_action(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation,
                             invocation_call_vm(invocation, "POST", invocation->command->name, NULL,
                                                invocation->options, error));
}

bool run_wait(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation, invocation_call_vm(invocation, "GET", "wait",
                                                            invocation->options, NULL, error));
}

bool run_remove(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation, invocation_call_vm(invocation, "DELETE", NULL,
                                                            invocation->options, NULL, error));
}

bool run_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL},         {"STATE", "state", NULL},
        {"CPUS", "cpus", NULL},         {"MEMORY", "memory", NULL},
        {"ENGINE", "worker", "engine"}, {"REASON", "reason", "code"},
        {"IMAGE", "image", NULL},       {0},
    };
    return invocation_list(invocation, "vms", columns, error);
}

static bool members_show(struct invocation *invocation, json_t *reply)
{
    if (reply && !invocation->wants_json)
        print_members(reply);
    return invocation_finish(invocation, reply);
}

bool run_show(struct invocation *invocation, struct error *error)
{
    return members_show(invocation, invocation_call_vm(invocation, "GET", NULL, NULL, NULL, error));
}

bool run_stats(struct invocation *invocation, struct error *error)
{
    return members_show(invocation,
                        invocation_call_vm(invocation, "GET", "stats", NULL, NULL, error));
}

static bool output_write(void *context, const char *data, size_t size, struct error *error)
{
    (void)context;
    return file_check(file_write(1, data, size), "write to", "standard output", error);
}

bool run_logs(struct invocation *invocation, struct error *error)
{
    struct call call = {"GET", client_path("vms", invocation->operands[0], "logs"),
                        invocation->options, .receive = output_write};
    return client_call(invocation->client, &call, error) != NULL;
}
