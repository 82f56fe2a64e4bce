/* An image made from a stopped VM: its boot disk as it is now, and the kernel that it boots. */
#include "daemon/snapshots/commit.h"

#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/base.h"
#include "daemon/store/chain.h"
#include "daemon/store/drives.h"
#include "daemon/store/verify.h"

static bool vm_copy(struct vm *vm, struct image_draft *draft, struct error *error)
{
    json_t *overlays = checkpoint_chain(vm->record, DRIVE_BOOT);
    if (!overlays)
        return error_set(error, ERR_NO_BOOT_DISK, "VM %s was not created with --image", vm->name);
    if (!record_check_current(vm->record, vm->folder.text, error))
        return false;
    struct chain chain = {0};
    struct direct_boot boot;
    struct image_capture capture = {&chain, .overlay_count = (unsigned)json_array_size(overlays)};
    if (record_direct_boot(vm->record, vm->folder.text, &boot)) {
        capture.kernel = boot.kernel.text;
        capture.initrd = boot.initrd.text;
        capture.append = boot.append;
    }
    bool ok = drive_open(&chain, vm->record, vm->folder.text, DRIVE_BOOT, overlays, 0,
                         DRIVE_READ_ONLY, error);
    if (ok)
        ok = image_capture(draft, &capture, error);
    chain_close(&chain);
    return ok;
}

bool image_commit(struct image_draft *draft, struct error *error)
{
    struct vm *vm = vm_find(draft->service, text_member(draft->request, "vm", ""), error);
    if (!vm)
        return false;
    bool ok = vm_lock(vm, VM_STOPPED, "make an image of", error);
    if (ok) {
        ok = vm_copy(vm, draft, error);
        vm_unlock(vm);
    }
    vm_release(vm);
    return ok;
}
