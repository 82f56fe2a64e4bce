#include <archive.h>
#include <errno.h>
#include <stdlib.h>

#include "daemon/images/container/container.h"
#include "daemon/store/chain.h"

struct part {
    uv_file file;
    uint64_t offset, end;
    char bytes[256 << 10];
};

static la_ssize_t part_read(struct archive *archive, void *context, const void **bytes)
{
    struct part *part = context;
    uint64_t left = part->end - part->offset;
    size_t size = left < sizeof part->bytes ? (size_t)left : sizeof part->bytes;
    int64_t count = size ? file_read(part->file, part->bytes, size, (int64_t)part->offset) : 0;
    if (count < 0) {
        archive_set_error(archive, EIO, "%s", uv_strerror((int)count));
        return ARCHIVE_FATAL;
    }
    part->offset += (uint64_t)count;
    *bytes = part->bytes;
    return (la_ssize_t)count;
}

static la_int64_t part_skip(struct archive *archive, void *context, la_int64_t wanted)
{
    (void)archive;
    struct part *part = context;
    uint64_t left = part->end - part->offset,
             count = (uint64_t)wanted < left ? (uint64_t)wanted : left;
    part->offset += count;
    return (la_int64_t)count;
}

static int part_close(struct archive *archive, void *context)
{
    (void)archive;
    file_close(((struct part *)context)->file);
    free(context);
    return ARCHIVE_OK;
}

bool decompressor_fail(struct archive *archive, struct error *error)
{
    return error_set(error, ERR_DAMAGED_IMAGE, "it is damaged or cut short: %s",
                     archive_error_string(archive) ?: "it cannot be read");
}

struct archive *decompressor_open(const char *path, uint64_t offset, uint64_t size, bool is_tar,
                                  struct error *error)
{
    uv_stat_t status;
    uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
    if (file < 0)
        return NULL;
    struct part *part = malloc(sizeof *part);
    struct archive *archive = part ? archive_read_new() : NULL;
    if (!archive) {
        file_close(file);
        free(part);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    part->file = file;
    part->offset = offset < status.st_size ? offset : status.st_size;
    part->end = size < status.st_size - part->offset ? part->offset + size : status.st_size;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_empty(archive);
    (is_tar ? archive_read_support_format_tar : archive_read_support_format_raw)(archive);
    struct archive_entry *entry;
    int result = archive_read_open2(archive, part, NULL, part_read, part_skip, part_close);
    if (result == ARCHIVE_OK && !is_tar)
        result = archive_read_next_header(archive, &entry);
    if (result == ARCHIVE_OK || result == ARCHIVE_EOF)
        return archive;
    decompressor_fail(archive, error);
    archive_read_free(archive);
    return NULL;
}

int64_t decompressor_read(struct archive *archive, void *data, size_t size, struct error *error)
{
    if (archive_format(archive) == ARCHIVE_FORMAT_EMPTY)
        return 0;
    la_ssize_t count = archive_read_data(archive, data, size);
    if (count < 0)
        decompressor_fail(archive, error);
    return count < 0 ? -1 : count;
}
