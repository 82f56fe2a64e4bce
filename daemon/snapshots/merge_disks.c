/* Two layers become one when every checkpoint that has the lower sees it only through the upper,
 * and no fork has either. One is then written where the other hides it, so that the chain reads the
 * same throughout, and the record drops the other last. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "host/service.h"
#include "vmm/worker/worker.h"

/* A running guest's top layer is merged in a pause. A larger one is first frozen under another and
 * merged while the guest runs, a few times over. */
enum { PAUSED_MERGE_SIZE = 16 << 20, LIVE_ROUNDS = 4 };

struct pair {
    const char *drive;
    json_t *names; /* a chain that has both */
    size_t upper;  /* its index there; under the last overlay lies the user's file */
};

static bool is_thawing(struct vm *vm, const char *drive)
{
    json_t *entry = json_object_get(json_object_get(vm->record, "frozen"), drive), *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(vm->record, i)); i++)
        if (checkpoint_chain(snapshot, drive))
            return false;
    char user[NAME_LIMIT + 1];
    return member_is_on(entry, "is_owner") && !vm_file_has_other_user(vm, drive, true, user);
}

/* For each overlay, the one that lies on it in every chain; or "" if there is no such one. */
static json_t *covers_find(json_t *record, const char *drive)
{
    json_t *covers = json_object(), *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(record, m)); m++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *cover = i ? item_text(names, i - 1) : "", *name = item_text(names, i);
            bool agrees = !strcmp(text_member(covers, name, cover), cover);
            json_object_set_new(covers, name, json_string(agrees ? cover : ""));
        }
    }
    return covers;
}

static bool is_being_written(struct vm *vm, const struct pair *pair)
{
    return vm_phase(vm) == PHASE_STARTED && pair->upper == 0 &&
           pair->names == checkpoint_chain(vm->record, pair->drive);
}

/* From the bottom up, so that each byte moves once. */
static bool pair_find(struct vm *vm, bool thorough, struct pair *pair)
{
    const char *folder = vm->folder.text;
    json_t *covers = covers_find(vm->record, pair->drive), *checkpoint;
    bool thaws = is_thawing(vm, pair->drive), found = false;
    for (size_t m = 0; !found && (checkpoint = record_checkpoint(vm->record, m)); m++) {
        pair->names = checkpoint_chain(checkpoint, pair->drive);
        for (pair->upper = json_array_size(pair->names); !found && pair->upper > 0;) {
            const char *lower = item_text(pair->names, pair->upper--);
            const char *upper = item_text(pair->names, pair->upper);
            found = (*lower ? !strcmp(text_member(covers, lower, ""), upper) &&
                                  layer_is_private(folder, lower)
                            : thaws) &&
                    layer_is_private(folder, upper) &&
                    (thorough || thaws || !is_being_written(vm, pair));
        }
    }
    json_decref(covers);
    return found;
}

static bool layer_drop(struct vm *vm, const char *drive, const char *name, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record), *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(draft, m)); m++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = json_array_size(names); i-- > 0;)
            if (!strcmp(item_text(names, i), name))
                json_array_remove(names, i);
    }
    if (json_array_size(checkpoint_chain(draft, drive)) == 0) {
        json_object_del(json_object_get(draft, "overlays"), drive);
        json_object_del(json_object_get(draft, "frozen"), drive);
    }
    if (vm_phase(vm) == PHASE_STARTED)
        json_object_set_new(draft, "restack", json_true());
    bool ok = vm_store(vm, draft, error);
    json_decref(draft);
    return ok;
}

/* What is about to be written must not be taken for damaged. "" is the user's file. */
static bool layer_unseal(struct vm *vm, const char *drive, const char *name, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    if (*name)
        json_object_del(json_object_get(draft, "checksums"), name);
    else
        drive_forget_identity(draft, drive);
    bool ok = json_equal(draft, vm->record) || vm_store(vm, draft, error);
    json_decref(draft);
    return ok;
}

/* Or damage would come out of the merge with a good checksum. */
bool vm_layer_check(struct vm *vm, const char *name, struct error *error)
{
    return !*name ||
           layer_check(vm->folder.text, name,
                       json_object_get(json_object_get(vm->record, "checksums"), name), error);
}

static bool pair_write(struct vm *vm, const struct pair *pair, struct error *error)
{
    const char *folder = vm->folder.text, *upper = item_text(pair->names, pair->upper);
    const char *lower = item_text(pair->names, pair->upper + 1);
    bool is_live = vm_phase(vm) == PHASE_STARTED;
    /* A worker does not expect a frozen layer to gain anything that it would read. */
    bool absorbs = !is_live && *lower && layer_space(folder, lower) < layer_space(folder, upper);
    struct chain chain = {0};
    bool ok = vm_layer_check(vm, upper, error) && vm_layer_check(vm, lower, error) &&
              drive_open(&chain, vm->record, folder, pair->drive, pair->names, pair->upper,
                         (int)pair->upper + !absorbs, error) &&
              (*lower || is_live || host_file_lock(chain.layers[1].file, true) ||
               error_set(error, ERR_FILE_IN_USE, "%s is in use", pair->drive)) &&
              layer_unseal(vm, pair->drive, absorbs ? upper : lower, error) &&
              (absorbs ? block_chain_absorb(chain.layers, chain.count, error)
                       : block_chain_commit(chain.layers, chain.count, 1, error));
    chain_close(&chain);
    return ok && layer_drop(vm, pair->drive, absorbs ? lower : upper, error) &&
           vm_sync_disks(vm, error);
}

/* The restack makes the worker write out its tables. */
static bool pair_write_paused(struct vm *vm, const struct pair *pair, struct error *error)
{
    bool was_running = vm_current_state(vm) == VM_RUNNING;
    bool ok = (!was_running || vm_quiesce(vm, error)) &&
              supervisor_catch_up(vm, vm_reopen_disks(vm, error)) && pair_write(vm, pair, error);
    if (was_running)
        vm_unquiesce(vm);
    return ok;
}

/* Writing to part of a large cluster moves the rest of it, which a running guest may be reading. */
static bool has_large_clusters(struct vm *vm, const struct pair *pair)
{
    struct error ignored;
    struct chain chain = {.is_in_use = true};
    struct block_description lower;
    bool is_fine = drive_open(&chain, vm->record, vm->folder.text, pair->drive, pair->names,
                              pair->upper + 1, DRIVE_READ_ONLY, &ignored) &&
                   block_layer_glance(chain.layers[0], &lower, &ignored) &&
                   lower.cluster_size <= BLOCK_OVERLAY_CLUSTER_SIZE;
    chain_close(&chain);
    return !is_fine;
}

static bool top_freeze(struct vm *vm, const char *drive, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    json_object_set_new(draft, "restack", json_true());
    bool ok = drive_push_overlay(draft, vm->folder.text, drive, error) &&
              vm_store(vm, draft, error) && vm_sync_disks(vm, error);
    json_decref(draft);
    return ok;
}

static bool pair_merge(struct vm *vm, const struct pair *pair, unsigned *rounds,
                       struct error *error)
{
    if (vm_phase(vm) != PHASE_STARTED)
        return pair_write(vm, pair, error);
    if (has_large_clusters(vm, pair))
        return pair_write_paused(vm, pair, error);
    if (!is_being_written(vm, pair))
        return pair_write(vm, pair, error);
    if (layer_space(vm->folder.text, item_text(pair->names, 0)) > PAUSED_MERGE_SIZE &&
        (*rounds)++ < LIVE_ROUNDS)
        return top_freeze(vm, pair->drive, error);
    return pair_write_paused(vm, pair, error);
}

bool vm_merge_disks(struct vm *vm, bool thorough, struct error *error)
{
    json_t *drives = json_incref(json_object_get(vm->record, "overlays"));
    bool ok = true;
    for (void *at = json_object_iter(drives); ok && at; at = json_object_iter_next(drives, at)) {
        struct pair pair = {.drive = json_object_iter_key(at)};
        for (unsigned rounds = 0; ok && pair_find(vm, thorough, &pair);) {
            json_incref(pair.names); /* the record that has it is about to be replaced */
            ok = pair_merge(vm, &pair, &rounds, error);
            json_decref(pair.names);
            vm_delete_unreferenced(vm);
        }
    }
    json_decref(drives);
    return ok;
}
