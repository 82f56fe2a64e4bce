#include "daemon/vm/agent.h"

#include <string.h>

#include "common/streams/agent_client.h"
#include "daemon/vm/internal.h"

enum { SCRIPT_PATIENCE_S = 120, SYNC_TIMEOUT_S = 55 };

struct patience {
    uint64_t deadline; /* 0 for none */
    struct caller *caller;
};

static bool patience_has_run_out(void *context)
{
    const struct patience *patience = context;
    return (patience->deadline && uv_hrtime() >= patience->deadline) ||
           (patience->caller && patience->caller->is_gone(patience->caller));
}

static bool answer_await(struct agent_client *client, struct error *error)
{
    if (!agent_step(client, error))
        return false;
    if (client->type != AGENT_READY || client->size < 4)
        return error_set(error, ERR_AGENT_LOST, "something else than Berth's agent answered");
    const char *failure = (const char *)client->payload + 4;
    return client->size == 4 ||
           error_set(error,
                     strncmp(failure, AGENT_RESEED_FAILURE, strlen(AGENT_RESEED_FAILURE)) == 0
                         ? ERR_RESEED_FAILED
                         : ERR_SHARE_FAILED,
                     "%s", failure);
}

uv_file vm_try_agent(struct vm *vm, uint64_t deadline, struct caller *caller, struct error *error)
{
    struct patience patience = {deadline, caller};
    struct agent_client client = {.gives_up = patience_has_run_out, .context = &patience};
    if (!vm_require(vm, VM_RUNNING, "reach the agent of", error))
        return -1;
    client.stream = vm_open_stream(vm, "reach the agent of", "agent", NULL, error);
    if (client.stream < 0 || answer_await(&client, error))
        return client.stream;
    file_close(client.stream);
    return -1;
}

bool guest_script_run(uv_file stream, const char *const arguments[], struct caller *caller,
                      struct error *error)
{
    struct patience patience = {uv_hrtime() + 2 * NS_PER_S * SCRIPT_PATIENCE_S, caller};
    struct agent_client client = {stream, .gives_up = patience_has_run_out, .context = &patience};
    struct agent_request request = {arguments, .timeout_s = SCRIPT_PATIENCE_S};
    bool ok = (agent_start(&client, &request, error) && agent_finish(&client, error)) ||
              error->code == ERR_EXEC_FAILED;
    file_close(stream);
    return ok;
}

bool vm_sync_guest(struct vm *vm, struct error *error)
{
    struct patience patience = {uv_hrtime() + SYNC_TIMEOUT_S * NS_PER_S, NULL};
    struct agent_client client = {.gives_up = patience_has_run_out, .context = &patience};
    struct agent_request request = {.arguments = (const char *[]){"sync", NULL}};
    client.stream = vm_try_agent(vm, patience.deadline, NULL, error);
    if (client.stream < 0 && error->code == ERR_AGENT_LOST)
        error_set(error, ERR_NO_AGENT, "no agent listens in it");
    bool ok = client.stream >= 0 && agent_start(&client, &request, error);
    ok = ok && agent_finish(&client, error);
    file_close(client.stream);
    if (ok && client.exit_code)
        ok = error_set(error, ERR_EXEC_FAILED, "sync ended with status %u", client.exit_code);
    return ok || error_prefix(error, "cannot flush the file systems of VM %s", vm->name);
}
