/* The calls on a VM's snapshots. Each change to their tree is one change of the record. */
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/checksums.h"
#include "daemon/store/states.h"
#include "daemon/store/tree.h"
#include "daemon/store/user_files.h"
#include "daemon/store/verify.h"

json_t *vm_require_snapshot(struct vm *vm, json_t *record, const char *name, struct error *error)
{
    json_t *snapshot = tree_find(record, name);
    if (!snapshot)
        error_set(error, ERR_SNAPSHOT_NOT_FOUND,
                  "VM %s has no snapshot named %s; `berth snapshot ls %s` lists them", vm->name,
                  name, vm->name);
    return snapshot;
}

json_t *vm_snapshots_describe(struct vm *vm)
{
    json_t *record = vm_record(vm), *descriptions = json_array(), *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(record, i)); i++)
        json_array_append_new(descriptions, tree_describe(record, vm->folder.text, snapshot));
    json_decref(record);
    return descriptions;
}

json_t *vm_snapshot_describe(struct vm *vm, const char *name, struct error *error)
{
    json_t *record = vm_record(vm), *snapshot = vm_require_snapshot(vm, record, name, error);
    json_t *description = snapshot ? tree_describe(record, vm->folder.text, snapshot) : NULL;
    json_decref(record);
    return description;
}

static bool has_room_for(struct vm *vm, const char *name, struct error *error)
{
    if (tree_find(vm->record, name))
        return error_set(error, ERR_SNAPSHOT_EXISTS,
                         "VM %s has a snapshot named %s; choose another name, or remove it with "
                         "`berth snapshot rm %s %s`",
                         vm->name, name, vm->name, name);
    return !record_checkpoint(vm->record, SNAPSHOT_LIMIT) ||
           error_set(error, ERR_TOO_MANY_SNAPSHOTS, "VM %s has %d snapshots; remove one first",
                     vm->name, SNAPSHOT_LIMIT);
}

bool vm_snapshot_take(struct vm *vm, const char *name, bool live, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "take a snapshot of", error))
        return false;
    bool ok = has_room_for(vm, name, error);
    if (ok) {
        json_t *checkpoint = vm_capture(vm, name, live, error);
        ok = checkpoint || error_prefix(error, "cannot take a snapshot of VM %s", vm->name);
        json_decref(checkpoint);
        vm_compact(vm, !ok);
    }
    vm_unlock(vm);
    return ok;
}

static bool draft_revert(struct vm *vm, json_t *draft, json_t *snapshot, struct error *error)
{
    const char *folder = vm->folder.text;
    json_t *state = checkpoint_state(snapshot);
    if (state && !state_check_files(folder, state, error))
        return false;
    if (!checkpoint_check_user_files(snapshot, error))
        return false;
    json_t *settings = settings_revert(record_settings(draft), record_settings(snapshot));
    bool ok = record_continue(draft, folder, snapshot, folder, settings, error);
    json_decref(settings);
    return ok && record_check_current(draft, folder, error);
}

/* The current state is given up only for a snapshot whose files are all whole. */
static bool current_replace(struct vm *vm, const char *name, json_t *snapshot, struct error *error)
{
    json_t *draft = vm_draft(vm);
    tree_set_current(draft, name);
    if (!draft_revert(vm, draft, snapshot, error)) {
        json_decref(draft);
        return false;
    }
    if (!vm_commit(vm, draft, error))
        return false;
    vm->has_identity = false;
    return supervisor_dismiss(vm, error);
}

static bool snapshot_restore(struct vm *vm, const char *name, struct error *error)
{
    json_t *snapshot = vm_require_snapshot(vm, vm->record, name, error);
    if (!snapshot)
        return false;
    if (!vm_check_unexpired(vm, error) || !current_replace(vm, name, snapshot, error))
        return error_prefix(error, "cannot restore snapshot %s", name);
    return vm_phase(vm) != PHASE_SAVED || vm_start_locked(vm, "restore", error);
}

bool vm_snapshot_restore(struct vm *vm, const char *name, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "restore a snapshot of", error))
        return false;
    bool ok = snapshot_restore(vm, name, error);
    vm_compact(vm, false);
    vm_unlock(vm);
    return ok;
}

static bool snapshot_remove(struct vm *vm, const char *name, struct error *error)
{
    json_t *draft = vm_draft(vm);
    tree_remove(draft, name);
    bool ok = vm_commit(vm, json_incref(draft), error);
    if (!ok && vm_spend_reserve(vm))
        ok = vm_commit(vm, json_incref(draft), error);
    json_decref(draft);
    vm_compact(vm, true);
    return ok || error_prefix(error, "cannot remove snapshot %s", name);
}

bool vm_snapshot_remove(struct vm *vm, const char *name, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "remove a snapshot of", error))
        return false;
    bool ok = vm_require_snapshot(vm, vm->record, name, error) && snapshot_remove(vm, name, error);
    vm_unlock(vm);
    return ok;
}

json_t *vm_verify(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "verify", error))
        return NULL;
    if (record_lacks_checksums(vm->record))
        vm_compact(vm, false);
    json_t *report = record_verify(vm->record, vm->folder.text, vm_phase(vm) == PHASE_STARTED);
    vm_unlock(vm);
    return report;
}
