#include "daemon/images/guest_kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/block/fs/ext.h"

#define KERNEL_PREFIX "vmlinuz-"
#define DIGITS "0123456789"

enum { FILE_SIZE_MAX = 1 << 30, KERNELS_MAX = 256 };

struct search {
    const struct ext *ext;
    const char *folder; /* empty, or with a slash at its end */
    unsigned count;
    char version[EXT_NAME_MAX + 1];
    struct ext_inode kernel, initrd;
};

/* Compares runs of digits as numbers, so that 6.12.10 is newer than 6.12.9. */
static bool is_newer(const char *version, const char *other)
{
    for (; *version && *other; version++, other++) {
        size_t digits = strspn(version, DIGITS), other_digits = strspn(other, DIGITS);
        if (digits != other_digits)
            return digits > other_digits;
        if (*version != *other)
            return *version > *other;
    }
    return *version;
}

static bool file_find(const struct search *search, const char *prefix, const char *version,
                      const char *suffix, struct ext_inode *inode, struct error *error)
{
    char path[2 * EXT_NAME_MAX];
    snprintf(path, sizeof path, "%s%s%s%s", search->folder, prefix, version, suffix);
    return ext_find(search->ext, path, inode, error);
}

static bool name_consider(void *context, const char *name, struct error *error)
{
    /* As Debian, Fedora, Alpine and SUSE name them. */
    static const char *const initrds[][2] = {
        {"initrd.img-", ""}, {"initramfs-", ".img"}, {"initramfs-", ""}, {"initrd-", ""}};
    struct search *search = context;
    if (strncmp(name, KERNEL_PREFIX, strlen(KERNEL_PREFIX)) != 0)
        return true;
    const char *version = name + strlen(KERNEL_PREFIX);
    if (!is_newer(version, search->version) || ++search->count > KERNELS_MAX)
        return true;
    struct ext_inode kernel, initrd = {0};
    if (!file_find(search, KERNEL_PREFIX, version, "", &kernel, error))
        return false;
    for (size_t i = 0; !initrd.number && i < sizeof initrds / sizeof *initrds; i++)
        if (!file_find(search, initrds[i][0], version, initrds[i][1], &initrd, error))
            return false;
    if (ext_inode_type(&kernel) == EXT_REGULAR && ext_inode_type(&initrd) == EXT_REGULAR) {
        snprintf(search->version, sizeof search->version, "%s", version);
        search->kernel = kernel;
        search->initrd = initrd;
    }
    return true;
}

static bool file_load_from(const struct ext *ext, const struct ext_inode *inode,
                           struct guest_file *file, struct error *error)
{
    *file = (struct guest_file){ext_load(ext, inode, FILE_SIZE_MAX, error), ext_inode_size(inode)};
    return file->bytes;
}

static bool volume_search(void *context, const struct volume *volume, enum volume_kind kind,
                          struct error *error)
{
    struct guest_kernel *found = context;
    struct ext ext;
    if (kind != VOLUME_EXT || found->kernel.bytes)
        return true;
    if (!ext_open(&ext, volume, error))
        return error->code == ERR_UNSUPPORTED_IMAGE;
    struct search search = {&ext, .folder = "boot/"};
    if (!ext_list(&ext, search.folder, name_consider, &search, error))
        return false;
    search.folder = ""; /* the volume may be /boot itself */
    if (!search.kernel.number && !ext_list(&ext, search.folder, name_consider, &search, error))
        return false;
    if (!search.kernel.number)
        return true;
    return file_load_from(&ext, &search.kernel, &found->kernel, error) &&
           file_load_from(&ext, &search.initrd, &found->initrd, error);
}

bool guest_kernel_load(const struct block_layer *layers, unsigned count, struct guest_kernel *found,
                       struct error *error)
{
    *found = (struct guest_kernel){0};
    struct block_image *disk = block_chain_open(layers, count, false, error);
    if (!disk)
        return false;
    bool ok = volumes_visit(disk, volume_search, found, error);
    block_image_close(disk);
    return ok;
}

void guest_kernel_free(struct guest_kernel *found)
{
    free(found->kernel.bytes);
    free(found->initrd.bytes);
    *found = (struct guest_kernel){0};
}
