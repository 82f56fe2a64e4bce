#include "daemon/vm/input.h"

#include "common/members.h"
#include "daemon/vm/cause.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/poll.h"
#include "host/channel.h"
#include "host/relay.h"

enum {
    STALL_TIMEOUT_S = 30,
    /* The guest's progress through input that is buffered in the connection cannot be seen, so the
     * timeout grows with the amount that may be there. */
    CONSOLE_BACKLOG_MAX = 256 << 10,
    CONSOLE_BYTES_PER_S = 1024,
};

/* The number of strokes that are still waiting, or -1. */
static int64_t keys_ask(struct vm *vm, json_t *arguments, struct error *error)
{
    json_t *reply = vm_call_worker(vm, "type into", "keys", arguments, error);
    int64_t waiting = reply ? member_number(reply, "waiting") : -1;
    json_decref(reply);
    return waiting;
}

/* Names the VM's state in place of a worker's bare refusal. Returns false. */
static bool refusal_explain(struct vm *vm, struct error *error)
{
    if (error->code != ERR_WRONG_STATE || vm_current_state(vm) == VM_RUNNING)
        return false;
    vm_explain_state(vm, error);
    return error_prefix(error, "cannot type");
}

static bool keys_give_up(struct vm *vm, int64_t waiting, struct error *error)
{
    if (keys_ask(vm, json_pack("{sb}", "cancel", true), error) < 0)
        error_log(error, "cannot drop the keys that VM %s has not read", vm->name);
    if (vm_current_state(vm) == VM_RUNNING)
        return error_set(error, ERR_TIMED_OUT,
                         "VM %s took no input for %d s, so the last %d keys were dropped; its "
                         "guest may lack a PS/2 driver",
                         vm->name, STALL_TIMEOUT_S, (int)waiting);
    vm_explain_state(vm, error);
    return error_prefix(error, "the last %d keys were dropped", (int)waiting);
}

bool vm_type_keys(struct vm *vm, const char *text, bool literal, struct caller *caller,
                  struct error *error)
{
    vm->is_touched = true;
    uint64_t deadline = deadline_after(STALL_TIMEOUT_S);
    int64_t waiting;
    for (;; vm_poll_delay(vm)) {
        waiting = keys_ask(vm, json_pack("{ss sb}", "text", text, "literal", literal), error);
        if (waiting >= 0 || !vm_was_quiesced(vm, error) || caller->is_gone(caller))
            break;
        if (deadline_has_passed(deadline))
            return error_set(error, ERR_TIMED_OUT,
                             "cannot type into VM %s: a snapshot has kept it paused for %d s",
                             vm->name, STALL_TIMEOUT_S);
    }

    for (deadline = deadline_after(STALL_TIMEOUT_S); waiting > 0;) {
        if (caller->is_gone(caller) || deadline_has_passed(deadline) || !vm_check_host(vm, error))
            return keys_give_up(vm, waiting, error);
        vm_poll_delay(vm);
        int64_t before = waiting;
        waiting = keys_ask(vm, json_object(), error);
        if (waiting != before)
            deadline = deadline_after(STALL_TIMEOUT_S);
    }
    return waiting == 0 || refusal_explain(vm, error);
}

struct typing {
    struct vm *vm;
    struct caller *caller;
    struct error *error;
    uv_file stream;
    int64_t sent, timeout_s;
    uint64_t deadline;
};

static void typing_note_progress(struct typing *typing)
{
    int64_t backlog = typing->sent < CONSOLE_BACKLOG_MAX ? typing->sent : CONSOLE_BACKLOG_MAX;
    typing->timeout_s = STALL_TIMEOUT_S + backlog / CONSOLE_BYTES_PER_S;
    typing->deadline = deadline_after(typing->timeout_s);
}

static bool typing_keeps_waiting(void *context)
{
    struct typing *typing = context;
    if (!vm_check_host(typing->vm, typing->error))
        return error_prefix(typing->error, "cannot type");
    if (!deadline_has_passed(typing->deadline) && !typing->caller->is_gone(typing->caller))
        return true;
    error_set(typing->error, ERR_TIMED_OUT, "VM %s did not read its serial input within %d s",
              typing->vm->name, (int)typing->timeout_s);
    return vm_explain_timeout(typing->vm, typing->error);
}

static bool typing_send(struct typing *typing)
{
    char chunk[4096];
    for (int64_t count; (count = typing->caller->read(typing->caller, chunk, sizeof chunk)) > 0;) {
        typing_note_progress(typing);
        int result = host_channel_send_patiently(typing->stream, chunk, (size_t)count,
                                                 typing_keeps_waiting, typing);
        if (result == UV_EPIPE) {
            error_set(typing->error, ERR_WRONG_STATE, "the serial port of VM %s has closed",
                      typing->vm->name);
            return refusal_explain(typing->vm, typing->error);
        }
        if (result != 0)
            return false;
        typing->sent += count;
    }
    return true;
}

/* The worker hangs up once the serial port has taken it all. */
static bool typing_finish(struct typing *typing)
{
    typing_note_progress(typing);
    if (!host_channel_finish_patiently(typing->stream, typing_keeps_waiting, typing))
        return false;
    char output[4096];
    while (host_channel_read_some(typing->stream, output, sizeof output) != 0)
        if (!typing_keeps_waiting(typing))
            return false;
    return true;
}

bool vm_type_on_console(struct vm *vm, struct caller *caller, struct error *error)
{
    if (!vm_check_host(vm, error))
        return error_prefix(error, "cannot type");
    struct typing typing = {vm, caller, error,
                            .stream = vm_open_stream(vm, "type into", "console", NULL, error)};
    if (typing.stream < 0)
        return refusal_explain(vm, error);
    bool ok = typing_send(&typing) && typing_finish(&typing);
    file_close(typing.stream);
    return ok;
}
