#include "daemon/images/tar.h"

#include <errno.h>
#include <string.h>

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

bool tar_fail(const struct tar *tar, struct error *error)
{
    return error_set(error, ERR_DAMAGED_IMAGE, "it is damaged or cut short: %s",
                     archive_error_string(tar->archive) ?: "it cannot be read");
}

bool tar_open(struct tar *tar, const char *path, struct error *error)
{
    tar->source = decompressor_open(path, 0, UINT64_MAX, error);
    if (!tar->source)
        return false;
    tar->archive = archive_read_new();
    if (!tar->archive)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    archive_read_support_format_tar(tar->archive);
    if (tar->takes_zip)
        archive_read_support_format_zip_streamable(tar->archive);
    return archive_read_open2(tar->archive, tar, NULL, tar_read, tar_skip, NULL) == ARCHIVE_OK ||
           tar_fail(tar, error);
}

void tar_close(struct tar *tar)
{
    archive_read_free(tar->archive);
    decompressor_close(tar->source);
}

bool tar_next(struct tar *tar)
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

bool tar_has_failed(const struct tar *tar)
{
    return tar->result == ARCHIVE_RETRY || tar->result < ARCHIVE_WARN;
}

/* The oldest format has no magic number, and one boot sector in a few hundred passes its checksum.
 * A real member has some permission. */
bool tar_is_chance_match(const struct tar *tar)
{
    return archive_format(tar->archive) == ARCHIVE_FORMAT_TAR && !archive_entry_perm(tar->entry);
}
