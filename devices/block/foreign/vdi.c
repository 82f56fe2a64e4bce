/* VirtualBox's VDI, dynamic, fixed or differencing. */
#include <stdlib.h>

#include "devices/block/foreign/flat.h"

enum {
    AT_SIGNATURE = 0x40,
    AT_VERSION = 0x44,
    AT_TYPE = 0x4c,
    AT_TABLE_OFFSET = 0x154,
    AT_DATA_OFFSET = 0x158,
    AT_SIZE = 0x170,
    AT_BLOCK_SIZE = 0x178,
    AT_BLOCK_PREFIX = 0x17c,
    AT_BLOCK_COUNT = 0x180,
    AT_ID = 0x188,
    AT_PARENT_ID = 0x1a8,
    HEADER_SIZE = 0x1b8,
};

enum { TYPE_DYNAMIC = 1, TYPE_FIXED = 2, TYPE_DIFFERENCING = 4 };
#define ZERO_MARK 0xfffffffe /* the next number marks an absent block */

static bool read_table(struct block_image *image, const uint8_t *header, struct error *error)
{
    uint32_t type = load_le32(header + AT_TYPE);
    if (load_le32(header + AT_SIGNATURE) != 0xbeda107f)
        return block_damaged(error, "it lacks the VDI signature");
    if (load_le32(header + AT_VERSION) >> 16 != 1)
        return block_unsupported(error, "a VDI version other than 1");
    if (type < TYPE_DYNAMIC || type > TYPE_DIFFERENCING)
        return block_unsupported(error, "an unknown type of VDI");
    image->description.id = block_id_of_guid(header + AT_ID);
    if (type > TYPE_FIXED &&
        !block_set_parent(image, block_id_of_guid(header + AT_PARENT_ID), error))
        return false;
    struct block_flat *flat = block_flat_create(image, load_le64(header + AT_SIZE),
                                                load_le32(header + AT_BLOCK_SIZE), error);
    if (!flat)
        return false;
    if (load_le32(header + AT_BLOCK_COUNT) < flat->count)
        return block_damaged(error, "the block table is too small for the disk");
    uint64_t prefix = load_le32(header + AT_BLOCK_PREFIX);
    if (prefix > image->cluster_size)
        return block_damaged(error, "each block's prefix is larger than the block");
    uint64_t first = load_le32(header + AT_DATA_OFFSET) + prefix;
    uint32_t *table = block_image_load(image, load_le32(header + AT_TABLE_OFFSET), flat->count * 4,
                                       "the block table", error);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < flat->count; i++)
        if (table[i] == ZERO_MARK)
            flat->locations[i] = BLOCK_FLAT_ZEROS;
        else if (table[i] < ZERO_MARK)
            ok = block_flat_set(image, i, first + table[i] * (image->cluster_size + prefix), error);
    free(table);
    return ok;
}

static bool vdi_open(struct block_image *image, struct error *error)
{
    uint8_t *header = block_image_load(image, 0, HEADER_SIZE, "the header", error);
    bool ok = header && read_table(image, header, error);
    free(header);
    return ok;
}

const struct block_driver block_vdi = {
    .open = vdi_open, .close = block_flat_close, .map = block_flat_map};
