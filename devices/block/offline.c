/* Work on images that no machine is using. */
#include <stdlib.h>

#include "devices/block/image.h"
#include "devices/bytes.h"

enum { COPY_SIZE = 2 << 20, SPARSE_UNIT = 64 << 10 };

/* Walking the map finds a file that is cut short now, and not when a guest reads that far. */
static bool check_map(struct block_image *image, struct error *error)
{
    uint64_t size = image->description.size;
    struct block_extent extent;
    for (uint64_t offset = 0; offset < size; offset += extent.size)
        if (!image->driver->map(image, offset, size - offset, &extent, error))
            return false;
    return true;
}

static bool describe(struct block_layer layer, bool checks, struct block_description *description,
                     struct error *error)
{
    struct block_image *image = block_chain_open(&layer, 1, false, error);
    if (!image)
        return false;
    *description = image->description;
    description->cluster_size = image->cluster_size;
    bool ok = !checks || check_map(image, error) ||
              error_prefix(error, "%s", block_format_name(layer.format));
    block_image_close(image);
    return ok;
}

bool block_layer_describe(struct block_layer layer, struct block_description *description,
                          struct error *error)
{
    return describe(layer, true, description, error);
}

bool block_layer_glance(struct block_layer layer, struct block_description *description,
                        struct error *error)
{
    return describe(layer, false, description, error);
}

static bool grow(struct block_image *image, uint64_t size, struct error *error)
{
    if (size > BLOCK_SIZE_MAX)
        return block_unsupported(error, BLOCK_TOO_LARGE);
    size = align_up(size, BLOCK_SECTOR_SIZE);
    if (size <= image->description.size)
        return true;
    if (!image->driver->grow(image, size, error))
        return false;
    image->description.size = size;
    return true;
}

bool block_layer_grow(struct block_layer layer, uint64_t size, struct error *error)
{
    struct block_image *image = block_chain_open(&layer, 1, true, error);
    bool ok = image && grow(image, size, error) && image->driver->flush(image, error);
    block_image_close(image);
    return ok;
}

static bool write_sparse(struct block_image *target, uint64_t offset, char *bytes, size_t size,
                         struct error *error)
{
    for (size_t start = 0, end = 0; start < size; start = end += SPARSE_UNIT) {
        while (end < size && !bytes_are_zero(bytes + end, min_u64(size - end, SPARSE_UNIT)))
            end += SPARSE_UNIT;
        if (end > start &&
            !target->driver->write(target, offset + start,
                                   BLOCK_DATA(bytes + start, min_u64(end, size) - start), error))
            return false;
    }
    return true;
}

static bool copy(struct block_image *source, struct block_image *target, struct error *error)
{
    uint64_t size = source->description.size;
    char *bytes = malloc(COPY_SIZE);
    if (!bytes)
        return block_no_memory(error);
    bool ok = true;
    for (uint64_t offset = 0, step; ok && offset < size; offset += step) {
        struct block_extent extent;
        ok = block_image_map(source, offset, size - offset, &extent, error);
        step = ok ? align_down(block_leading_zeros(&extent), SPARSE_UNIT) : 0;
        if (ok && step == 0) {
            step = min_u64(size - offset, COPY_SIZE);
            ok = block_image_read(source, offset, BLOCK_DATA(bytes, step), error) &&
                 write_sparse(target, offset, bytes, step, error);
        }
    }
    free(bytes);
    return ok;
}

bool block_chain_convert(const struct block_layer *layers, unsigned count,
                         struct block_layer target, struct error *error)
{
    struct block_image *source = block_chain_open(layers, count, false, error);
    if (!source)
        return false;
    uint64_t size = source->description.size;
    struct block_image *image = NULL;
    if (target.format != BLOCK_QCOW2 ||
        block_overlay_create(target.file, size, NULL, BLOCK_RAW, error))
        image = block_chain_open(&target, 1, true, error);
    bool ok = image && grow(image, size, error) && copy(source, image, error) &&
              image->driver->flush(image, error);
    block_image_close(image);
    block_image_close(source);
    return ok;
}

/* Whether any of these layers says what the bytes at `offset` are. Cuts `*size` to that answer. */
static bool holds(struct block_image *image, uint64_t offset, uint64_t *size, bool *is_held,
                  struct error *error)
{
    *is_held = false;
    for (; image && !*is_held && offset < image->description.size; image = image->below) {
        struct block_extent extent;
        if (!image->driver->map(image, offset, min_u64(*size, image->description.size - offset),
                                &extent, error))
            return false;
        *size = extent.size;
        *is_held = extent.kind != BLOCK_ABSENT;
    }
    return true;
}

static bool write_or_clear(struct block_image *target, uint64_t offset, char *bytes, size_t size,
                           struct error *error)
{
    for (size_t start = 0, end = 0; start < size; start = end) {
        bool zeros = bytes_are_zero(bytes + start, min_u64(size - start, SPARSE_UNIT));
        while (end < size && bytes_are_zero(bytes + end, min_u64(size - end, SPARSE_UNIT)) == zeros)
            end = min_u64(size, end + SPARSE_UNIT);
        if (zeros ? !target->driver->clear(target, offset + start, end - start, true, error)
                  : !target->driver->write(target, offset + start,
                                           BLOCK_DATA(bytes + start, end - start), error))
            return false;
    }
    return true;
}

/* Copies what `source` holds and `mask`, if given, does not. */
static bool merge(struct block_image *source, struct block_image *mask, struct block_image *target,
                  yield_count *waiters, struct error *error)
{
    uint64_t size = source->description.size;
    char *bytes = malloc(COPY_SIZE);
    if (!bytes)
        return block_no_memory(error);
    bool ok = grow(target, size, error), goes_on = true;
    for (uint64_t offset = 0, step, moved = 0; ok && goes_on && offset < size; offset += step) {
        bool is_held = false, is_masked = false;
        step = size - offset;
        ok = holds(source, offset, &step, &is_held, error) &&
             holds(mask, offset, &step, &is_masked, error);
        if (!is_held || is_masked)
            continue;
        for (uint64_t done = 0; ok && goes_on && done < step; done += COPY_SIZE) {
            size_t count = min_u64(step - done, COPY_SIZE);
            moved += count;
            goes_on = yield_check(waiters, moved, error);
            if (goes_on)
                ok = block_image_read(source, offset + done, BLOCK_DATA(bytes, count), error) &&
                     write_or_clear(target, offset + done, bytes, count, error);
        }
    }
    free(bytes);
    /* Work that gives way is flushed too, so that it leaves no clusters that no table names. */
    return ok && target->driver->flush(target, error) && goes_on;
}

struct paste {
    struct block_piece piece;
    struct block_image *source, *target; /* the source is NULL for zeros */
    char *bytes;
};

/* Pastes the extent that follows the `*done` bytes, or the start of it. */
static bool paste_step(const struct paste *paste, uint64_t *done, struct error *error)
{
    const struct block_piece *piece = &paste->piece;
    struct block_image *source = paste->source, *target = paste->target;
    uint64_t from = piece->start + *done, to = piece->offset + *done;
    struct block_extent extent = {.kind = BLOCK_ZEROS, .size = piece->size - *done};
    if (source && !source->driver->map(source, from, extent.size, &extent, error))
        return false;
    extent.image = source;
    uint64_t zeros = block_leading_zeros(&extent);
    if (extent.kind == BLOCK_ABSENT || zeros) {
        *done += zeros ?: extent.size;
        return !zeros || !piece->is_over_data ||
               target->driver->clear(target, to, zeros, true, error);
    }
    size_t size = min_u64(extent.size, COPY_SIZE);
    *done += size;
    return block_image_read(source, from, BLOCK_DATA(paste->bytes, size), error) &&
           (piece->is_over_data ? write_or_clear : write_sparse)(target, to, paste->bytes, size,
                                                                 error);
}

static bool paste_open(struct paste *paste, uv_file target, struct error *error)
{
    const struct block_piece *piece = &paste->piece;
    paste->target = block_chain_open(&(struct block_layer){target, BLOCK_RAW}, 1, true, error);
    if (!paste->target || piece->layer.file < 0)
        return paste->target;
    paste->source = block_chain_open(&piece->layer, 1, false, error);
    return paste->source && (piece->start + piece->size <= paste->source->description.size ||
                             block_damaged(error, "it is cut short"));
}

bool block_piece_paste(struct block_piece piece, uv_file target, struct block_watcher *watcher,
                       struct error *error)
{
    struct paste paste = {.piece = piece, .bytes = malloc(COPY_SIZE)};
    if (!paste.bytes)
        return block_no_memory(error);
    bool ok = paste_open(&paste, target, error);
    for (uint64_t done = 0; ok && done < piece.size;)
        ok = paste_step(&paste, &done, error) && watcher->goes_on(watcher, done, error);
    block_image_close(paste.source);
    block_image_close(paste.target);
    free(paste.bytes);
    return ok;
}

bool block_chain_commit(const struct block_layer *layers, unsigned count, unsigned upper,
                        yield_count *waiters, struct error *error)
{
    struct block_image *source = block_chain_open(layers, upper, false, error);
    struct block_image *target =
        source ? block_chain_open(layers + upper, count - upper, true, error) : NULL;
    bool ok = target && merge(source, NULL, target, waiters, error);
    block_image_close(target);
    block_image_close(source);
    return ok;
}

bool block_chain_absorb(const struct block_layer *layers, unsigned count, yield_count *waiters,
                        struct error *error)
{
    /* Written as it will lie, or zeros that the second layer hides things with would be skipped. */
    struct block_layer after[BLOCK_LAYERS_MAX] = {layers[0]};
    memcpy(after + 1, layers + 2, (count - 2) * sizeof *layers);
    struct block_image *source = block_chain_open(layers + 1, 1, false, error);
    struct block_image *mask = source ? block_chain_open(layers, 1, false, error) : NULL;
    struct block_image *target = mask ? block_chain_open(after, count - 1, true, error) : NULL;
    bool ok = target && merge(source, mask, target, waiters, error);
    block_image_close(target);
    block_image_close(mask);
    block_image_close(source);
    return ok;
}

bool block_chain_read(const struct block_layer *layers, unsigned count, uint64_t offset, void *data,
                      size_t size, struct error *error)
{
    struct block_image *image = block_chain_open(layers, count, false, error);
    bool ok = image && block_image_read(image, offset, BLOCK_DATA(data, size), error);
    block_image_close(image);
    return ok;
}
