/* The oldest layer is copied first, and each later one over it. So only one extent is open at a
 * time, and a chain may be longer than a VM's. */
#include "daemon/images/flatten.h"

#include <stdlib.h>

#include "daemon/images/meter.h"
#include "daemon/store/chain.h"
#include "devices/block/foreign/vmdk_descriptor.h"
#include "devices/bytes.h"
#include "host/disk.h"

struct flatten {
    const struct flatten_source *source;
    uv_file target;
    struct meter meter;
    unsigned count;
    struct disk_file files[BLOCK_LAYERS_MAX]; /* newest first */
    json_t *sparse_extents;                   /* the set of those that were copied */
    uint64_t sizes[BLOCK_LAYERS_MAX];         /* of the part that no later layer has cut off */
};

static bool file_add(struct flatten *job, const char *path, const char *format, struct error *error)
{
    if (job->count == BLOCK_LAYERS_MAX)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "%s: a disk may have at most %d layers, and no loop of parents",
                         job->source->path, BLOCK_LAYERS_MAX);
    unsigned index = job->count++;
    struct disk_file *file = &job->files[index];
    if (!disk_file_open(file, path, format, error))
        return false;
    job->sizes[index] = min_u64(file->description.size, index ? job->sizes[index - 1] : UINT64_MAX);
    job->meter.total += job->sizes[index];
    return job->source->is_own || input_lock(file->layer.file, path, false, error);
}

static bool files_open(struct flatten *job, struct error *error)
{
    bool ok = file_add(job, job->source->path, job->source->format, error);
    for (struct disk_file *child = job->files; ok && block_has_parent(&child->description);
         child++) {
        const struct block_description *description = &child->description;
        const char *format = *description->backing_format ? description->backing_format : NULL;
        struct path parent;
        ok = disk_parent_find(job->source->folders, child->path.text, child->layer.format,
                              description, &parent, error);
        ok = ok && file_add(job, parent.text, format, error) &&
             disk_parent_check(description, parent.text, &child[1].description, error);
    }
    return ok;
}

static bool piece_paste(struct flatten *job, struct block_piece piece, const char *path,
                        struct error *error)
{
    bool ok = block_piece_paste(piece, job->target, &job->meter.watcher, error);
    job->meter.before += piece.size;
    return ok || error_prefix(error, "%s", path);
}

static bool extent_paste(struct flatten *job, const struct disk_file *file, const char *name,
                         struct block_piece piece, struct error *error)
{
    struct path path;
    uv_stat_t status;
    if (!*name)
        return piece_paste(job, piece, file->path.text, error);
    if (!disk_folders_find(job->source->folders, file->path.text, name, &path, error))
        return false;
    /* Each use loads all its tables, so one that is named over and over would take quadratic time.
     */
    if (json_object_get(job->sparse_extents, path.text))
        return error_set(error, ERR_DAMAGED_IMAGE, "%s names the extent %s twice", file->path.text,
                         path.text);
    if (piece.layer.format == BLOCK_VMDK_EXTENT)
        json_object_set_new_nocheck(job->sparse_extents, path.text, json_true());
    piece.layer.file = input_open(path.text, UV_FS_O_RDONLY, &status, error);
    bool ok = piece.layer.file >= 0 && input_lock(piece.layer.file, path.text, false, error) &&
              piece_paste(job, piece, path.text, error);
    file_close(piece.layer.file);
    return ok;
}

static bool file_paste(struct flatten *job, unsigned index, struct error *error)
{
    const struct disk_file *file = &job->files[index];
    uint64_t size = job->sizes[index];
    struct block_piece piece = {file->layer, .size = size, .is_over_data = index + 1 < job->count};
    if (!file->descriptor)
        return piece_paste(job, piece, file->path.text, error);
    struct vmdk_extent extent;
    for (const char *text = file->descriptor; vmdk_descriptor_next(&text, &extent);) {
        piece.layer = (struct block_layer){-1, extent.format};
        piece.start = extent.start;
        piece.size = min_u64(extent.size, size - piece.offset);
        if (piece.size && !extent_paste(job, file, extent.name, piece, error))
            return false;
        piece.offset += piece.size;
    }
    return true;
}

static bool files_paste(struct flatten *job, const char *target, struct error *error)
{
    job->target = file_open(target, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    bool ok = job->target >= 0 &&
              file_check(host_disk_resize(job->target, job->sizes[0]), "write", "the disk", error);
    for (unsigned i = job->count; ok && i-- > 0;)
        ok = file_paste(job, i, error);
    ok = ok && file_check(file_sync(job->target), "write", "the disk", error);
    file_close(job->target);
    return ok;
}

static bool raw_move(const char *path, const char *target, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDWR, error);
    bool ok = file >= 0 && file_check(file_sync(file), "write", "the disk", error);
    file_close(file);
    return ok && file_rename(path, target, error);
}

bool disk_flatten(const struct flatten_source *source, const char *target, struct caller *caller,
                  struct error *error)
{
    struct flatten *job = calloc(1, sizeof *job);
    if (!job)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    job->source = source;
    job->sparse_extents = json_object();
    job->meter = meter_start(caller, "Copying the disk", 0);
    bool ok = files_open(job, error);
    bool moves = source->is_movable && job->files[0].layer.format == BLOCK_RAW;
    if (ok && !moves)
        ok = files_paste(job, target, error);
    for (unsigned i = 0; i < job->count; i++)
        disk_file_close(&job->files[i]);
    json_decref(job->sparse_extents);
    free(job);
    return ok && (!moves || raw_move(source->path, target, error));
}
