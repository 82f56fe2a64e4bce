/* Freezing a VM's present. The record names the new overlays before the worker gets them: while
 * they are empty the disks read the same with or without them, so a crash on either side of the
 * switch loses nothing. The checkpoint itself is recorded last. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/service/json_file.h"
#include "daemon/snapshots/internal.h"
#include "host/disk.h"

/* Returns the checkpoint that is now under the new overlays. */
static json_t *present_cover(struct vm *vm, bool is_live, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    bool ok = drives_freeze(draft, is_live, error);
    json_t *checkpoint = checkpoint_copy(draft), *overlays = json_object_get(draft, "overlays");
    for (void *at = json_object_iter(overlays); ok && at; at = json_object_iter_next(overlays, at))
        ok = drive_push_overlay(draft, vm->folder.text, json_object_iter_key(at), error);
    json_object_set_new(draft, "restack", json_boolean(is_live));
    ok = ok && vm_store(vm, draft, error);
    json_decref(draft);
    if (!ok)
        json_decref(checkpoint);
    return ok ? checkpoint : NULL;
}

static json_t *machine_capture(struct vm *vm, bool live, struct error *error)
{
    struct machine_snapshot request;
    machine_snapshot_init(&request);
    request.live = live;
    json_t *attached = drives_attached(vm->record);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(attached) && i < MACHINE_MAX_DISKS; i++) {
        json_t *disk = json_array_get(attached, i);
        if (member_is_on(json_object_get(disk, "options"), "readonly"))
            continue;
        json_t *names = checkpoint_chain(vm->record, text_member(disk, "drive", ""));
        request.overlays[i] = file_open(vm_path(vm, item_text(names, 0)).text, UV_FS_O_RDWR, error);
        bool is_cached = member_is_on(json_object_get(disk, "options"), "cache");
        ok = request.overlays[i] >= 0 &&
             file_check(host_disk_prepare(request.overlays[i], !is_cached), "open",
                        item_text(names, 0), error);
    }
    json_decref(attached);
    json_t *state = ok ? vm_write_state(vm, &request, error) : NULL;
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        file_close(request.overlays[i]);
    return state;
}

/* The next boot replaces the seed, and the guest goes on writing its variables. */
static bool small_files_freeze(json_t *checkpoint, const char *folder, struct error *error)
{
    const char *seed =
        json_object_get(checkpoint, "state") ? checkpoint_seed(checkpoint, folder) : NULL;
    const char *variables = checkpoint_variables(checkpoint, folder);
    struct layer_name link = layer_name_new("iso");
    if (seed && !strcmp(seed, LAYER_SEED)) {
        if (!file_link(path_join(folder, seed).text, path_join(folder, link.text).text, error))
            return false;
        seed = link.text;
    }
    json_object_set_new(checkpoint, "seed", json_string(seed ? seed : ""));
    return !json_object_set_new(checkpoint, "variables",
                                variables ? layer_copy(folder, variables, folder, "vars", error)
                                          : json_string(""));
}

static void snapshot_add(json_t *record, const char *name, json_t *checkpoint)
{
    json_t *snapshot =
        json_pack("{ss sO* sI}", "name", name, "parent", json_object_get(record, "snapshot"),
                  "created", (json_int_t)wall_clock_now());
    json_object_update_new(snapshot, checkpoint_copy(checkpoint));
    json_object_set_new(snapshot, "settings",
                        settings_of_machine(json_object_get(checkpoint, "settings")));
    json_array_append_new(member_array(record, "snapshots"), snapshot);
    json_object_set_new(record, "snapshot", json_string(name));
}

static bool checkpoint_record(struct vm *vm, json_t *checkpoint, const char *name,
                              bool needs_restack, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    member_copy(draft, checkpoint, "state");
    if (json_object_get(checkpoint, "state"))
        member_copy(draft, checkpoint, "seed");
    if (!needs_restack)
        json_object_del(draft, "restack");
    if (name)
        snapshot_add(draft, name, checkpoint);
    bool ok = record_seal(draft, vm->folder.text, error) && vm_store(vm, draft, error);
    json_decref(draft);
    return ok;
}

json_t *vm_capture(struct vm *vm, const char *name, bool live, struct error *error)
{
    if (!vm_sync_disks(vm, error))
        return NULL;
    bool is_live = vm_phase(vm) == PHASE_STARTED;
    json_t *before = json_incref(vm->record), *checkpoint = present_cover(vm, is_live, error);
    /* The worker holds a file that it wrote in place for itself alone, until it opens it anew. */
    bool needs_restack = is_live && json_object_size(json_object_get(vm->record, "frozen")) >
                                        json_object_size(json_object_get(before, "frozen"));
    bool ok =
        checkpoint &&
        (!is_live || !json_object_set_new(checkpoint, "state", machine_capture(vm, live, error))) &&
        small_files_freeze(checkpoint, vm->folder.text, error) &&
        checkpoint_record(vm, checkpoint, name, needs_restack, error);
    if (ok)
        vm_sync_disks(vm, &(struct error){0});  /* or whatever needs it tries again */
    else if (error->code == ERR_WORKER_TOO_OLD) /* it could never take the overlays */
        vm_store(vm, before, &(struct error){0});
    json_decref(before);
    if (!ok)
        json_decref(checkpoint);
    return ok ? checkpoint : NULL;
}
