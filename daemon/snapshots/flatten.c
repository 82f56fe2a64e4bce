/* Keeps the current chains short however many snapshots there are. A run of frozen layers is
 * copied into one, which later checkpoints stand on, while earlier ones keep the originals. Runs
 * grow geometrically, so a byte is copied a logarithmic number of times. */
#include "common/members.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"

/* The limit for all drives together keeps a VM's files within one message to its worker. */
enum { DEPTH_LIMIT = 12, DEPTH_LIMIT_OF_ALL = 96, OVERDUE_DEPTH = 16 };

/* How many layers to copy, starting just under the top one. */
static size_t run_choose(const char *folder, json_t *names)
{
    size_t count = json_array_size(names) - 1, length = 0;
    for (uint64_t sum = 0; length < count; length++) {
        uint64_t next = layer_space(folder, item_text(names, length + 1));
        if (length >= 2 && length >= count / 2 && next > 2 * sum)
            break;
        sum += next;
    }
    return length;
}

static bool run_copy(struct vm *vm, const char *drive, json_t *names, size_t length,
                     const char *copy, struct error *error)
{
    struct chain chain = {0};
    struct block_layer layers[CHAIN_LIMIT + 1];
    bool ok =
        drive_open(&chain, vm->record, vm->folder.text, drive, names, 1, DRIVE_READ_ONLY, error);
    for (size_t i = 1; ok && i <= length; i++)
        ok = record_check_layer(vm->record, vm->folder.text, item_text(names, i), vm->yields_to,
                                error);
    uv_file file = ok ? layer_create(vm->folder.text, copy, error) : -1;
    /* The copy goes between the run and the layers under it, and the run is committed into it. */
    for (unsigned i = 0; i < chain.count; i++)
        layers[i < length ? i : i + 1] = chain.layers[i];
    layers[length] = (struct block_layer){file, BLOCK_QCOW2};
    ok = file >= 0 && block_overlay_create(file, chain.size, NULL, BLOCK_RAW, error);
    ok = ok && block_chain_commit(layers, chain.count + 1, (unsigned)length, vm->yields_to, error);
    file_close(file);
    chain_close(&chain);
    return ok;
}

static bool is_deeper_than(struct vm *vm, const char *drive, size_t depth, size_t limit)
{
    return depth >= 3 &&
           (depth > limit ||
            depth * json_object_size(checkpoint_chains(vm->record)) > DEPTH_LIMIT_OF_ALL ||
            depth + json_array_size(drive_base(vm->record, drive)) >= CHAIN_LIMIT - 1);
}

bool vm_flattening_is_overdue(struct vm *vm)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(vm->record), drive, names) {
        if (is_deeper_than(vm, drive, json_array_size(names), OVERDUE_DEPTH))
            return true;
    }
    return false;
}

static bool drive_flatten(struct vm *vm, const char *drive, json_t *names, struct error *error)
{
    size_t length = run_choose(vm->folder.text, names);
    struct layer_name copy = layer_name_new("qcow2");
    if (!run_copy(vm, drive, names, length, copy.text, error))
        return false;
    json_t *draft = vm_draft(vm);
    drive_replace_overlays(draft, drive, item_text(names, 1), length, copy.text);
    record_set_flag(draft, RECORD_DISKS_STALE, true);
    return vm_commit(vm, draft, error) && vm_refresh_disks(vm, error);
}

bool vm_flatten_disks(struct vm *vm, struct error *error)
{
    json_t *chains = json_incref(checkpoint_chains(vm->record)), *names;
    const char *drive;
    bool ok = true;
    json_object_foreach (chains, drive, names) {
        if (ok && is_deeper_than(vm, drive, json_array_size(names), DEPTH_LIMIT))
            ok = drive_flatten(vm, drive, names, error);
    }
    json_decref(chains);
    return ok;
}
