/* Merges neighbouring layers of a disk. Two become one when every checkpoint that has the lower
 * sees it only through the upper, and no fork has either. A merge writes only to the parts of one
 * layer that do not show in the chain, so the disk reads the same throughout. The record drops the
 * other layer last. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"
#include "daemon/store/user_files.h"

/* A running guest's top layer is merged in a pause. A larger one is first frozen under another and
 * merged while the guest runs, a few times over. */
enum { PAUSED_MERGE_SIZE = 16 << 20, LIVE_ROUNDS = 4 };

struct pair {
    const char *drive;
    json_t *names; /* a chain that has both layers */
    size_t upper;  /* the upper one's index; under the last overlay lies the user's file */
};

static const char *upper_name(const struct pair *pair)
{
    return item_text(pair->names, pair->upper);
}

/* "" for the user's file. */
static const char *lower_name(const struct pair *pair)
{
    return item_text(pair->names, pair->upper + 1);
}

/* Whether the overlays may be merged into the user's file, as nothing needs it frozen any more. */
static bool may_write_back(struct vm *vm, const char *drive)
{
    if (!record_owns_file(vm->record, drive))
        return false;
    json_t *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(vm->record, i)); i++)
        if (checkpoint_chain(snapshot, drive))
            return false;
    /* For any other failure the merge is tried, so that it is logged and repeated. */
    struct error refusal;
    return vm_may_use_file(vm, drive, true, &refusal) || refusal.code != ERR_FILE_IN_USE;
}

/* Maps each overlay to the one that lies directly on it in every chain, or to "" if the chains
 * differ or it is on top. */
static json_t *uppers_find(json_t *record, const char *drive)
{
    json_t *uppers = json_object(), *checkpoint;
    for (size_t c = 0; (checkpoint = record_checkpoint(record, c)); c++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *upper = i ? item_text(names, i - 1) : "", *name = item_text(names, i);
            bool agrees = !strcmp(text_member(uppers, name, upper), upper);
            json_object_set_new(uppers, name, json_string(agrees ? upper : ""));
        }
    }
    return uppers;
}

static bool is_being_written(struct vm *vm, const struct pair *pair)
{
    return vm_phase(vm) == PHASE_STARTED && pair->upper == 0 &&
           pair->names == checkpoint_chain(vm->record, pair->drive);
}

static bool pair_can_merge(struct vm *vm, const struct pair *pair, json_t *uppers, bool writes_back)
{
    const char *folder = vm->folder.text, *upper = upper_name(pair), *lower = lower_name(pair);
    if (!*lower)
        return writes_back && layer_is_private(folder, upper);
    return !strcmp(text_member(uppers, lower, ""), upper) && layer_is_private(folder, lower) &&
           layer_is_private(folder, upper);
}

/* Looks from the bottom up, so that each byte moves once. */
static bool pair_find(struct vm *vm, bool thorough, struct pair *pair)
{
    json_t *uppers = uppers_find(vm->record, pair->drive), *checkpoint;
    bool writes_back = may_write_back(vm, pair->drive), found = false;
    for (size_t c = 0; !found && (checkpoint = record_checkpoint(vm->record, c)); c++) {
        pair->names = checkpoint_chain(checkpoint, pair->drive);
        for (pair->upper = json_array_size(pair->names); !found && pair->upper > 0;) {
            pair->upper--;
            found = pair_can_merge(vm, pair, uppers, writes_back) &&
                    (thorough || writes_back || !is_being_written(vm, pair));
        }
    }
    json_decref(uppers);
    return found;
}

/* Forgets the checksum of the layer that is about to change, or it would be taken for damaged. */
static bool layer_unseal(struct vm *vm, const char *drive, const char *name, struct error *error)
{
    json_t *draft = vm_draft(vm);
    if (*name)
        record_unseal(draft, name);
    else
        drive_unpin(draft, drive);
    return vm_commit(vm, draft, error);
}

static bool overlay_drop(struct vm *vm, const char *drive, const char *name, struct error *error)
{
    json_t *draft = vm_draft(vm);
    drive_drop_overlay(draft, drive, name);
    record_set_flag(draft, RECORD_DISKS_STALE, vm_phase(vm) == PHASE_STARTED);
    /* Without its last overlay, the guest depends on the user's file directly. */
    if (!checkpoint_chain(draft, drive) && vm_phase(vm) != PHASE_STOPPED) {
        if (!record_note_user_files(draft, false, error)) {
            json_decref(draft);
            return false;
        }
        if (vm_phase(vm) == PHASE_SAVED)
            checkpoint_pin_user_files(draft);
    }
    return vm_commit(vm, draft, error) && vm_refresh_disks(vm, error);
}

/* Copies the lower layer up if `absorbs`, and otherwise the upper one down. */
static bool pair_copy(struct vm *vm, const struct pair *pair, struct chain *chain, bool absorbs,
                      struct error *error)
{
    if (!drive_open(chain, vm->record, vm->folder.text, pair->drive, pair->names, pair->upper,
                    (int)pair->upper + !absorbs, error))
        return false;
    /* A live worker holds a lock of its own on the user's file. */
    if (!*lower_name(pair) && vm_phase(vm) != PHASE_STARTED &&
        !chain_lock_layer(chain, 1, true, error))
        return false;
    if (!layer_unseal(vm, pair->drive, absorbs ? upper_name(pair) : lower_name(pair), error))
        return false;
    if (absorbs)
        return block_chain_absorb(chain->layers, chain->count, vm->yields_to, error);
    return block_chain_commit(chain->layers, chain->count, 1, vm->yields_to, error);
}

static bool pair_write(struct vm *vm, const struct pair *pair, struct error *error)
{
    const char *folder = vm->folder.text, *upper = upper_name(pair), *lower = lower_name(pair);
    /* Verify the layers first: the result gets a new checksum, which would hide existing damage. */
    if (!record_check_layer(vm->record, folder, upper, vm->yields_to, error) ||
        (*lower && !record_check_layer(vm->record, folder, lower, vm->yields_to, error)))
        return false;
    /* The smaller layer moves. But a worker caches which clusters a layer has, so under a running
     * guest nothing may move up. */
    bool absorbs = vm_phase(vm) != PHASE_STARTED && *lower &&
                   layer_space(folder, lower) < layer_space(folder, upper);
    struct chain chain = {0};
    bool ok = pair_copy(vm, pair, &chain, absorbs, error);
    chain_close(&chain);
    return ok && overlay_drop(vm, pair->drive, absorbs ? lower : upper, error);
}

static bool pair_write_paused(struct vm *vm, const struct pair *pair, struct error *error)
{
    bool was_running = vm_current_state(vm) == VM_RUNNING;
    bool ok = !was_running || vm_quiesce(vm, error);
    /* Reopening makes the worker write out its tables. */
    ok = ok && vm_reopen_disks(vm, error);
    ok = ok && pair_write(vm, pair, error);
    if (was_running)
        vm_unquiesce(vm);
    return ok;
}

/* A lower layer with large clusters must be merged in a pause: writing to part of such a cluster
 * moves the rest of it, which a running guest may be reading. */
static bool lower_inspect(struct vm *vm, const struct pair *pair, bool *has_large_clusters,
                          struct error *error)
{
    struct chain chain = {.is_in_use = true};
    struct block_description lower;
    bool ok = drive_open(&chain, vm->record, vm->folder.text, pair->drive, pair->names,
                         pair->upper + 1, DRIVE_READ_ONLY, error) &&
              block_layer_glance(chain.layers[0], &lower, error);
    *has_large_clusters = ok && lower.cluster_size > BLOCK_OVERLAY_CLUSTER_SIZE;
    chain_close(&chain);
    return ok;
}

static bool top_freeze(struct vm *vm, const char *drive, struct error *error)
{
    json_t *draft = vm_draft(vm);
    record_set_flag(draft, RECORD_DISKS_STALE, true);
    if (drive_push_overlay(draft, vm->folder.text, drive, error))
        return vm_commit(vm, draft, error) && vm_refresh_disks(vm, error);
    json_decref(draft);
    return false;
}

static bool pair_merge(struct vm *vm, const struct pair *pair, unsigned *rounds,
                       struct error *error)
{
    if (vm_phase(vm) != PHASE_STARTED)
        return pair_write(vm, pair, error);
    bool has_large_clusters;
    if (!lower_inspect(vm, pair, &has_large_clusters, error))
        return false;
    if (has_large_clusters)
        return pair_write_paused(vm, pair, error);
    if (!is_being_written(vm, pair))
        return pair_write(vm, pair, error);
    if (layer_space(vm->folder.text, upper_name(pair)) > PAUSED_MERGE_SIZE &&
        (*rounds)++ < LIVE_ROUNDS)
        return top_freeze(vm, pair->drive, error);
    return pair_write_paused(vm, pair, error);
}

bool vm_merge_disks(struct vm *vm, bool thorough, struct error *error)
{
    /* Each merge replaces the record, so what is used of it needs a reference. */
    json_t *chains = json_incref(checkpoint_chains(vm->record)), *names;
    const char *drive;
    bool ok = true;
    json_object_foreach (chains, drive, names) {
        struct pair pair = {.drive = drive};
        for (unsigned rounds = 0; ok && pair_find(vm, thorough, &pair);) {
            json_incref(pair.names);
            ok = yield_check(vm->yields_to, UINT64_MAX, error) &&
                 pair_merge(vm, &pair, &rounds, error);
            json_decref(pair.names);
            vm_delete_unreferenced(vm);
        }
    }
    json_decref(chains);
    return ok;
}
