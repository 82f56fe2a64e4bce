/* The commands that are one call about VMs. */
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

bool run_create(struct invocation *invocation, struct error *error)
{
    if (!image_provide_container(invocation, error))
        return false;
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

static bool vm_act(struct invocation *invocation, const char *action, json_t *body,
                   struct error *error)
{
    json_t *vm = invocation_call_vm(invocation, "POST", action, NULL, body, error);
    json_decref(vm);
    return vm;
}

/* A paused or saved guest has to run in order to shut down. */
static bool vm_shut_down(struct invocation *invocation, const char *state, struct error *error)
{
    if (!strcmp(state, "stopped"))
        return true;
    if (!strcmp(state, "paused") && !vm_act(invocation, "resume", NULL, error))
        return false;
    if (!strcmp(state, "saved") && !vm_act(invocation, "restore", NULL, error))
        return false;
    return vm_act(invocation, "stop", invocation->options, error);
}

bool run_restart(struct invocation *invocation, struct error *error)
{
    json_t *vm = invocation_call_vm(invocation, "GET", NULL, NULL, NULL, error);
    bool is_off = vm && vm_shut_down(invocation, text_member(vm, "state", ""), error);
    json_decref(vm);
    if (!is_off)
        return false;
    vm = invocation_call_vm(invocation, "POST", "start", NULL, NULL, error);
    fallbacks_warn(vm);
    return invocation_finish(invocation, vm);
}

bool run_rename(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->options, "name", text_from(invocation->operands[1]));
    return invocation_finish(invocation, invocation_call_vm(invocation, "POST", "rename", NULL,
                                                            invocation->options, error));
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
    if (!reply && error->code == ERR_VM_NOT_FOUND && json_object_get(invocation->options, "force"))
        return true;
    json_t *dropped = json_object_get(reply, "dropped");
    for (size_t i = 0; i < json_array_size(dropped); i++) {
        fprintf(stderr, "berth: removing %s dropped ", invocation->operands[0]);
        print_text(stderr, item_text(dropped, i));
        fputc('\n', stderr);
    }
    return invocation_finish(invocation, reply);
}

static json_t *range_text(int first, int count)
{
    return count > 1 ? json_sprintf("%d-%d", first, first + count - 1) : json_sprintf("%d", first);
}

/* As --publish takes it, for `count` ports from this forward's on. */
static json_t *forward_text(json_t *forward, int count)
{
    const char *address = text_member(forward, "host_address", "");
    int host_port = (int)member_number(forward, "host_port");
    json_t *host_ports = range_text(host_port, host_port ? count : 1);
    json_t *guest_ports = range_text((int)member_number(forward, "guest_port"), count);
    char host[112] = "";
    if (strcmp(address, "127.0.0.1") != 0)
        snprintf(host, sizeof host, strchr(address, ':') ? "[%.64s]:%s:" : "%.64s:%s:", address,
                 json_string_value(host_ports));
    else if (host_port)
        snprintf(host, sizeof host, "%s:", json_string_value(host_ports));
    json_t *text = json_sprintf("%s%s%s", host, json_string_value(guest_ports),
                                strcmp(text_member(forward, "protocol", ""), "udp") ? "" : "/udp");
    json_decref(host_ports);
    json_decref(guest_ports);
    return text;
}

/* Whether `next`, which may be NULL, is `distance` ports on from `first` on both sides. */
static bool forward_continues(json_t *first, json_t *next, int distance)
{
    int64_t host_port = member_number(first, "host_port");
    return json_equal(json_object_get(first, "protocol"), json_object_get(next, "protocol")) &&
           json_equal(json_object_get(first, "host_address"),
                      json_object_get(next, "host_address")) &&
           member_number(next, "guest_port") == member_number(first, "guest_port") + distance &&
           member_number(next, "host_port") == (host_port ? host_port + distance : 0);
}

/* A VM that runs shows the ports that it has got, and any other those that it will ask for. */
static void ports_cell_add(json_t *vm)
{
    json_t *forwards = json_object_get(vm, "ports") ?: json_object_get(vm, "publish");
    for (size_t i = 0; i < json_array_size(forwards);) {
        json_t *first = json_array_get(forwards, i);
        int count = 1;
        while (forward_continues(first, json_array_get(forwards, ++i), count))
            count++;
        json_array_append_new(member_array(vm, "shown_ports"), forward_text(first, count));
    }
}

bool run_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL},     {"STATE", "state", NULL},       {"CPUS", "cpus", NULL},
        {"MEMORY", "memory", NULL}, {"ENGINE", "worker", "engine"}, {"REASON", "reason", "code"},
        {"IMAGE", "image", NULL},   {"PORTS", "shown_ports", NULL}, {0},
    };
    return invocation_list(invocation, "vms", columns, ports_cell_add, error);
}

/* Unlike `ls`, `ps` lists only live VMs. Otherwise `berth kill $(berth ps -q)` would drop saved
 * guests. */
bool run_list_live(struct invocation *invocation, struct error *error)
{
    if (json_object_del(invocation->options, "all") != 0)
        json_object_set_new(invocation->options, "state",
                            json_pack("[ssss]", "starting", "running", "paused", "saving"));
    return run_list(invocation, error);
}

bool run_show(struct invocation *invocation, struct error *error)
{
    return invocation_show(invocation,
                           invocation_call_vm(invocation, "GET", NULL, NULL, NULL, error));
}

bool run_stats(struct invocation *invocation, struct error *error)
{
    return invocation_show(invocation,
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
