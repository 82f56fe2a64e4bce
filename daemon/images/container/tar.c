/* Looks at what a tar archive holds, without unpacking it. */
#include <string.h>

#include "daemon/images/container/container.h"
#include "daemon/images/tar.h"
#include "daemon/store/disk_file.h"

/* An archive with more members than this holds a root file system. */
enum { MEMBERS_MAX = 16384 };
enum { SNIFFED_MEMBERS = 4, SNIFFED_BYTES = 16 << 20 };

static bool is_part_of_vm(struct archive_entry *entry)
{
    const char *name = tar_name_clean(archive_entry_pathname(entry));
    /* A root file system may have a file such as boot/initrd.img, but none of the other kinds. */
    bool is_in_folder =
        strchr(name, '/') == strrchr(name, '/') &&
        name_ends_in(name, ENDINGS(".ovf", ".vbox", ".qcow2", ".vmdk", ".vdi", ".vhd", ".vhdx"));
    bool is_part = is_in_folder || !strcmp(name, "Vagrantfile") ||
                   (!strchr(name, '/') && name_ends_in(name, ENDINGS(DISK_ENDINGS)));
    return is_part && archive_entry_filetype(entry) == AE_IFREG;
}

bool container_is_archive(const char *path)
{
    struct error unreadable; /* reading it as a disk then says why */
    struct tar tar = {.quota = SNIFFED_BYTES};
    unsigned count = 0;
    bool is_disk = false, is_open = tar_open(&tar, path, &unreadable);
    for (; is_open && !is_disk && count < SNIFFED_MEMBERS && tar_next(&tar); count++)
        is_disk = is_part_of_vm(tar.entry) || (!count && tar_is_chance_match(&tar));
    tar_close(&tar);
    return count && !is_disk;
}

static void member_add(const struct tar *tar, json_t *members)
{
    const char *name = tar_name_clean(archive_entry_pathname(tar->entry));
    const char *target = archive_entry_symlink(tar->entry) ?: archive_entry_hardlink(tar->entry);
    if (strlen(name) >= PATH_LIMIT || (target && strlen(target) >= PATH_LIMIT))
        return;
    json_object_set_new(members, name,
                        target
                            ? json_string(tar_name_clean(target))
                            : json_pack("[II]", (json_int_t)archive_filter_bytes(tar->archive, 0),
                                        (json_int_t)archive_entry_size(tar->entry)));
}

bool tar_list(const char *path, json_t *members, struct error *error)
{
    struct tar tar = {.quota = UINT64_MAX};
    bool ok = tar_open(&tar, path, error);
    for (unsigned count = 0; ok && count < MEMBERS_MAX && tar_next(&tar); count++)
        member_add(&tar, members);
    if (ok && tar_has_failed(&tar))
        ok = tar_fail(&tar, error);
    tar_close(&tar);
    return ok;
}
