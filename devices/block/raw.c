/* The file is the disk. */
#include "devices/block/image.h"

static bool raw_open(struct block_image *image, struct error *error)
{
    (void)error;
    image->description.size = image->file->size;
    return true;
}

static bool raw_map(struct block_image *image, uint64_t offset, uint64_t size,
                    struct block_extent *extent, struct error *error)
{
    (void)image;
    (void)error;
    *extent = (struct block_extent){.kind = BLOCK_PLAIN, .size = size, .location = offset};
    return true;
}

static bool raw_write(struct block_image *image, uint64_t offset, struct block_data data,
                      struct error *error)
{
    return block_file_write(image->file, offset, data, error);
}

static bool raw_clear(struct block_image *image, uint64_t offset, uint64_t size, bool must_be_zero,
                      struct error *error)
{
    return block_file_clear(image->file, offset, size, must_be_zero, error);
}

static bool raw_flush(struct block_image *image, struct error *error)
{
    return block_file_sync(image->file, error);
}

static bool raw_grow(struct block_image *image, uint64_t size, struct error *error)
{
    return block_file_extend(image->file, size, error);
}

const struct block_driver block_raw = {.open = raw_open,
                                       .map = raw_map,
                                       .write = raw_write,
                                       .clear = raw_clear,
                                       .flush = raw_flush,
                                       .grow = raw_grow};
