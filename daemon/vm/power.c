/* Starting, pausing and saving. The record changes while the guest stands still, so that after a
 * crash at any point a saved state is used only if the disks still match it. */
#include <string.h>

#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "vmm/worker/worker.h"

bool vm_tell_worker(struct vm *vm, const char *call, struct error *error)
{
    return supervisor_catch_up(vm, worker_call(vm->socket.text, call, NULL, NULL, error));
}

bool vm_resume_worker(struct vm *vm, struct error *error)
{
    return vm_sync_disks(vm, error) && vm_tell_worker(vm, "resume", error);
}

static void hold_note(struct vm *vm, bool is_quiesced)
{
    service_lock(vm->service);
    vm->is_quiesced = is_quiesced;
    service_unlock(vm->service);
}

bool vm_quiesce(struct vm *vm, struct error *error)
{
    hold_note(vm, true);
    json_t *arguments = json_pack("{sb}", "transient", true);
    return supervisor_catch_up(vm, worker_call(vm->socket.text, "pause", arguments, NULL, error));
}

void vm_unquiesce(struct vm *vm)
{
    vm_resume_worker(vm, &(struct error){0});
    hold_note(vm, false);
}

bool vm_was_quiesced(struct vm *vm, const struct error *error)
{
    return error->code == ERR_WRONG_STATE && vm_current_state(vm) == VM_RUNNING;
}

bool vm_run(struct vm *vm, struct error *error)
{
    bool restore = vm_phase(vm) == PHASE_SAVED;
    if (!vm_admit(vm, error))
        return false;
    bool ok = vm_sync_disks(vm, error) && vm_launch(vm, restore, error) &&
              vm_commit_phase(vm, PHASE_STARTED, NULL, error);
    if (ok && !vm_tell_worker(vm, "resume", error)) {
        ok = false;
        /* The guest has not run, so its disks still match the state. */
        if (error->code == ERR_STATE_DAMAGED)
            vm_commit_phase(vm, PHASE_SAVED, NULL, &(struct error){0});
    }
    if (!ok)
        supervisor_dismiss(vm);
    return ok;
}

bool vm_start_locked(struct vm *vm, const char *verb, struct error *error)
{
    if (vm_run(vm, error))
        return true;
    if (vm_phase(vm) != PHASE_SAVED || error->code == ERR_HOST_FULL)
        return error_prefix(error, "cannot %s VM %s", verb, vm->name);
    struct error cause = *error;
    return error_set(error, cause.code,
                     "cannot restore VM %s: %.700s. The saved state is kept; `berth kill %s` drops "
                     "it, and the VM then boots from its disk",
                     vm->name, cause.message, vm->name);
}

static bool start_from(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    if (!vm_lock(vm, states, verb, error))
        return false;
    bool ok = vm_start_locked(vm, verb, error);
    vm_unlock(vm);
    return ok;
}

bool vm_start(struct vm *vm, struct error *error)
{
    return start_from(vm, VM_STOPPED | VM_SAVED, "start", error);
}

bool vm_restore(struct vm *vm, struct error *error)
{
    return start_from(vm, VM_SAVED, "restore", error);
}

static bool tell_in_turn(struct vm *vm, unsigned states, const char *call, struct error *error)
{
    if (!vm_lock(vm, states, call, error))
        return false;
    bool ok =
        (states == VM_PAUSED ? vm_resume_worker(vm, error) : vm_tell_worker(vm, call, error)) ||
        error_prefix(error, "cannot %s VM %s", call, vm->name);
    vm_unlock(vm);
    return ok;
}

bool vm_pause(struct vm *vm, struct error *error)
{
    return tell_in_turn(vm, VM_RUNNING, "pause", error);
}

bool vm_resume(struct vm *vm, struct error *error)
{
    return tell_in_turn(vm, VM_PAUSED, "resume", error);
}

static bool is_suspended(struct vm *vm)
{
    service_lock(vm->service);
    bool result = strcmp(text_member(vm->status, "reason", ""), "saved") == 0;
    service_unlock(vm->service);
    return result;
}

bool vm_save(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_LIVE, "save", error))
        return false;
    bool was_running = vm_current_state(vm) == VM_RUNNING;
    vm_show_activity(vm, "saving");
    struct machine_snapshot request;
    machine_snapshot_init(&request);
    request.suspend = true;
    json_t *state = vm_write_state(vm, &request, error);
    bool ok = state && vm_commit(vm,
                                 json_pack("{ss sO sn sn}", "phase", vm_phase_name(PHASE_SAVED),
                                           "state", state, "reason", "pid"),
                                 error);
    json_decref(state);
    if (ok)
        supervisor_dismiss(vm);
    else if (was_running && is_suspended(vm))
        vm_resume_worker(vm, &(struct error){0});
    if (!ok)
        error_prefix(error, "cannot save VM %s", vm->name);
    vm_delete_unreferenced(vm);
    vm_unlock(vm);
    return ok;
}

json_t *vm_call_worker(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error)
{
    if (vm_require(vm, VM_LIVE, verb, error))
        return worker_call(vm->socket.text, call, arguments, NULL, error);
    json_decref(arguments);
    return NULL;
}

uv_file vm_open_stream(struct vm *vm, const char *verb, const char *call, json_t *arguments,
                       struct error *error)
{
    if (!vm_require(vm, VM_LIVE, verb, error)) {
        json_decref(arguments);
        return -1;
    }
    if (strcmp(call, "console") == 0)
        vm->is_touched = true;
    uv_file stream;
    json_t *reply = worker_open_stream(vm->socket.text, call, arguments, NULL, &stream, error);
    if (!reply)
        return -1;
    json_decref(reply);
    return stream;
}
