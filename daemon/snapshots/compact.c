/* Giving space back. Nothing here changes what a checkpoint holds, so it may be cut off anywhere.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "daemon/snapshots/internal.h"

#define RESERVE "reserve"

enum { RETRY_S = 60, RESERVE_UNIT = 64 << 10 };

static void tidy_schedule(struct vm *vm, uint64_t time)
{
    service_lock(vm->service);
    vm->compaction_time = time;
    service_unlock(vm->service);
}

void vm_delete_unreferenced(struct vm *vm)
{
    if (vm_phase(vm) == PHASE_BROKEN)
        return;
    json_t *files = record_files(vm->record, vm->folder.text);
    if (!layers_delete_unreferenced(vm->folder.text, files))
        tidy_schedule(vm, uv_hrtime() + RETRY_S * NS_PER_S);
    json_decref(files);
    file_remove(vm_path(vm, VM_RECORD ".new").text, &(struct error){0});
}

bool vm_spend_reserve(struct vm *vm)
{
    struct path path = vm_path(vm, RESERVE);
    return file_exists(path.text) && file_remove(path.text, &(struct error){0});
}

bool vm_owns_frozen_file(const struct vm *vm)
{
    json_t *frozen = json_object_get(vm->record, "frozen");
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at))
        if (member_is_on(json_object_iter_value(at), "is_owner"))
            return true;
    return false;
}

/* Room for one more copy of the record, while a removal would have to write one. */
static void reserve_keep(struct vm *vm)
{
    struct error ignored;
    uint64_t wanted = layer_space(vm->folder.text, VM_RECORD) + RESERVE_UNIT;
    bool is_needed = record_checkpoint(vm->record, 1) || vm_owns_frozen_file(vm);
    if (!is_needed)
        vm_spend_reserve(vm);
    if (!is_needed || layer_space(vm->folder.text, RESERVE) >= wanted)
        return;
    size_t size = wanted + RESERVE_UNIT;
    char *bytes = malloc(size);
    uv_file file = file_open(vm_path(vm, RESERVE).text, UV_FS_O_WRONLY | UV_FS_O_CREAT, &ignored);
    if (bytes && file >= 0 && uv_random(NULL, NULL, bytes, size, 0, NULL) == 0)
        file_write(file, bytes, size); /* random, or the file system might compress it away */
    file_close(file);
    free(bytes);
}

static bool record_polish(struct vm *vm, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    if (vm->has_identity)
        json_object_del(draft, "identity");
    bool ok = record_seal(draft, vm->folder.text, error) &&
              (json_equal(draft, vm->record) || vm_store(vm, draft, error));
    json_decref(draft);
    return ok;
}

/* Trying again would not help, and `verify` tells of it. */
static bool is_lasting(const struct error *error)
{
    return strstr(error_code_name(error->code), "damaged") || error->code == ERR_STATE_TRUNCATED ||
           error->code == ERR_IMAGE_CHANGED || error->code == ERR_FILE_NOT_FOUND;
}

static void failure_note(struct vm *vm, const struct error *error)
{
    fprintf(stderr, "berthd: cannot merge the layers of VM %s: %s\n", vm->name, error->message);
    if (!is_lasting(error))
        tidy_schedule(vm, uv_hrtime() + RETRY_S * NS_PER_S);
}

void vm_compact(struct vm *vm, bool thorough)
{
    struct error error;
    vm_reconcile(vm);
    tidy_schedule(vm, 0);
    vm_delete_unreferenced(vm);
    if (vm_phase(vm) >= PHASE_REMOVING)
        return;
    if (!vm_merge_memory(vm, &error))
        failure_note(vm, &error);
    vm_delete_unreferenced(vm);
    if (!vm_sync_disks(vm, &error) || !vm_merge_disks(vm, thorough, &error))
        failure_note(vm, &error);
    if (!vm_sync_disks(vm, &error) || !vm_flatten_disks(vm, &error) || !record_polish(vm, &error))
        failure_note(vm, &error);
    vm_delete_unreferenced(vm);
    reserve_keep(vm);
}

void vm_schedule_compaction(struct vm *vm)
{
    static const char *const signs[] = {"snapshots", "frozen", "loose", "identity", "restack"};
    bool is_due = json_array_size(checkpoint_chain(vm->record, DRIVE_BOOT)) > 1;
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        is_due = is_due || json_object_get(vm->record, signs[i]);
    if (is_due)
        vm->compaction_time = uv_hrtime();
}

bool vm_are_related(const struct vm *one, const struct vm *other)
{
    json_t *ours = json_object_get(one->record, "checksums");
    json_t *theirs = json_object_get(other->record, "checksums");
    for (void *at = json_object_iter(ours); at; at = json_object_iter_next(ours, at))
        if (layer_name_is_valid(json_object_iter_key(at)) &&
            json_equal(json_object_iter_value(at),
                       json_object_get(theirs, json_object_iter_key(at))))
            return true;
    return json_object_size(json_object_get(other->record, "frozen")) > 0 ||
           json_object_get(other->record, "loose");
}

static bool owned_drive_check(struct vm *vm, const char *drive, struct error *error)
{
    struct chain chain = {.is_in_use = true};
    bool ok = drive_open(&chain, vm->record, vm->folder.text, drive,
                         checkpoint_chain(vm->record, drive), 0, DRIVE_READ_ONLY, error);
    chain_close(&chain);
    return ok;
}

static bool overlays_check(struct vm *vm, const char *drive, struct error *error)
{
    json_t *names = checkpoint_chain(vm->record, drive);
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!vm_layer_check(vm, item_text(names, i), error))
            return false;
    return true;
}

bool vm_check_thaw(struct vm *vm, struct error *error)
{
    json_t *frozen = json_object_get(vm->record, "frozen");
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at)) {
        const char *drive = json_object_iter_key(at);
        char user[NAME_LIMIT + 1];
        struct error cause;
        if (!member_is_on(json_object_iter_value(at), "is_owner") || !file_exists(drive))
            continue;
        if (vm_file_has_other_user(vm, drive, true, user))
            error_set(&cause, ERR_FILE_IN_USE, "VM %s depends on that file; remove it first", user);
        else if (owned_drive_check(vm, drive, &cause) && overlays_check(vm, drive, &cause))
            continue;
        return error_set(error, cause.code,
                         "cannot remove VM %s, as its writes cannot be merged into %s: %.500s. "
                         "--force drops them",
                         vm->name, drive, cause.message);
    }
    return true;
}

bool vm_thaw(struct vm *vm, struct error *error)
{
    json_t *frozen = json_object_get(vm->record, "frozen"), *kept = json_object();
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at)) {
        const char *drive = json_object_iter_key(at);
        char user[NAME_LIMIT + 1];
        if (member_is_on(json_object_iter_value(at), "is_owner") &&
            !vm_file_has_other_user(vm, drive, true, user) && owned_drive_check(vm, drive, error))
            json_object_set(kept, drive, checkpoint_chain(vm->record, drive));
    }
    json_t *changes = json_pack("{so sn sn}", "overlays", kept, "snapshots", "state");
    bool ok = true;
    if (json_object_size(kept)) {
        ok = vm_commit(vm, json_incref(changes), error);
        vm_delete_unreferenced(vm);
        ok = ok && (vm_merge_disks(vm, true, error) || is_lasting(error));
    }
    json_decref(changes);
    return ok || error_prefix(error,
                              "VM %s is off, and goes once its writes can be merged into its disks",
                              vm->name);
}
