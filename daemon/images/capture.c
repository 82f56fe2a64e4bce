/* An image made from a VM's boot disk and from the kernel that it boots. */
#include <stdlib.h>
#include <string.h>

#include "daemon/images/guest_kernel.h"
#include "daemon/images/image.h"
#include "daemon/images/sysprep.h"
#include "daemon/store/chain.h"

static bool disk_copy(struct image_draft *draft, const struct chain *chain, struct error *error)
{
    draft->caller->progress(draft->caller, json_pack("{ss}", "message", "Copying the disk"));
    struct path disk = path_join(draft->folder.text, IMAGE_DISK);
    struct block_layer target = {file_open(disk.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error),
                                 BLOCK_RAW};
    bool ok = target.file >= 0 && block_chain_convert(chain->layers, chain->count, target, error);
    file_close(target.file);
    json_object_set_new(draft->record, "format", json_string(block_format_name(target.format)));
    return ok;
}

static bool file_compare(const char *path, struct guest_file file, bool *is_equal,
                         struct error *error)
{
    uv_stat_t status;
    *is_equal = false;
    if (!*path || !file.bytes)
        return true;
    if (!file_stat(path, &status, error))
        return false;
    if (status.st_size != file.size)
        return true;
    size_t size = 0;
    char *bytes = file_load(path, file.size, &size, error);
    if (!bytes)
        return false;
    *is_equal = size == file.size && memcmp(bytes, file.bytes, size) == 0;
    free(bytes);
    return true;
}

/* Finds out whether the VM boots the kernel and initrd that its disk came with, or the user's. */
static bool boots_disks_kernel(const struct image_capture *capture, bool *is_same,
                               struct error *error)
{
    const struct chain *disk = capture->disk;
    struct guest_kernel original;
    *is_same = false;
    bool ok = guest_kernel_load(disk->layers + capture->overlay_count,
                                disk->count - capture->overlay_count, &original, error);
    if (!ok && error->code == ERR_DAMAGED_IMAGE) {
        /* The guest may have repaired or replaced that file system since. */
        error_log(error, "cannot look for a kernel in the image under a VM");
        guest_kernel_free(&original);
        return true;
    }
    if (ok)
        ok = file_compare(capture->kernel, original.kernel, is_same, error);
    if (ok && *is_same)
        ok = file_compare(capture->initrd, original.initrd, is_same, error);
    guest_kernel_free(&original);
    return ok;
}

static bool boot_file_store(struct image_draft *draft, const char *name,
                            struct guest_file installed, const char *booted, struct error *error)
{
    struct path path = path_join(draft->folder.text, name);
    if (installed.bytes)
        return file_replace(path.text, installed.bytes, installed.size, error);
    return !*booted || file_copy(booted, path.text, error);
}

/* Packages may have installed a new kernel or made a new initrd, which the image has to boot. */
static bool kernel_store(struct image_draft *draft, const struct image_capture *capture,
                         struct block_layer copy, struct error *error)
{
    struct guest_kernel installed = {0};
    bool follows_disk = false;
    bool ok = boots_disks_kernel(capture, &follows_disk, error);
    if (ok && follows_disk)
        ok = guest_kernel_load(&copy, 1, &installed, error);
    if (ok)
        ok = boot_file_store(draft, IMAGE_KERNEL, installed.kernel, capture->kernel, error);
    if (ok)
        ok = boot_file_store(draft, IMAGE_INITRD, installed.initrd, capture->initrd, error);
    guest_kernel_free(&installed);
    json_object_set_new(draft->record, "append", json_string(capture->append));
    return ok;
}

bool image_capture(struct image_draft *draft, const struct image_capture *capture,
                   struct error *error)
{
    if (!disk_copy(draft, capture->disk, error))
        return false;
    struct path path = path_join(draft->folder.text, IMAGE_DISK);
    struct block_layer copy = {file_open(path.text, UV_FS_O_RDWR, error), BLOCK_RAW};
    if (copy.file < 0)
        return false;
    draft->caller->progress(
        draft->caller, json_pack("{ss}", "message", "Removing the identity and deleted files"));
    json_t *warnings = json_array();
    bool ok = sysprep_run(copy, warnings, error);
    if (json_array_size(warnings))
        json_object_set(draft->record, "warnings", warnings);
    json_decref(warnings);
    if (ok && capture->kernel)
        ok = kernel_store(draft, capture, copy, error);
    file_close(copy.file);
    return ok;
}
