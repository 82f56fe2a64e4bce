/* Gives space back. Nothing here changes what a checkpoint holds, so it may be cut off anywhere. */
#include "daemon/snapshots/internal.h"
#include "daemon/store/merge_memory.h"

enum { RETRY_S = 60, RESUME_S = 1 };

static void compaction_schedule(struct vm *vm, uint64_t time)
{
    service_lock(vm->service);
    vm->compaction_time = time;
    service_unlock(vm->service);
}

void vm_compact_after(struct vm *vm, unsigned delay_s)
{
    uint64_t time = uv_hrtime() + delay_s * NS_PER_S;
    service_lock(vm->service);
    if (!vm->compaction_time || time < vm->compaction_time)
        vm->compaction_time = time;
    vm_mark_dirty(vm);
    service_unlock(vm->service);
    service_wake(vm->service);
}

/* Retrying does not fix these errors, and `berth verify` reports them. A missing file is not among
 * them, as it may be on a volume that comes back. */
static bool is_damage(enum error_code code)
{
    return code == ERR_DAMAGED_IMAGE || code == ERR_DAMAGED_RECORD || code == ERR_STATE_DAMAGED ||
           code == ERR_STATE_TRUNCATED || code == ERR_IMAGE_CHANGED;
}

static bool must_yield(const struct vm *vm)
{
    return vm->yields_to && *vm->yields_to;
}

static void failure_note(struct vm *vm, const struct error *error)
{
    if (must_yield(vm))
        return; /* whatever the cause, it is tried again after the fork */
    error_log(error, "cannot merge the layers of VM %s", vm->name);
    if (!is_damage(error->code))
        compaction_schedule(vm, uv_hrtime() + RETRY_S * NS_PER_S);
}

static bool memory_merge(struct vm *vm, struct error *error)
{
    if (!record_has_unreferenced_memory(vm->record))
        return true;
    json_t *draft = vm_draft(vm);
    if (record_merge_memory(draft, vm->folder.text, error))
        return vm_commit(vm, draft, error);
    json_decref(draft);
    return false;
}

/* No layer may be written or sealed while a worker might be using other layers than the record. */
static bool disks_are_current(struct vm *vm, struct error *error)
{
    return vm->service->reconciler.reconcile(vm, error) && vm_refresh_disks(vm, error);
}

void vm_compact(struct vm *vm, bool thorough)
{
    struct error error;
    bool is_reconciled = vm->service->reconciler.reconcile(vm, &error);
    compaction_schedule(vm, 0);
    if (!is_reconciled) {
        failure_note(vm, &error);
        return;
    }
    vm_delete_unreferenced(vm);
    if (vm_phase(vm) == PHASE_REMOVING || vm_phase(vm) == PHASE_BROKEN)
        return;
    if (!must_yield(vm) && !memory_merge(vm, &error))
        failure_note(vm, &error);
    vm_delete_unreferenced(vm);
    if (!disks_are_current(vm, &error) || !vm_merge_disks(vm, thorough, &error))
        failure_note(vm, &error);
    if (!disks_are_current(vm, &error) || !vm_flatten_disks(vm, &error) || !vm_seal(vm, &error))
        failure_note(vm, &error);
    vm_delete_unreferenced(vm);
    vm_keep_reserve(vm);
}

void vm_compact_in_background(struct vm *vm)
{
    vm->yields_to = &vm->waiting_starts;
    vm_compact(vm, false);
    if (must_yield(vm))
        vm_compact_after(vm, RESUME_S);
    vm->yields_to = NULL;
}
