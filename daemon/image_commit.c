/* An image made from a stopped VM: its boot disk as it is now, and the kernel that it boots. */
#include "daemon/chain.h"
#include "daemon/image.h"
#include "daemon/vm_private.h"
#include "host/text.h"

static bool boot_file_copy(const char *from, const char *folder, const char *name,
                           struct error *error)
{
    if (!*from)
        return true;
    uv_fs_t request;
    int result = uv_fs_copyfile(NULL, &request, from, path_join(folder, name).text,
                                UV_FS_COPYFILE_FICLONE, NULL);
    uv_fs_req_cleanup(&request);
    return file_check(result, "copy", from, error);
}

static bool vm_copy(struct vm *vm, struct image_draft *draft, struct error *error)
{
    json_t *below = json_object_get(json_object_get(vm->record, "base"), "layers");
    if (!below)
        return error_set(error, "no_boot_disk", "VM %s was not created with --image", vm->name);
    struct path overlay = vm_path(vm, VM_OVERLAY);
    struct chain_source source = {.path = overlay.text, .format = "qcow2"};
    struct chain chain = {0};
    bool ok = chain_open_alone(&chain, &source, error) &&
              chain_reopen(&chain, below, vm->folder.text, error) &&
              image_flatten(draft, &chain, error);
    chain_close(&chain);
    struct direct_boot boot;
    if (!ok || !vm_direct_boot(vm, &boot))
        return ok;
    json_object_set_new(draft->record, "append", json_string(boot.append));
    return boot_file_copy(boot.kernel.text, draft->folder.text, IMAGE_KERNEL, error) &&
           boot_file_copy(boot.initrd.text, draft->folder.text, IMAGE_INITRD, error);
}

bool image_commit(struct image_draft *draft, struct error *error)
{
    struct vm *vm = vm_find(draft->service, text_member(draft->request, "vm", ""), error);
    if (!vm)
        return false;
    bool ok = vm_begin(vm, VM_STOPPED, "make an image of", error);
    if (ok) {
        ok = vm_copy(vm, draft, error);
        vm_end(vm);
    }
    vm_release(vm);
    return ok;
}
