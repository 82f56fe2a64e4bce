/* Writes a removed VM's overlays back to the user's file under them. The overlays hide all that is
 * written, so a write-back that was cut off is simply done again. */
#include "common/members.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"

/* Opens the user's file for writing, under its overlays. */
static bool chain_open_for_write_back(struct vm *vm, const char *drive, struct chain *chain,
                                      struct error *error)
{
    json_t *names = checkpoint_chain(vm->record, drive);
    return vm_may_use_file(vm, drive, true, error) &&
           drive_open(chain, vm->record, vm->folder.text, drive, names, 0,
                      (int)json_array_size(names), error);
}

bool vm_check_write_back(struct vm *vm, const char *drive, struct error *error)
{
    struct chain chain = {.is_in_use = true};
    bool ok = chain_open_for_write_back(vm, drive, &chain, error);
    chain_close(&chain);
    return ok && record_check_changed_layers(vm->record, vm->folder.text,
                                             checkpoint_chain(vm->record, drive), error);
}

static bool overlays_copy_down(struct vm *vm, const char *drive, struct chain *chain,
                               struct error *error)
{
    json_t *names = checkpoint_chain(vm->record, drive);
    unsigned count = (unsigned)json_array_size(names);
    for (unsigned i = 0; i < count; i++)
        if (!record_check_layer(vm->record, vm->folder.text, item_text(names, i), NULL, error))
            return false;
    if (!chain_open_for_write_back(vm, drive, chain, error) ||
        !chain_lock_layer(chain, count, true, error))
        return false;
    json_t *draft = vm_draft(vm);
    drive_unpin(draft, drive);
    if (!vm_commit(vm, draft, error))
        return false;
    return block_chain_commit(chain->layers, chain->count, count, NULL, error);
}

bool vm_write_back(struct vm *vm, const char *drive, struct error *error)
{
    struct chain chain = {0};
    bool ok = overlays_copy_down(vm, drive, &chain, error);
    chain_close(&chain);
    if (!ok)
        return false;
    json_t *draft = vm_draft(vm);
    drive_forget(draft, drive);
    if (!vm_commit(vm, draft, error))
        return false;
    vm_delete_unreferenced(vm);
    return true;
}
