#include "daemon/images/packed.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "daemon/images/meter.h"
#include "daemon/images/tar.h"
#include "daemon/store/disk_file.h"
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "host/disk.h"

enum { MEMBERS_MAX = 16384, DEPTH_MAX = 16, SNIFFED_BYTES = 1 << 20, CHUNK = 64 << 10 };

static int64_t chunk_fill(byte_source *read, void *context, char *chunk, struct error *error)
{
    size_t used = 0;
    for (int64_t count = 1; count && used < CHUNK; used += (size_t)count)
        if ((count = (*read)(context, chunk + used, CHUNK - used, error)) < 0)
            return count;
    return (int64_t)used;
}

static bool chunk_store(uv_file file, const void *bytes, size_t size, uint64_t offset,
                        struct error *error)
{
    if (offset + size > BLOCK_SIZE_MAX)
        return error_set(error, ERR_TOO_LARGE, "it has a file of more than 64 TiB");
    return bytes_are_zero(bytes, size) || descriptor_write(file, bytes, size, offset, "it", error);
}

static uv_file file_create(const char *path, struct error *error)
{
    return file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
}

bool sparse_store(const char *path, byte_source *read, void *context, struct error *error)
{
    char chunk[CHUNK];
    uv_file file = file_create(path, error);
    bool ok = file >= 0;
    uint64_t size = 0;
    for (int64_t count; ok && (count = chunk_fill(read, context, chunk, error));
         size += (uint64_t)count)
        ok = count > 0 && chunk_store(file, chunk, (size_t)count, size, error);
    ok = ok && file_check(host_disk_resize(file, size), "store", "it", error);
    file_close(file);
    return ok;
}

static bool is_archive(const char *path)
{
    struct error unreadable; /* reading it as a disk then says why */
    struct tar tar = {.quota = SNIFFED_BYTES, .takes_zip = true};
    bool has_member =
        tar_open(&tar, path, &unreadable) && tar_next(&tar) && !tar_is_chance_match(&tar);
    tar_close(&tar);
    return has_member;
}

bool file_is_compressed(const char *path)
{
    struct error unreadable;
    struct decompressor *source = decompressor_open(path, 0, UINT64_MAX, &unreadable);
    bool is_compressed = source && decompressor_is_needed(source);
    decompressor_close(source);
    return is_compressed;
}

bool file_is_packed(const char *path)
{
    return file_is_compressed(path) || is_archive(path);
}

bool packed_place(const char *folder, const char *name, struct path *path, struct error *error)
{
    struct path slashed = path_join(".", name);
    unsigned depth = 0;
    for (char *at = slashed.text; (at = strpbrk(at, "/\\")); depth++)
        *at++ = '/';
    if (depth > DEPTH_MAX)
        return error_set(error, ERR_TOO_LARGE, "it has more than %d folders inside each other",
                         DEPTH_MAX);
    const char *clean = tar_name_clean(slashed.text);
    *path = path_absolute(path_join(folder, clean).text); /* which shows Windows' device names */
    if (!*clean || strstr(slashed.text, "/../") || strchr(name, ':') ||
        !path_is_within(path->text, path_absolute(folder).text))
        return error_set(error, ERR_INVALID_FILE, "the name \"%.200s\" leads out of its folder",
                         name);
    return folder_create(path_parent(path->text).text, error);
}

struct extraction {
    struct tar tar;
    struct meter meter;
};

static bool progress_show(struct extraction *job, struct error *error)
{
    return meter_show(&job->meter, decompressor_position(job->tar.source), error);
}

static int64_t contents_read(void *context, void *data, size_t size, struct error *error)
{
    struct extraction *job = context;
    return progress_show(job, error) ? decompressor_read(job->tar.source, data, size, error) : -1;
}

/* The archive tells of the holes in a sparse member, which are thus not read. */
static bool member_store(struct extraction *job, uv_file file, struct error *error)
{
    const void *bytes;
    size_t size;
    la_int64_t offset = 0, end = archive_entry_size(job->tar.entry);
    int result;
    while (!(result = archive_read_data_block(job->tar.archive, &bytes, &size, &offset))) {
        if (!chunk_store(file, bytes, size, (uint64_t)offset, error) || !progress_show(job, error))
            return false;
        end = (la_int64_t)max_u64((uint64_t)end, (uint64_t)offset + size);
    }
    if (result != ARCHIVE_EOF)
        return tar_fail(&job->tar, error);
    return file_check(host_disk_resize(file, (uint64_t)end), "store", "it", error);
}

static bool member_extract(struct extraction *job, const char *folder, struct error *error)
{
    struct archive_entry *entry = job->tar.entry;
    const char *name = archive_entry_pathname_utf8(entry) ?: archive_entry_pathname(entry) ?: "";
    struct path path;
    /* Windows would take a name with a colon for a stream of another file. */
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) ||
        strchr(name, ':'))
        return true;
    /* A zip file's other methods let it ask for any amount of memory. */
    const char *method = strchr(archive_format_name(job->tar.archive), '(');
    if (archive_format(job->tar.archive) == ARCHIVE_FORMAT_ZIP && method &&
        strcmp(method, "(deflation)") != 0 && strcmp(method, "(uncompressed)") != 0)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "it is a zip file with a rare compression %s; unpack it first", method);
    if (archive_entry_is_encrypted(entry))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it is encrypted; unpack it first");
    if (!packed_place(folder, name, &path, error))
        return false;
    uv_file file = file_create(path.text, error);
    bool ok = file >= 0 && member_store(job, file, error);
    file_close(file);
    return ok;
}

static bool members_extract(struct extraction *job, const char *folder, struct error *error)
{
    for (unsigned count = 0; tar_next(&job->tar); count++) {
        if (count == MEMBERS_MAX)
            return error_set(error, ERR_TOO_LARGE, "it has more than %d files", MEMBERS_MAX);
        if (!member_extract(job, folder, error))
            return false;
    }
    if (tar_has_failed(&job->tar))
        return tar_fail(&job->tar, error);
    /* The compression's checksum comes after the archive's end. */
    int64_t count;
    while ((count = contents_read(job, job->tar.bytes, sizeof job->tar.bytes, error)) > 0)
        continue;
    return count == 0;
}

bool packed_extract(const char *path, const char *folder, struct caller *caller,
                    struct error *error)
{
    uv_stat_t status;
    if (!file_stat(path, &status, error) || !folder_create(folder, error))
        return false;
    struct extraction job = {{.quota = UINT64_MAX, .takes_zip = true},
                             meter_start(caller, "Unpacking", status.st_size)};
    bool ok;
    if (is_archive(path)) {
        ok = tar_open(&job.tar, path, error) && members_extract(&job, folder, error);
    } else {
        job.tar.source = decompressor_open(path, 0, UINT64_MAX, error);
        ok = job.tar.source &&
             sparse_store(path_join(folder, PACKED_CONTENTS).text, contents_read, &job, error);
    }
    tar_close(&job.tar);
    return ok;
}

bool packed_find_disk(const char *folder, struct path *disk, struct error *error)
{
    json_t *files = json_array();
    files_collect(folder, ENDINGS(""), files);
    unsigned count = 0;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = item_text(files, i);
        bool is_disk = name_ends_in(path, ENDINGS(DISK_ENDINGS)) && !block_name_is_extent(path);
        if (is_disk || json_array_size(files) == 1) {
            *disk = path_of(path);
            count++;
        }
    }
    json_decref(files);
    if (count > 1)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "it holds %u disks; give a whole VM to `berth import`, or unpack it and "
                         "give one disk to `berth image import`",
                         count);
    return count || error_set(error, ERR_UNSUPPORTED_IMAGE, "it holds no disk file");
}

bool packed_error_trim(struct error *error, const char *folder)
{
    struct path real;
    struct error missing;
    if (!path_resolve(folder, &real, &missing))
        return false;
    const struct path prefixes[] = {path_join(folder, ""), path_join(real.text, "")};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        size_t length = strlen(prefixes[i].text);
        for (char *at = error->message; length && (at = strstr(at, prefixes[i].text));)
            memmove(at, at + length, strlen(at + length) + 1);
    }
    return false;
}
