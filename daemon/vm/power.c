/* Starts, pauses and kills VMs. The record's phase changes only while the guest stands still, so
 * that after a crash at any point a saved state is used only if the disks still match it. */
#include "daemon/vm/internal.h"
#include "daemon/vm/networks.h"
#include "vmm/worker/worker.h"

bool vm_tell_worker(struct vm *vm, const char *call, struct error *error)
{
    return supervisor_take_reply(vm, worker_call(vm->socket.text, call, NULL, NULL, error), error);
}

bool vm_resume_worker(struct vm *vm, struct error *error)
{
    return vm_refresh_disks(vm, error) && vm_tell_worker(vm, "resume", error);
}

static void quiesced_set(struct vm *vm, bool is_quiesced)
{
    service_lock(vm->service);
    vm->is_quiesced = is_quiesced;
    service_unlock(vm->service);
}

bool vm_quiesce(struct vm *vm, struct error *error)
{
    quiesced_set(vm, true);
    json_t *arguments = json_pack("{sb}", "transient", true);
    return supervisor_take_reply(vm, worker_call(vm->socket.text, "pause", arguments, NULL, error),
                                 error);
}

/* If the guest cannot be resumed now, the reconciler tries again. */
void vm_unquiesce(struct vm *vm)
{
    struct error error;
    if (!vm_resume_worker(vm, &error))
        error_log(&error, "cannot resume VM %s", vm->name);
    quiesced_set(vm, false);
}

bool vm_was_quiesced(struct vm *vm, const struct error *error)
{
    return error->code == ERR_WRONG_STATE && vm_current_state(vm) == VM_RUNNING;
}

static bool machine_start(struct vm *vm, struct error *error)
{
    json_t *draft = vm_draft(vm);
    if (!vm_launch(vm, draft, error)) {
        json_decref(draft);
        return false;
    }
    vm_identity_note_start(vm, vm_phase(vm) == PHASE_SAVED);
    vm_note_awake(vm, vm_phase(vm) != PHASE_SAVED);
    json_t *before = vm_record(vm);
    record_set_phase(draft, PHASE_STARTED, NULL);
    bool ok = vm_commit(vm, draft, error);
    if (ok)
        networks_connect(vm->service, record_settings(vm->record));
    ok = ok && vm_tell_worker(vm, "resume", error);
    /* A worker that finds damage does not run the guest, so the disks still match the state. */
    if (!ok && error->code == ERR_STATE_DAMAGED)
        vm_commit_anyway(vm, json_incref(before));
    json_decref(before);
    return ok;
}

bool vm_check_unexpired(struct vm *vm, struct error *error)
{
    return !record_reason_is(vm->record, REASON_EXPIRED) ||
           error_set(error, ERR_WRONG_STATE,
                     "its time to live has run out; give it more with `berth set %s --ttl TIME`",
                     vm->name);
}

bool vm_run(struct vm *vm, struct error *error)
{
    if (!vm_check_unexpired(vm, error))
        return false;
    if (!vm_admit(vm, error) || !vm_refresh_disks(vm, error))
        return false;
    if (machine_start(vm, error))
        return true;
    struct error again;
    if (!supervisor_dismiss(vm, &again))
        error_log(&again, "cannot end the worker of VM %s", vm->name);
    return false;
}

/* Dropping the saved state does not help with these failures: they have their own remedy, or would
 * also stop a boot from the disks. */
static bool would_kill_help(enum error_code code)
{
    return code != ERR_IMAGE_CHANGED && code != ERR_HOST_FULL && code != ERR_WRONG_STATE &&
           code != ERR_FILE_IN_USE && code != ERR_DAMAGED_IMAGE && code != ERR_PERMISSION_DENIED;
}

bool vm_start_locked(struct vm *vm, const char *verb, struct error *error)
{
    if (vm_run(vm, error))
        return true;
    if (vm_phase(vm) != PHASE_SAVED)
        return error_prefix(error, "cannot %s VM %s", verb, vm->name);
    error_prefix(error, "cannot restore VM %s", vm->name);
    error_append(error, ". The saved state is kept");
    if (would_kill_help(error->code))
        error_append(error, "; `berth kill %s` drops it, and the VM then boots from its disk",
                     vm->name);
    return false;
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

bool vm_pause(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_RUNNING, "pause", error))
        return false;
    bool ok = vm_tell_worker(vm, "pause", error);
    vm_unlock(vm);
    return ok || error_prefix(error, "cannot pause VM %s", vm->name);
}

bool vm_resume(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_PAUSED, "resume", error))
        return false;
    bool ok = vm_resume_worker(vm, error);
    vm_unlock(vm);
    return ok || error_prefix(error, "cannot resume VM %s", vm->name);
}

/* A machine that has stopped needs no saved state, and its top overlays are free to merge. */
static void leftovers_free(struct vm *vm)
{
    vm_delete_unreferenced(vm);
    service_lock(vm->service);
    vm_schedule_compaction(vm);
    service_unlock(vm->service);
}

bool vm_note_stopped(struct vm *vm, json_t *reason, struct error *error)
{
    json_t *draft = vm_draft(vm);
    record_set_phase(draft, PHASE_STOPPED, reason);
    vm_commit_anyway(vm, draft);
    if (!supervisor_dismiss(vm, error))
        return false;
    leftovers_free(vm);
    return true;
}

static bool saved_state_drop(struct vm *vm, json_t *reason, struct error *error)
{
    json_t *draft = vm_draft(vm);
    record_set_phase(draft, PHASE_STOPPED, reason);
    if (!vm_commit(vm, draft, error))
        return false;
    leftovers_free(vm);
    return true;
}

bool vm_kill_locked(struct vm *vm, struct error *error)
{
    json_t *reason = json_pack("{ss ss}", "code", "killed", "message", "it was killed");
    bool ok = vm_phase(vm) == PHASE_STARTED ? vm_note_stopped(vm, reason, error)
                                            : supervisor_dismiss(vm, error);
    if (ok && vm_phase(vm) == PHASE_SAVED)
        ok = saved_state_drop(vm, reason, error);
    json_decref(reason);
    return ok || error_prefix(error, "cannot kill VM %s", vm->name);
}

bool vm_kill(struct vm *vm, struct error *error)
{
    if (!vm_lock_by_force(vm, error))
        return false;
    bool ok = vm_kill_locked(vm, error);
    vm_unlock(vm);
    return ok;
}
