/* Freezes a VM's current state. The record names the new overlays before the worker gets them:
 * while they are empty the disks read the same with or without them, so a crash on either side of
 * the switch loses nothing. The checkpoint itself is recorded last. */
#include "common/members.h"
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"
#include "daemon/store/tree.h"
#include "daemon/store/user_files.h"
#include "host/disk.h"

struct capture_options {
    const char *name;
    bool live, defers_checksums;
};

static bool overlays_push_all(json_t *draft, const char *folder, struct error *error)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(draft), drive, names) {
        if (!drive_push_overlay(draft, folder, drive, error))
            return false;
    }
    return true;
}

/* Returns the checkpoint that is now under the new overlays, or NULL. */
static json_t *disks_capture(struct vm *vm, bool is_live, struct error *error)
{
    json_t *draft = vm_draft(vm);
    bool ok = drives_freeze(draft, is_live, error);
    json_t *checkpoint = checkpoint_copy(draft);
    record_set_flag(draft, RECORD_DISKS_STALE, is_live);
    ok = ok && overlays_push_all(draft, vm->folder.text, error);
    ok = ok && vm_commit(vm, json_incref(draft), error);
    json_decref(draft);
    if (!ok)
        json_decref(checkpoint);
    return ok ? checkpoint : NULL;
}

static bool top_overlay_open(struct vm *vm, const struct attached_drive *drive, uv_file *file,
                             struct error *error)
{
    if (member_is_on(drive->options, "readonly"))
        return true;
    const char *name = item_text(checkpoint_chain(vm->record, drive->name), 0);
    *file = file_open(vm_path(vm, name).text, UV_FS_O_RDWR, error);
    return *file >= 0 &&
           file_check(host_disk_prepare(*file, !member_is_on(drive->options, "cache")), "open",
                      name, error);
}

static bool machine_capture(struct vm *vm, json_t *checkpoint, bool live, struct error *error)
{
    struct machine_snapshot request;
    machine_snapshot_init(&request);
    request.live = live;
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = drives_attached(vm->record, drives);
    bool ok = true;
    for (unsigned i = 0; ok && i < count; i++)
        ok = top_overlay_open(vm, &drives[i], &request.overlays[i], error);
    json_t *state = ok ? vm_write_state(vm, &request, error) : NULL;
    for (unsigned i = 0; i < count; i++)
        file_close(request.overlays[i]);
    if (!state)
        return false;
    checkpoint_set_state(checkpoint, state);
    checkpoint_pin_user_files(checkpoint);
    return true;
}

static bool checkpoint_commit(struct vm *vm, json_t *checkpoint, struct capture_options options,
                              bool are_disks_stale, struct error *error)
{
    if (!checkpoint_freeze_small_files(checkpoint, vm->folder.text, error))
        return false;
    json_t *draft = vm_draft(vm);
    record_build_on(draft, checkpoint);
    record_set_flag(draft, RECORD_DISKS_STALE, are_disks_stale);
    if (options.name)
        tree_add(draft, options.name, checkpoint, settings_of_machine(record_settings(checkpoint)));
    /* A user's file is pinned at once even if checksums are deferred, as others can write to it. */
    bool ok = options.defers_checksums ? drives_pin_frozen_files(draft, error)
                                       : record_seal(draft, vm->folder.text, NULL, error);
    if (ok)
        return vm_commit(vm, draft, error);
    json_decref(draft);
    return false;
}

static json_t *capture(struct vm *vm, struct capture_options options, struct error *error)
{
    if (!checkpoint_check_user_files(vm->record, error) || !vm_refresh_disks(vm, error))
        return NULL;
    vm_trim_page_cache(vm);
    bool is_live = vm_phase(vm) == PHASE_STARTED;
    size_t frozen_before = record_frozen_count(vm->record);
    json_t *checkpoint = disks_capture(vm, is_live, error);
    if (!checkpoint)
        return NULL;

    /* A worker keeps its exclusive lock on a file that it wrote in place until it reopens it. */
    bool are_disks_stale = is_live && record_frozen_count(vm->record) > frozen_before;
    if ((is_live && !machine_capture(vm, checkpoint, options.live, error)) ||
        !checkpoint_commit(vm, checkpoint, options, are_disks_stale, error)) {
        json_decref(checkpoint);
        return NULL;
    }
    struct error later;
    if (!vm_refresh_disks(vm, &later))
        error_log(&later, "VM %s cannot reopen its disks yet", vm->name);
    return checkpoint;
}

json_t *vm_capture(struct vm *vm, const char *name, bool live, struct error *error)
{
    return capture(vm, (struct capture_options){name, .live = live}, error);
}

json_t *vm_capture_unsealed(struct vm *vm, struct error *error)
{
    return capture(vm, (struct capture_options){.live = true, .defers_checksums = true}, error);
}
