/* Looks at what a tar archive holds, without unpacking it. */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>

#include "daemon/images/container/container.h"
#include "daemon/images/container/decompress.h"

/* An archive with more members than this holds a root file system. */
enum { MEMBERS_MAX = 16384 };
enum { SNIFFED_MEMBERS = 4, SNIFFED_BYTES = 16 << 20 };

struct tar {
    struct decompressor *source;
    struct archive *archive;
    struct archive_entry *entry;
    int result;     /* of reading the latest header */
    uint64_t quota; /* of bytes that may still be read */
    char bytes[64 << 10];
};

static la_ssize_t tar_read(struct archive *archive, void *context, const void **bytes)
{
    struct tar *tar = context;
    struct error error;
    size_t size = tar->quota < sizeof tar->bytes ? (size_t)tar->quota : sizeof tar->bytes;
    int64_t count = size ? decompressor_read(tar->source, tar->bytes, size, &error) : 0;
    if (count < 0) {
        archive_set_error(archive, EIO, "%s", error.message);
        return ARCHIVE_FATAL;
    }
    tar->quota -= (uint64_t)count;
    *bytes = tar->bytes;
    return (la_ssize_t)count;
}

static la_int64_t tar_skip(struct archive *archive, void *tar, la_int64_t wanted)
{
    (void)archive;
    return (la_int64_t)decompressor_skip(((struct tar *)tar)->source, (uint64_t)wanted);
}

static bool tar_fail(const struct tar *tar, struct error *error)
{
    return error_set(error, ERR_DAMAGED_IMAGE, "it is damaged or cut short: %s",
                     archive_error_string(tar->archive) ?: "it cannot be read");
}

static bool tar_open(struct tar *tar, const char *path, struct error *error)
{
    tar->source = decompressor_open(path, 0, UINT64_MAX, error);
    if (!tar->source)
        return false;
    tar->archive = archive_read_new();
    if (!tar->archive)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    archive_read_support_format_tar(tar->archive);
    return archive_read_open2(tar->archive, tar, NULL, tar_read, tar_skip, NULL) == ARCHIVE_OK ||
           tar_fail(tar, error);
}

static void tar_close(struct tar *tar)
{
    archive_read_free(tar->archive);
    decompressor_close(tar->source);
}

static bool tar_next(struct tar *tar)
{
    tar->result = archive_read_next_header(tar->archive, &tar->entry);
    return tar->result == ARCHIVE_OK || tar->result == ARCHIVE_WARN;
}

const char *tar_name_clean(const char *name)
{
    while (name && (!strncmp(name, "./", 2) || !strncmp(name, "../", 3) || *name == '/'))
        name = strchr(name, '/') + 1;
    return name ?: "";
}

static bool is_part_of_vm(struct archive_entry *entry)
{
    static const char *const endings[] = {".ovf",  ".vbox", ".img", ".raw", ".qcow2",
                                          ".vmdk", ".vdi",  ".vhd", ".vhdx"};
    const char *name = tar_name_clean(archive_entry_pathname(entry));
    const char *ending = strchr(name, '/') ? NULL : strrchr(name, '.');
    bool is_part = !strcmp(name, "Vagrantfile");
    for (size_t i = 0; ending && i < sizeof endings / sizeof *endings; i++)
        is_part |= strcasecmp(ending, endings[i]) == 0;
    return is_part && archive_entry_filetype(entry) == AE_IFREG;
}

/* The oldest format has no magic number, and one boot sector in a few hundred passes its checksum.
 * A real member has some permission. */
static bool is_chance_match(const struct tar *tar)
{
    return archive_format(tar->archive) == ARCHIVE_FORMAT_TAR && !archive_entry_perm(tar->entry);
}

bool container_is_archive(const char *path)
{
    struct error unreadable; /* reading it as a disk then says why */
    struct tar tar = {.quota = SNIFFED_BYTES};
    unsigned count = 0;
    bool is_disk = false, is_open = tar_open(&tar, path, &unreadable);
    for (; is_open && !is_disk && count < SNIFFED_MEMBERS && tar_next(&tar); count++)
        is_disk = is_part_of_vm(tar.entry) || (!count && is_chance_match(&tar));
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
    if (ok && (tar.result == ARCHIVE_RETRY || tar.result < ARCHIVE_WARN))
        ok = tar_fail(&tar, error);
    tar_close(&tar);
    return ok;
}
