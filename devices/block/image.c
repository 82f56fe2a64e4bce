#include "devices/block/image.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#include "devices/bytes.h"

bool block_damaged(struct error *error, const char *format, ...)
{
    if (!error)
        return false;
    char fault[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    return error_set(error, ERR_DAMAGED_IMAGE, "the image is damaged: %s", fault);
}

bool block_unsupported(struct error *error, const char *feature)
{
    return error && error_set(error, ERR_UNSUPPORTED_IMAGE, "Berth cannot use %s", feature);
}

bool block_no_memory(struct error *error)
{
    return error && error_set(error, ERR_OUT_OF_MEMORY, "no memory for the image's tables");
}

bool block_image_holds(const struct block_image *image, uint64_t offset, uint64_t size,
                       const char *what, struct error *error)
{
    uint64_t end = image->file->size;
    return (offset <= end && size <= end - offset) ||
           block_damaged(error, "%s lies past the end of the file, which may be cut short", what);
}

void *block_image_load(struct block_image *image, uint64_t offset, size_t size, const char *what,
                       struct error *error)
{
    if (!block_image_holds(image, offset, size, what, error))
        return NULL;
    void *bytes = calloc(1, size + 1); /* text ends in a zero */
    if (bytes ? block_file_read(image->file, offset, BLOCK_DATA(bytes, size), error)
              : block_no_memory(error))
        return bytes;
    free(bytes);
    return NULL;
}

size_t block_inflate(const void *packed, size_t packed_size, void *cluster, size_t cluster_size,
                     int window_bits)
{
    z_stream stream = {.next_in = packed,
                       .avail_in = (uInt)packed_size,
                       .next_out = cluster,
                       .avail_out = (uInt)cluster_size};
    if (inflateInit2(&stream, window_bits) != Z_OK)
        return 0;
    int status = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    bool whole = status == Z_STREAM_END || (status == Z_BUF_ERROR && stream.avail_out == 0);
    return whole ? cluster_size - stream.avail_out : 0;
}

void block_image_close(struct block_image *image)
{
    while (image) {
        struct block_image *below = image->below;
        if (image->driver->close)
            image->driver->close(image);
        for (unsigned i = 0; i < BLOCK_UNPACKED_SLOTS; i++) {
            uv_mutex_destroy(&image->unpacked[i].lock);
            free(image->unpacked[i].cluster);
        }
        block_file_close(image->file);
        free(image->file);
        free(image);
        image = below;
    }
}

static bool open_driver(struct block_image *image, struct error *error)
{
    if (image->writable && !image->driver->write)
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "this format can only be read; use it as an image, or read-only");
    if (!image->driver->open(image, error))
        return false;
    if (image->description.size > BLOCK_SIZE_MAX)
        return block_unsupported(error, BLOCK_TOO_LARGE);
    image->description.size = align_up(image->description.size, BLOCK_SECTOR_SIZE);
    return true;
}

struct block_image *block_image_open(struct block_file *file, enum block_format format,
                                     bool writable, struct block_image *below, struct error *error)
{
    struct block_image *image = calloc(1, sizeof *image);
    if (!image) {
        block_file_close(file);
        free(file);
        block_image_close(below);
        block_no_memory(error);
        return NULL;
    }
    image->driver = block_format_driver(format);
    image->file = file;
    image->below = below;
    image->writable = writable;
    for (unsigned i = 0; i < BLOCK_UNPACKED_SLOTS; i++)
        uv_mutex_init(&image->unpacked[i].lock);
    if (open_driver(image, error))
        return image;
    error_prefix(error, "%s", block_format_name(format));
    block_image_close(image);
    return NULL;
}

struct block_image *block_chain_open(const struct block_layer *layers, unsigned count,
                                     bool writable, struct error *error)
{
    if (count == 0 || count > BLOCK_LAYERS_MAX) {
        error_set(error, ERR_UNSUPPORTED_IMAGE, "a disk has from 1 to %d layers", BLOCK_LAYERS_MAX);
        return NULL;
    }
    struct block_image *image = NULL;
    while (count--) {
        struct block_file *file = malloc(sizeof *file);
        if (!(file ? block_file_open(file, layers[count].file, error) : block_no_memory(error))) {
            free(file);
            block_image_close(image);
            return NULL;
        }
        image = block_image_open(file, layers[count].format, writable && count == 0, image, error);
        if (!image)
            break;
    }
    return image;
}

bool block_image_map(struct block_image *image, uint64_t offset, uint64_t size,
                     struct block_extent *extent, struct error *error)
{
    for (; image && offset < image->description.size; image = image->below) {
        size = min_u64(size, image->description.size - offset);
        if (!image->driver->map(image, offset, size, extent, error))
            return false;
        extent->image = image;
        if (extent->kind != BLOCK_ABSENT)
            return true;
        size = extent->size;
    }
    *extent = (struct block_extent){.kind = BLOCK_ZEROS, .size = size};
    return true;
}

uint64_t block_leading_zeros(const struct block_extent *extent)
{
    if (extent->kind != BLOCK_PLAIN)
        return extent->kind == BLOCK_ZEROS ? extent->size : 0;
    return min_u64(extent->size,
                   host_disk_hole_size(extent->image->file->descriptor, extent->location));
}

/* Guests read a cluster in several pieces, so the last few stay unpacked. */
static bool read_packed(const struct block_extent *extent, uint64_t offset, struct block_data data,
                        struct error *error)
{
    struct block_image *image = extent->image;
    struct block_unpacked *slot =
        &image->unpacked[offset / image->cluster_size % BLOCK_UNPACKED_SLOTS];
    uv_mutex_lock(&slot->lock);
    if (!slot->cluster)
        slot->cluster = malloc(image->cluster_size);
    bool ok = slot->cluster
                  ? slot->location == extent->location ||
                        image->driver->unpack(image, extent->location, slot->cluster, error)
                  : block_no_memory(error);
    slot->location = ok ? extent->location : 0;
    if (ok)
        block_data_scatter(data, (char *)slot->cluster + offset % image->cluster_size);
    uv_mutex_unlock(&slot->lock);
    return ok;
}

bool block_image_read(struct block_image *image, uint64_t offset, struct block_data data,
                      struct error *error)
{
    while (data.size) {
        struct block_extent extent;
        if (!block_image_map(image, offset, data.size, &extent, error))
            return false;
        struct block_data piece = block_data_take(&data, extent.size);
        if (extent.kind == BLOCK_ZEROS)
            block_data_scatter(piece, NULL);
        else if (extent.kind == BLOCK_PLAIN
                     ? !block_file_read(extent.image->file, extent.location, piece, error)
                     : !read_packed(&extent, offset, piece, error))
            return false;
        offset += extent.size;
    }
    return true;
}
