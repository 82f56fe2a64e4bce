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

bool block_layer_describe(struct block_layer layer, struct block_description *description,
                          struct error *error)
{
    struct block_image *image = block_chain_open(&layer, 1, false, error);
    if (!image)
        return false;
    *description = image->description;
    bool ok = check_map(image, error) || error_prefix(error, "%s", block_format_name(layer.format));
    block_image_close(image);
    return ok;
}

static bool grow(struct block_image *image, uint64_t size, struct error *error)
{
    if (size > BLOCK_SIZE_MAX)
        return block_unsupported(error, "a disk of more than 64 TiB");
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

static bool is_zero(const char *bytes, size_t size)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static bool write_sparse(struct block_image *target, uint64_t offset, char *bytes, size_t size,
                         struct error *error)
{
    for (size_t start = 0, end = 0; start < size; start = end += SPARSE_UNIT) {
        while (end < size && !is_zero(bytes + end, min_u64(size - end, SPARSE_UNIT)))
            end += SPARSE_UNIT;
        if (end > start &&
            !target->driver->write(target, offset + start,
                                   BLOCK_DATA(bytes + start, min_u64(end, size) - start), error))
            return false;
    }
    return true;
}

static uint64_t leading_zeros(const struct block_extent *extent)
{
    if (extent->kind != BLOCK_PLAIN)
        return extent->kind == BLOCK_ZEROS ? extent->size : 0;
    return min_u64(extent->size,
                   host_disk_hole_size(extent->image->file->descriptor, extent->location));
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
        step = ok ? align_down(leading_zeros(&extent), SPARSE_UNIT) : 0;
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

bool block_chain_read(const struct block_layer *layers, unsigned count, uint64_t offset, void *data,
                      size_t size, struct error *error)
{
    struct block_image *image = block_chain_open(layers, count, false, error);
    bool ok = image && block_image_read(image, offset, BLOCK_DATA(data, size), error);
    block_image_close(image);
    return ok;
}
