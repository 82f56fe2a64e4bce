/* The commands that are one call about VMs. */
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

bool run_create(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->settings, "name", text_from(invocation->operands[0]));
    struct call call = {"POST", path_of("/v1/vms"), .body = invocation->settings};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

bool run_set(struct invocation *invocation, struct error *error)
{
    if (json_object_size(invocation->settings) == 0)
        return error_set(error, ERR_USAGE, "nothing to change; see `berth set --help`");
    return invocation_finish(invocation, invocation_call_vm(invocation, "PATCH", NULL, NULL,
                                                            invocation->settings, error));
}

bool run_action(struct invocation *invocation, struct error *error)
{
    const char *action = invocation->command->name;
    json_t *vm = invocation_call_vm(invocation, "POST", action, NULL, invocation->options, error);
    if (strcmp(action, "start") == 0 || strcmp(action, "restore") == 0)
        fallbacks_warn(vm);
    return invocation_finish(invocation, vm);
}

bool run_wait(struct invocation *invocation, struct error *error)
{
    return invocation_finish(invocation, invocation_call_vm(invocation, "GET", "wait",
                                                            invocation->options, NULL, error));
}

bool run_remove(struct invocation *invocation, struct error *error)
{
    if (json_object_get(invocation->options, "force"))
        json_object_set_new(invocation->options, "report", json_true());
    json_t *reply =
        invocation_call_vm(invocation, "DELETE", NULL, invocation->options, NULL, error);
    json_t *dropped = json_object_get(reply, "dropped");
    for (size_t i = 0; i < json_array_size(dropped); i++) {
        fprintf(stderr, "berth: removing %s dropped ", invocation->operands[0]);
        print_text(stderr, item_text(dropped, i));
        fputc('\n', stderr);
    }
    return invocation_finish(invocation, reply);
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
