/* Removes VMs: on request, on expiry, and after a crash. Whatever a removal would lose goes through
 * may_drop(). Force is never stored, so a removal that is finished later drops nothing more. */
#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/drives.h"
#include "daemon/store/folders.h"
#include "daemon/store/tree.h"

struct removal {
    struct vm *vm;
    bool force;
    json_t *pending; /* what is dropped once the record has changed */
    json_t *dropped;
};

/* The one place that decides whether users' data may be deleted. `loss` names the data, and `error`
 * says why it cannot be kept. A shortage of space or memory is temporary, so not even force drops
 * data because of one. */
static bool may_drop(struct removal *removal, const char *loss, struct error *error)
{
    if (error->code == ERR_NO_SPACE || error->code == ERR_OUT_OF_MEMORY ||
        error->code == ERR_OUT_OF_RESOURCES)
        return false;
    if (!removal->force)
        return error_append(error, ". --force drops them");
    json_array_append_new(removal->pending, text_from(loss));
    return true;
}

static bool may_drop_guest(struct removal *removal, struct error *error)
{
    struct vm *vm = removal->vm;
    switch (vm_current_state(vm)) {
    case VM_RUNNING:
    case VM_PAUSED:
        /* Force is the usual way to end a live guest, and is not worth a report. */
        return removal->force || error_set(error, ERR_WRONG_STATE,
                                           "it is running or paused; stop it, or use --force");
    case VM_SAVED:
        error_set(
            error, ERR_WRONG_STATE,
            "it has a saved guest, and what that had yet to write; restore and stop it first");
        return may_drop(removal, "the saved guest, with what it had not yet written to its disks",
                        error);
    case VM_BROKEN:
        error_set(error, ERR_WRONG_STATE,
                  "its record cannot be read, so the files in %s may hold unmerged writes",
                  vm->folder.text);
        return may_drop(removal, "the VM's folder, with any guest or unmerged writes in it", error);
    default: return true;
    }
}

/* `error` says why the write-back is not possible. */
static bool may_drop_writes(struct removal *removal, const char *drive, struct error *error)
{
    char loss[PATH_LIMIT + 64];
    snprintf(loss, sizeof loss, "the writes that had not reached %s", drive);
    error_prefix(error, "its writes cannot be merged into %s", drive);
    if (removal->force)
        error_log(error, "VM %s", removal->vm->name);
    return may_drop(removal, loss, error);
}

static void losses_report(struct removal *removal)
{
    for (size_t i = 0; i < json_array_size(removal->pending); i++)
        fprintf(stderr, "berthd: the removal of VM %s dropped %s\n", removal->vm->name,
                item_text(removal->pending, i));
    json_array_extend(removal->dropped, removal->pending);
    json_array_clear(removal->pending);
}

/* Takes all that is not to be written back out of the draft. */
static bool removal_plan(struct removal *removal, json_t *draft, struct error *error)
{
    struct vm *vm = removal->vm;
    if (!may_drop_guest(removal, error))
        return false;
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(vm->record), drive, names) {
        if (!record_owns_file(vm->record, drive) || vm_check_write_back(vm, drive, error))
            continue;
        if (!may_drop_writes(removal, drive, error))
            return false;
        drive_forget(draft, drive);
    }
    tree_clear(draft);
    record_set_phase(draft, PHASE_REMOVING, NULL);
    return true;
}

/* After a failure here, the VM is untouched. */
static bool removal_begin(struct removal *removal, struct error *error)
{
    struct vm *vm = removal->vm;
    json_t *draft = vm_draft(vm);
    if (!removal_plan(removal, draft, error)) {
        json_decref(draft);
        return false;
    }
    /* On a full disk, a removal that only deletes can go on without writing its record. A
     * write-back has to be recorded before the guest is ended. */
    vm_spend_reserve(vm);
    if (!record_owns_any_file(draft))
        vm_commit_anyway(vm, draft);
    else if (!vm_commit(vm, draft, error))
        return error_prefix(error, "there is no room to merge its writes");
    losses_report(removal);
    return true;
}

static bool drive_finish(struct removal *removal, const char *drive, struct error *error)
{
    struct vm *vm = removal->vm;
    if (vm_write_back(vm, drive, error))
        return true;
    if (!may_drop_writes(removal, drive, error))
        return false;
    json_t *draft = vm_draft(vm);
    drive_forget(draft, drive);
    vm_commit_anyway(vm, draft);
    losses_report(removal);
    return true;
}

static bool removal_finish(struct removal *removal, struct error *error)
{
    struct vm *vm = removal->vm;
    if (!supervisor_dismiss(vm, error))
        return false;
    if (record_owns_any_file(vm->record))
        vm_delete_unreferenced(vm); /* which makes room for the write-back */

    json_t *chains = json_incref(checkpoint_chains(vm->record)), *names;
    const char *drive;
    bool ok = true;
    json_object_foreach (chains, drive, names)
        ok = ok && drive_finish(removal, drive, error);
    json_decref(chains);
    if (!ok)
        return false;

    if (!store_discard(vm->service, vm->folder.text, error) && file_exists(vm->folder.text))
        return false;
    vm_unregister(vm);
    return true;
}

bool vm_remove_locked(struct vm *vm, bool force, json_t *dropped, struct error *error)
{
    struct removal removal = {vm, force, json_array(), dropped};
    bool ok = removal_begin(&removal, error);
    if (!ok)
        error_prefix(error, "cannot remove VM %s", vm->name);
    else if (!(ok = removal_finish(&removal, error)))
        error_prefix(error, "VM %s stays in the state removing, and goes once it can", vm->name);
    json_decref(removal.pending);
    return ok;
}

bool vm_remove(struct vm *vm, bool force, json_t *dropped, struct error *error)
{
    if (!(force ? vm_lock_by_force(vm, error) : vm_lock(vm, VM_ANY, "remove", error)))
        return false;
    bool ok = vm_remove_locked(vm, force, dropped, error);
    vm_unlock(vm);
    return ok;
}
