#include "daemon/store/layers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "daemon/store/verified.h"
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "host/disk.h"

enum { UNIT = 64 << 10 };

struct layer_name layer_name_new(const char *kind)
{
    uint64_t number = uv_hrtime();
    uv_random(NULL, NULL, &number, sizeof number, 0, NULL);
    struct layer_name name;
    snprintf(name.text, sizeof name.text, "layer-%016" PRIx64 ".%s", number, kind);
    return name;
}

struct layer_name layer_name_numbered(const char *stem, unsigned index)
{
    struct layer_name name;
    snprintf(name.text, sizeof name.text, "%s.%u", stem, index);
    if (index == 0)
        name.text[strlen(stem)] = '\0';
    return name;
}

bool layer_name_is_valid(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-");
    if (!strcmp(name, LAYER_FIRST_OVERLAY) || !strcmp(name, LAYER_VARIABLES))
        return true;
    return (!strncmp(name, "layer-", 6) || !strncmp(name, "saved.", 6)) && !name[length] &&
           length < sizeof(struct layer_name) && name[length - 1] != '.';
}

uv_file layer_create(const char *folder, const char *name, struct error *error)
{
    return file_open(path_join(folder, name).text, UV_FS_O_RDWR | UV_FS_O_CREAT | UV_FS_O_EXCL,
                     error);
}

uv_file layer_open(const char *folder, const char *name, struct error *error)
{
    return file_open(path_join(folder, name).text, UV_FS_O_RDONLY, error);
}

json_t *layer_copy(const char *from_folder, const char *name, const char *to_folder,
                   const char *kind, struct error *error)
{
    enum { COPY_LIMIT = 16 << 20 };
    struct layer_name copy = layer_name_new(kind);
    size_t size;
    char *bytes = file_load(path_join(from_folder, name).text, COPY_LIMIT, &size, error);
    if (!bytes)
        return NULL;
    uv_file file = layer_create(to_folder, copy.text, error);
    bool ok = file >= 0 && descriptor_write(file, bytes, size, 0, copy.text, error);
    ok = ok && descriptor_sync(file, copy.text, error);
    file_close(file);
    free(bytes);
    return ok ? json_string(copy.text) : NULL;
}

bool layer_is_private(const char *folder, const char *name)
{
    struct error missing;
    uv_stat_t status;
    return file_stat(path_join(folder, name).text, &status, &missing) && status.st_nlink == 1;
}

uint64_t layer_space(const char *folder, const char *name)
{
    struct error missing;
    uv_stat_t status;
    return file_stat(path_join(folder, name).text, &status, &missing) ? status.st_blocks * 512 : 0;
}

void layers_add(json_t *set, const char *name)
{
    if (name && *name)
        json_object_set_new(set, name, json_true());
}

void layers_add_all(json_t *set, json_t *names, size_t first)
{
    for (size_t i = first; i < json_array_size(names); i++)
        layers_add(set, item_text(names, i));
}

bool layer_link(const char *from_folder, const char *to_folder, const char *name,
                struct error *error)
{
    return verified_link(path_join(from_folder, name).text, path_join(to_folder, name).text, error);
}

bool layers_link(const char *from_folder, const char *to_folder, json_t *set, struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (set, name, value) {
        if (!layer_link(from_folder, to_folder, name, error))
            return false;
    }
    return true;
}

struct deletion {
    json_t *kept;
    bool has_failed;
};

static bool delete_if_unreferenced(void *context, const char *folder, const char *name,
                                   struct error *error)
{
    struct deletion *deletion = context;
    if (!layer_name_is_valid(name) || json_object_get(deletion->kept, name))
        return true;
    if (!verified_remove(path_join(folder, name).text, error))
        deletion->has_failed = true;
    return true;
}

bool layers_delete_unreferenced(const char *folder, json_t *kept, struct error *error)
{
    struct deletion deletion = {kept, false};
    return folder_visit(folder, delete_if_unreferenced, &deletion, error) && !deletion.has_failed;
}

static size_t unit_size(size_t at, size_t size)
{
    return size - at < UNIT ? size - at : UNIT;
}

/* Visits each run of units that are not all zero, in a piece that was read from `offset`. */
static bool runs_visit(const char *bytes, size_t size, uint64_t offset, layer_visitor *visit,
                       void *context, struct error *error)
{
    for (size_t at = 0; at < size; at += UNIT) {
        size_t start = at;
        while (at < size && !bytes_are_zero(bytes + at, unit_size(at, size)))
            at += unit_size(at, size);
        if (at > start && !visit(context, offset + start, bytes + start, at - start, error))
            return false;
    }
    return true;
}

/* Stops early once it has read `*limit` bytes, which counts down. */
static bool walk(uv_file file, const char *what, uint64_t *limit, yield_count *waiters,
                 layer_visitor *visit, void *context, struct error *error)
{
    int64_t end = host_disk_size(file);
    char *bytes = malloc(LAYER_PIECE_MAX);
    uint64_t first_limit = *limit;
    bool ok = file_check(bytes ? end : UV_ENOMEM, "read", what, error);
    for (uint64_t offset = 0; ok && bytes && offset < (uint64_t)end; offset += LAYER_PIECE_MAX) {
        uint64_t hole = host_disk_hole_size(file, offset);
        if (hole >= (uint64_t)end - offset || *limit < LAYER_PIECE_MAX)
            break;
        *limit -= LAYER_PIECE_MAX;
        offset += hole - hole % LAYER_PIECE_MAX;
        size_t size = (uint64_t)end - offset < LAYER_PIECE_MAX ? end - offset : LAYER_PIECE_MAX;
        ok = yield_check(waiters, first_limit - *limit, error);
        ok = ok && descriptor_read(file, bytes, size, offset, what, error);
        ok = ok && runs_visit(bytes, size, offset, visit, context, error);
    }
    free(bytes);
    return ok && visit(context, (uint64_t)end, "", 0, error);
}

bool layer_walk(uv_file file, const char *what, layer_visitor *visit, void *context,
                struct error *error)
{
    return walk(file, what, &(uint64_t){UINT64_MAX}, NULL, visit, context, error);
}

static bool piece_hash(void *sum, uint64_t offset, const void *data, size_t size,
                       struct error *error)
{
    (void)error;
    uint64_t words[] = {*(uint64_t *)sum, offset, XXH3_64bits(data, size)};
    *(uint64_t *)sum = XXH3_64bits(words, sizeof words);
    return true;
}

static json_t *file_hash(uv_file file, const char *what, uint64_t *limit, yield_count *waiters,
                         struct error *error)
{
    uint64_t sum = 0;
    if (!walk(file, what, limit, waiters, piece_hash, &sum, error))
        return NULL;
    char text[17];
    snprintf(text, sizeof text, "%016" PRIx64, sum);
    return json_string(text);
}

json_t *layer_sample(uv_file file, const char *what, uint64_t *limit, struct error *error)
{
    return file_hash(file, what, limit, NULL, error);
}

/* The file counts as verified afterwards, unless it differs from an `expected` checksum. */
static json_t *checksum_read(const char *folder, const char *name, json_t *expected,
                             yield_count *waiters, struct error *error)
{
    struct path path = path_join(folder, name);
    uv_file file = layer_open(folder, name, error);
    if (file < 0)
        return NULL;
    verified_begin(path.text);
    json_t *found = file_hash(file, name, &(uint64_t){UINT64_MAX}, waiters, error);
    /* A read that yielded to a fork has learnt nothing. Leave the file's entry alone, or the fork
     * would have to read the file again. */
    bool gave_way = !found && error->code == ERR_TIMED_OUT;
    if (!gave_way)
        verified_end(path.text, found && (!expected || json_equal(found, expected)));
    file_close(file);
    return found;
}

json_t *layer_checksum(const char *folder, const char *name, yield_count *waiters,
                       struct error *error)
{
    return checksum_read(folder, name, NULL, waiters, error);
}

bool layer_check(const char *folder, const char *name, json_t *checksum, yield_count *waiters,
                 struct error *error)
{
    uv_stat_t status;
    if (!checksum)
        return file_stat(path_join(folder, name).text, &status, error);
    json_t *found = checksum_read(folder, name, checksum, waiters, error);
    if (!found)
        return false;
    bool matches = json_equal(found, checksum);
    json_decref(found);
    return matches ||
           error_set(error, ERR_DAMAGED_IMAGE, "%s is damaged: its checksum does not match", name);
}
