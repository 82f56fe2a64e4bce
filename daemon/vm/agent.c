#include "daemon/vm/agent.h"

#include <string.h>

#include "daemon/vm/poll.h"
#include "daemon/vm/serial_log.h"
#include "host/relay.h"

enum {
    /* A guest that runs needs a moment to kill a command at its timeout, and to say so. */
    TIMEOUT_GRACE_MS = AGENT_KILL_DELAY_MS + 2000,
    /* A guest that shuts down ends its commands well before it powers off. */
    SHUTDOWN_TIMEOUT_S = 20,
    TRANSITION_TIMEOUT_S = 2,
    SYNC_CONNECT_TIMEOUT_S = 10,
    SYNC_TIMEOUT_S = 45,
};

#define CUT_OFF "the command was cut off"

static bool caller_check(struct caller *caller, struct error *error)
{
    return !caller || !caller->is_gone(caller) || error_caller_gone(error);
}

static bool greeting_check(struct agent_client *client, struct error *error)
{
    struct agent_watch *watch = &((struct agent_session *)client)->watch;
    if (!caller_check(watch->caller, error) || !vm_check_host(watch->vm, error))
        return false;
    return !deadline_has_passed(watch->deadline) ||
           error_set(error, ERR_TIMED_OUT, "the agent in VM %s does not answer", watch->vm->name);
}

/* Leaves the agent's answer in the session's payload, and returns the stream or -1. */
static uv_file agent_connect(struct agent_session *session, bool is_own, struct error *error)
{
    struct agent_client *client = &session->client;
    struct vm *vm = session->watch.vm;
    if (vm_current_state(vm) != VM_RUNNING) {
        vm_explain_state(vm, error);
        return -1;
    }
    client->check = greeting_check;
    client->stream =
        vm_open_stream(vm, "reach the agent of", "agent", json_pack("{sb}", "own", is_own), error);
    if (client->stream < 0)
        return -1;
    bool ok = agent_step(client, error);
    if (ok && (client->type != AGENT_READY || client->size < 4))
        ok = error_set(error, ERR_AGENT_LOST, "something other than Berth's agent answered");
    if (ok) {
        vm->agent_version = agent_number_load(client->payload);
        return client->stream;
    }
    file_close(client->stream);
    return -1;
}

uv_file vm_try_agent_unprepared(struct vm *vm, uint64_t deadline, struct error *error)
{
    struct agent_session session = {.watch = {.vm = vm, .deadline = deadline}};
    return agent_connect(&session, true, error);
}

uv_file vm_try_agent(struct vm *vm, uint64_t deadline, struct caller *caller, struct error *error)
{
    struct agent_session session = {.watch = {.vm = vm, .caller = caller, .deadline = deadline}};
    uv_file stream = agent_connect(&session, false, error);
    if (stream < 0 || session.client.size == 4)
        return stream;
    const char *failure = (const char *)session.client.payload + 4;
    bool is_reseed = strncmp(failure, AGENT_RESEED_FAILURE, strlen(AGENT_RESEED_FAILURE)) == 0;
    error_set(error, is_reseed ? ERR_RESEED_FAILED : ERR_SHARE_FAILED, "%s", failure);
    file_close(stream);
    return -1;
}

void agent_watch_init(struct agent_watch *watch, struct vm *vm, struct caller *caller)
{
    *watch = (struct agent_watch){.vm = vm, .caller = caller, .boot = vm_current_boot(vm)};
}

void agent_watch_set_timeout(struct agent_watch *watch, uint32_t timeout_ms)
{
    watch->deadline = timeout_ms ? uv_hrtime() + timeout_ms * NS_PER_MS : 0;
}

bool agent_watch_check(struct agent_watch *watch, struct error *error)
{
    if (!caller_check(watch->caller, error))
        return false;
    if (!vm_check_host(watch->vm, error))
        return error_prefix(error, CUT_OFF);
    /* Only silence counts, so that a slow reader still gets all the output of a finished command.
     */
    if (deadline_has_passed(watch->deadline))
        watch->overdue_ms += HOST_STALL_MS;
    if (watch->overdue_ms < TIMEOUT_GRACE_MS)
        return true;
    error_set(error, ERR_TIMED_OUT, "the command ran out of time, and the guest does not answer");
    return vm_explain_timeout(watch->vm, error);
}

/* Waits briefly for the VM's lock to be free, because a call that has ended the worker may be about
 * to start another, as a restore does. */
static void transition_await(struct vm *vm)
{
    uint64_t deadline = deadline_after(TRANSITION_TIMEOUT_S);
    service_lock(vm->service);
    while (vm->is_locked && service_wait(vm->service, deadline))
        continue;
    service_unlock(vm->service);
}

/* Sets the error, and returns true, once it is known why a stream ended. */
static bool loss_find_cause(struct agent_watch *watch, uint64_t deadline, struct error *error)
{
    struct vm *vm = watch->vm;
    transition_await(vm);
    struct vm_boot boot = vm_current_boot(vm);
    if (!(vm_current_state(vm) & VM_LIVE) || !vm_check_host(vm, error)) {
        vm_explain_state(vm, error);
        return true;
    }
    if (boot.pid != watch->boot.pid) {
        error_set(error, ERR_AGENT_LOST, "VM %s was restarted or restored", vm->name);
        return true;
    }
    if (boot.reboots != watch->boot.reboots) {
        error_set(error, ERR_AGENT_LOST, "the guest in VM %s rebooted", vm->name);
        vm_append_console(vm, error);
        return true;
    }
    uv_file stream = vm_try_agent_unprepared(vm, deadline, error);
    file_close(stream);
    if (stream < 0 || !vm_boot_is_current(vm, watch->boot))
        return false;
    error_set(error, ERR_AGENT_LOST, "the agent's process for it was killed inside VM %s",
              vm->name);
    vm_append_console(vm, error);
    return true;
}

bool agent_watch_explain_loss(struct agent_watch *watch, struct error *error)
{
    uint64_t deadline = deadline_after(SHUTDOWN_TIMEOUT_S);
    while (!loss_find_cause(watch, deadline, error)) {
        if (!caller_check(watch->caller, error))
            return false;
        if (deadline_has_passed(deadline)) {
            error_set(error, ERR_AGENT_LOST,
                      "the agent in VM %s has ended, perhaps as the guest is shutting down",
                      watch->vm->name);
            vm_explain_timeout(watch->vm, error);
            break;
        }
        vm_poll_delay(watch->vm);
    }
    error->code = ERR_AGENT_LOST;
    return error_prefix(error, CUT_OFF);
}

static bool session_check(struct agent_client *client, struct error *error)
{
    return agent_watch_check(&((struct agent_session *)client)->watch, error);
}

void agent_session_init(struct agent_session *session, struct vm *vm, uv_file stream,
                        struct caller *caller)
{
    session->client.stream = stream;
    session->client.check = session_check;
    agent_watch_init(&session->watch, vm, caller);
}

bool agent_session_start(struct agent_session *session, const struct agent_request *request,
                         struct error *error)
{
    agent_watch_set_timeout(&session->watch, request->timeout_s * 1000);
    return agent_start(&session->client, request, error);
}

bool agent_session_explain(struct agent_session *session, struct error *error)
{
    bool is_lost = error->code == ERR_AGENT_LOST && session->client.size <= AGENT_PAYLOAD_MAX;
    return is_lost ? agent_watch_explain_loss(&session->watch, error) : false;
}

int vm_run_command(struct vm *vm, uv_file stream, const struct agent_request *request,
                   struct caller *caller, struct error *error)
{
    struct error complaint = {0};
    struct agent_session session = {
        .client = {.output = agent_keep_complaint, .context = &complaint}};
    const struct agent_client *client = &session.client;
    agent_session_init(&session, vm, stream, caller);
    struct agent_request own = *request;
    own.program = AGENT_PROGRAM_SYSTEM;
    bool ok = agent_session_start(&session, &own, error);
    ok = ok && agent_finish(&session.client, error);
    file_close(stream);
    if (!ok && error->code == ERR_EXEC_FAILED)
        return client->exit_code ? (int)client->exit_code : AGENT_EXIT_FAILED;
    if (!ok) {
        agent_session_explain(&session, error);
        return -1;
    }
    size_t length = strlen(complaint.message);
    while (length && complaint.message[length - 1] == ' ')
        complaint.message[--length] = '\0';
    if (client->has_timed_out)
        error_set(error, ERR_TIMED_OUT, "it took over %u s", request->timeout_s);
    else if (length)
        error_set(error, ERR_EXEC_FAILED, "%s", complaint.message);
    else
        error_set(error, ERR_EXEC_FAILED, "it ended with status %u", client->exit_code);
    return (int)client->exit_code;
}

uv_file vm_connect_agent(struct vm *vm, int64_t timeout_s, struct error *error)
{
    uint64_t deadline = deadline_after(timeout_s);
    uv_file stream;
    while ((stream = vm_try_agent_unprepared(vm, deadline, error)) < 0 &&
           vm_was_quiesced(vm, error) && !deadline_has_passed(deadline))
        vm_poll_delay(vm);
    return stream;
}

bool vm_sync_guest(struct vm *vm, struct error *error)
{
    uv_file stream = vm_connect_agent(vm, SYNC_CONNECT_TIMEOUT_S, error);
    if (stream < 0 && error->code == ERR_AGENT_LOST)
        error_set(error, ERR_NO_AGENT, "no agent listens in it");
    struct agent_request request = {(const char *[]){"sync", NULL}, .timeout_s = SYNC_TIMEOUT_S};
    if (stream >= 0 && vm_run_command(vm, stream, &request, NULL, error) == 0)
        return true;
    return error_prefix(error, "cannot flush the file systems of VM %s", vm->name);
}
