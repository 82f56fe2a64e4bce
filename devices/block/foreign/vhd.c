/* Virtual PC's VHD, dynamic, fixed or differencing. */
#include <stdlib.h>

#include "devices/block/foreign/flat.h"

enum { FOOTER_SIZE = 512, AT_HEADER_OFFSET = 16, AT_SIZE = 48, AT_TYPE = 60, AT_CHECKSUM = 64 };
enum { HEADER_SIZE = 1024, AT_TABLE_OFFSET = 16, AT_BLOCK_COUNT = 28, AT_BLOCK_SIZE = 32 };
enum { AT_ID = 68, AT_PARENT_ID = 40 }; /* in the footer, and in the header */
enum { TYPE_FIXED = 2, TYPE_DYNAMIC = 3, TYPE_DIFFERENCING = 4 };

static bool footer_is_valid(const uint8_t *footer)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < FOOTER_SIZE; i++)
        sum += i / 4 == AT_CHECKSUM / 4 ? 0 : footer[i];
    return memcmp(footer, "conectix", 8) == 0 && load_be32(footer + AT_CHECKSUM) == ~sum;
}

static bool read_table(struct block_image *image, const uint8_t *header, uint64_t size,
                       struct error *error)
{
    if (memcmp(header, "cxsparse", 8) != 0)
        return block_damaged(error, "the dynamic disk header lacks its signature");
    struct block_flat *flat =
        block_flat_create(image, size, load_be32(header + AT_BLOCK_SIZE), error);
    if (!flat)
        return false;
    if (load_be32(header + AT_BLOCK_COUNT) < flat->count)
        return block_damaged(error, "the block table is too small for the disk");
    /* Each block starts with a bit per sector. Without a parent, unmarked sectors hold zeros. */
    uint64_t bitmap_size = align_up((image->cluster_size / 512 + 7) / 8, 512);
    uint32_t *table = block_image_load(image, load_be64(header + AT_TABLE_OFFSET), flat->count * 4,
                                       "the block table", error);
    bool ok = table != NULL;
    flat->is_high_bit_first = true;
    for (size_t i = 0; ok && i < flat->count; i++) {
        uint64_t start = load_be32(&table[i]) * UINT64_C(512);
        if (table[i] == UINT32_MAX)
            continue;
        ok = block_flat_set(image, i, start + bitmap_size, error);
        if (ok && block_has_parent(&image->description))
            ok = block_flat_set_bitmap(image, i, start, error);
    }
    free(table);
    return ok;
}

static bool vhd_open(struct block_image *image, struct error *error)
{
    uint8_t footer[FOOTER_SIZE];
    struct block_data data = BLOCK_DATA(footer, sizeof footer);
    if (!block_image_holds(image, 0, FOOTER_SIZE, "the footer", error) ||
        !block_file_read(image->file, image->file->size - FOOTER_SIZE, data, error))
        return false;
    /* A dynamic image starts with a copy. */
    if (!footer_is_valid(footer) && !block_file_read(image->file, 0, data, error))
        return false;
    if (!footer_is_valid(footer))
        return block_damaged(error, "the footer is missing or fails its checksum");
    uint64_t size = load_be64(footer + AT_SIZE);
    uint32_t type = load_be32(footer + AT_TYPE);
    image->description.id = block_id_of_guid(footer + AT_ID);
    if (type == TYPE_FIXED) {
        image->description.size = size;
        return block_image_holds(image, FOOTER_SIZE, size, "the disk's end", error);
    }
    if (type != TYPE_DYNAMIC && type != TYPE_DIFFERENCING)
        return block_unsupported(error, "an unknown type of VHD");
    uint8_t *header = block_image_load(image, load_be64(footer + AT_HEADER_OFFSET), HEADER_SIZE,
                                       "the dynamic disk header", error);
    bool ok = header;
    if (ok && type == TYPE_DIFFERENCING)
        ok = block_set_parent(image, block_id_of_guid(header + AT_PARENT_ID), error);
    ok = ok && read_table(image, header, size, error);
    free(header);
    return ok;
}

const struct block_driver block_vhd = {
    .open = vhd_open, .close = block_flat_close, .map = block_flat_map};
