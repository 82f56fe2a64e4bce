#include "devices/block/foreign/flat.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { CLUSTERS_MAX = 1 << 26, CLUSTER_SIZE_MAX = 1 << 28, BITMAP_STEP = 512, UUID_LENGTH = 36 };

struct block_flat *block_flat_create(struct block_image *image, uint64_t size,
                                     uint64_t cluster_size, struct error *error)
{
    if (cluster_size < BLOCK_SECTOR_SIZE || cluster_size > CLUSTER_SIZE_MAX ||
        cluster_size & (cluster_size - 1)) {
        block_damaged(error, "the block size is not a power of two from 512 bytes to 256 MiB");
        return NULL;
    }
    if (size > BLOCK_SIZE_MAX || size / cluster_size > CLUSTERS_MAX) {
        block_unsupported(error, BLOCK_TOO_LARGE " or 2^26 blocks");
        return NULL;
    }
    size_t count = align_up(size, cluster_size) / cluster_size;
    struct block_flat *flat = calloc(1, sizeof *flat + count * sizeof flat->locations[0]);
    if (!flat) {
        block_no_memory(error);
        return NULL;
    }
    flat->count = count;
    image->details = flat;
    image->cluster_size = cluster_size;
    image->description.size = size;
    return flat;
}

bool block_flat_set(struct block_image *image, size_t index, uint64_t location, struct error *error)
{
    struct block_flat *flat = image->details;
    uint64_t size =
        min_u64(image->cluster_size, image->description.size - index * image->cluster_size);
    flat->locations[index] = location;
    if (location <= BLOCK_FLAT_ZEROS)
        return block_damaged(error, "a data block lies over the header");
    return block_image_holds(image, location, flat->packed ? 1 : size, "a data block", error);
}

bool block_flat_set_bitmap(struct block_image *image, size_t index, uint64_t location,
                           struct error *error)
{
    struct block_flat *flat = image->details;
    if (!flat->bitmaps && !(flat->bitmaps = calloc(flat->count, sizeof *flat->bitmaps)))
        return block_no_memory(error);
    flat->bitmaps[index] = location;
    return block_image_holds(image, location, image->cluster_size / BLOCK_SECTOR_SIZE / 8,
                             "a sector bitmap", error);
}

static bool has_sector(const struct block_flat *flat, const uint8_t *bitmap, size_t sector)
{
    return bitmap[sector / 8] >> (flat->is_high_bit_first ? 7 - sector % 8 : sector % 8) & 1;
}

/* Cuts an extent of one cluster down to the sectors that are as present as the first. */
static bool bitmap_apply(struct block_image *image, uint64_t offset, struct block_extent *extent,
                         struct error *error)
{
    const struct block_flat *flat = image->details;
    uint64_t sector = offset % image->cluster_size / BLOCK_SECTOR_SIZE;
    uint64_t location = flat->bitmaps[offset / image->cluster_size] + sector / 8;
    uint8_t bitmap[BITMAP_STEP];
    if (!error) {
        extent->kind = BLOCK_UNKNOWN;
        return true;
    }
    if (!block_file_read(image->file, location, BLOCK_DATA(bitmap, sizeof bitmap), error))
        return false;
    size_t bit = sector % 8;
    bool is_present = has_sector(flat, bitmap, bit);
    uint64_t run = BLOCK_SECTOR_SIZE - offset % BLOCK_SECTOR_SIZE;
    while (run < extent->size && ++bit < 8 * sizeof bitmap &&
           has_sector(flat, bitmap, bit) == is_present)
        run += BLOCK_SECTOR_SIZE;
    extent->size = min_u64(extent->size, run);
    extent->kind = is_present ? BLOCK_PLAIN : BLOCK_ABSENT;
    return true;
}

static bool has_bitmap(const struct block_flat *flat, size_t index)
{
    return flat->bitmaps && flat->bitmaps[index];
}

bool block_flat_map(struct block_image *image, uint64_t offset, uint64_t size,
                    struct block_extent *extent, struct error *error)
{
    const struct block_flat *flat = image->details;
    if (!flat) /* a fixed image has no table */
        return block_raw.map(image, offset, size, extent, error);
    size_t index = offset / image->cluster_size;
    uint64_t first = flat->locations[index], inside = offset % image->cluster_size;
    *extent = (struct block_extent){.kind = first == BLOCK_FLAT_ZEROS ? BLOCK_ZEROS : BLOCK_ABSENT,
                                    .size = min_u64(size, image->cluster_size - inside)};
    if (first > BLOCK_FLAT_ZEROS) {
        extent->kind = flat->packed ? BLOCK_PACKED : BLOCK_PLAIN;
        extent->location = first + (flat->packed ? 0 : inside);
    }
    if (has_bitmap(flat, index))
        return bitmap_apply(image, offset, extent, error);
    while (extent->kind != BLOCK_PACKED && extent->size < size && !has_bitmap(flat, ++index) &&
           flat->locations[index] == (extent->location ? extent->location + extent->size : first))
        extent->size += image->cluster_size;
    extent->size = min_u64(extent->size, size);
    return true;
}

void block_flat_close(struct block_image *image)
{
    struct block_flat *flat = image->details;
    if (flat)
        free(flat->bitmaps);
    free(flat);
}

struct block_id block_id_of_guid(const uint8_t *guid)
{
    struct block_id id = {""};
    if (!bytes_are_zero(guid, 16))
        snprintf(id.text, sizeof id.text, "%08x-%04x-%04x-%04x-%04x%08x", load_le32(guid),
                 load_le16(guid + 4), load_le16(guid + 6), load_be16(guid + 8),
                 load_be16(guid + 10), load_be32(guid + 12));
    return id;
}

struct block_id block_id_of_text(const char *text)
{
    struct block_id id = {""};
    text += *text == '{';
    if (strspn(text, "0123456789abcdefABCDEF-") != UUID_LENGTH || strspn(text, "0-") == UUID_LENGTH)
        return id;
    for (unsigned i = 0; i < UUID_LENGTH; i++)
        id.text[i] = (char)tolower(text[i]);
    return id;
}

bool block_set_parent(struct block_image *image, struct block_id parent, struct error *error)
{
    image->description.parent_id = parent;
    return *parent.text || block_damaged(error, "it is a differencing image without a parent");
}
