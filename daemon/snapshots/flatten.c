/* Keeps the present's chains short however many snapshots there are. A run of frozen layers is
 * copied into one, which later checkpoints stand on, while earlier ones keep the originals. Runs
 * grow geometrically, so a byte is copied a logarithmic number of times. */
#include <string.h>

#include "common/members.h"
#include "daemon/snapshots/internal.h"

/* The second keeps all of a VM's files within what one message to its worker can carry. */
enum { DEPTH_LIMIT = 12, DEPTH_LIMIT_OF_ALL = 96 };

/* How many layers, from under the top one on. */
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
        ok = vm_layer_check(vm, item_text(names, i), error);
    uv_file file = ok ? layer_create(vm->folder.text, copy, error) : -1;
    for (unsigned i = 0; i < chain.count; i++)
        layers[i + (i >= length)] = chain.layers[i];
    layers[length] = (struct block_layer){file, BLOCK_QCOW2};
    ok = file >= 0 && block_overlay_create(file, chain.size, NULL, BLOCK_RAW, error) &&
         block_chain_commit(layers, chain.count + 1, (unsigned)length, error);
    file_close(file);
    chain_close(&chain);
    return ok;
}

/* Every chain that has the run's first layer has the rest of it below. */
static bool run_replace(struct vm *vm, const char *drive, const char *first, size_t length,
                        const char *copy, struct error *error)
{
    json_t *draft = json_deep_copy(vm->record), *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(draft, m)); m++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = 0; i < json_array_size(names); i++) {
            if (strcmp(item_text(names, i), first) != 0)
                continue;
            json_array_set_new(names, i, json_string(copy));
            for (size_t removed = 1; removed < length; removed++)
                json_array_remove(names, i + 1);
        }
    }
    json_object_set_new(draft, "restack", json_true());
    bool ok = vm_store(vm, draft, error);
    json_decref(draft);
    return ok && vm_sync_disks(vm, error);
}

bool vm_flatten_disks(struct vm *vm, struct error *error)
{
    json_t *drives = json_incref(json_object_get(vm->record, "overlays"));
    bool ok = true;
    for (void *at = json_object_iter(drives); ok && at; at = json_object_iter_next(drives, at)) {
        const char *drive = json_object_iter_key(at);
        json_t *names = json_object_iter_value(at);
        size_t depth = json_array_size(names);
        if (depth < 3 ||
            (depth <= DEPTH_LIMIT && depth * json_object_size(drives) <= DEPTH_LIMIT_OF_ALL &&
             depth + json_array_size(record_drive_base(vm->record, drive)) < CHAIN_LIMIT - 1))
            continue;
        size_t length = run_choose(vm->folder.text, names);
        struct layer_name copy = layer_name_new("qcow2");
        ok = run_copy(vm, drive, names, length, copy.text, error) &&
             run_replace(vm, drive, item_text(names, 1), length, copy.text, error);
    }
    json_decref(drives);
    return ok;
}
