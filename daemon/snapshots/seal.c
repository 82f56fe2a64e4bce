/* Gives frozen layers their checksums. A fork of the current state leaves a layer without one in
 * the records of the parent and all its forks. The first of them to get here reads the layer, and
 * the others copy its checksum. */
#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/snapshots/internal.h"
#include "daemon/store/checksums.h"

enum { BUSY_RETRY_S = 1 };

struct relative {
    struct vm *vm;
    json_t *record;
};

/* Returns the VMs that may have layers in common with this one, each to release; or NULL. */
static struct relative *relatives_find(struct vm *vm, size_t *count)
{
    size_t total = 1;
    *count = 0;
    service_lock(vm->service);
    for (struct vm *other = vm->service->vms; other; other = other->next)
        total++;
    struct relative *relatives = calloc(total, sizeof *relatives);
    for (struct vm *other = vm->service->vms; relatives && other; other = other->next) {
        if (other == vm || !records_share_layers(vm->record, other->record))
            continue;
        other->references++;
        relatives[(*count)++] = (struct relative){other, json_incref(other->record)};
    }
    service_unlock(vm->service);
    return relatives;
}

static bool is_removed(struct vm *vm)
{
    service_lock(vm->service);
    bool result = vm->is_removed;
    service_unlock(vm->service);
    return result;
}

static void checksums_copy_from_relatives(struct vm *vm, json_t *draft)
{
    size_t count;
    struct relative *relatives = relatives_find(vm, &count);
    for (size_t i = 0; i < count; i++) {
        struct vm *other = relatives[i].vm;
        json_t *sums =
            record_find_checksums(draft, vm->folder.text, relatives[i].record, other->folder.text);
        /* A removed VM's folder may already belong to a new VM, which its record does not
         * describe. */
        if (!is_removed(other))
            record_add_checksums(draft, sums);
        json_decref(sums);
        json_decref(relatives[i].record);
        vm_release(other);
    }
    free(relatives);
}

/* In the background only one VM reads at a time, so that relatives do not all read one layer. */
static bool checksums_read(struct vm *vm, json_t *draft, struct error *error)
{
    bool is_exclusive = vm->yields_to && record_lacks_checksums(draft);
    if (is_exclusive && atomic_exchange(&vm->service->is_sealing, true)) {
        vm_compact_after(vm, BUSY_RETRY_S);
        return true;
    }
    bool ok = record_seal(draft, vm->folder.text, vm->yields_to, error);
    if (is_exclusive)
        vm->service->is_sealing = false;
    return ok;
}

bool vm_seal(struct vm *vm, struct error *error)
{
    json_t *draft = vm_draft(vm);
    if (vm->has_identity)
        record_set_needs_identity(draft, false);
    if (record_lacks_checksums(draft))
        checksums_copy_from_relatives(vm, draft);
    if (checksums_read(vm, draft, error))
        return vm_commit(vm, draft, error);
    json_decref(draft);
    return false;
}
