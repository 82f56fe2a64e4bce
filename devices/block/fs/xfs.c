/* The free space of XFS. Its numbers are big-endian, except its checksums. */
#include "devices/block/fs/crc.h"
#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum {
    SUPER_BLOCK_SIZE = 0x04,
    SUPER_BLOCKS = 0x08,
    SUPER_LOG_START = 0x30,
    SUPER_GROUP_BLOCKS = 0x54,
    SUPER_GROUPS = 0x58,
    SUPER_LOG_BLOCKS = 0x60,
    SUPER_VERSION = 0x64,
    SUPER_SECTOR_SIZE = 0x66,
    SUPER_GROUP_BITS = 0x7c,
    SUPER_INCOMPAT = 0xd8,
};

enum { INCOMPAT_KNOWN = 0xef, BLOCK_MAX = 4096, SECTOR = BLOCK_SECTOR_SIZE };
enum { FREE_AT_GROUP = 8, FREE_AT_ROOT = 16, FREE_AT_LEVELS = 28, LEVELS_MAX = 9 };
enum { NODE_AT_LEVEL = 4, NODE_AT_COUNT = 6, NODE_AT_NEXT = 12, NODE_AT_CHECKSUM = 52 };
enum { NODE_HEADER_SIZE = 56, RECORD_SIZE = 8, POINTER_SIZE = 4 };
enum { LOG_AT_POSITION = 16, LOG_AT_OPERATIONS = 40, LOG_AT_BUFFER_SIZE = 320 };
enum { LOG_BYTES_PER_HEADER = 32 << 10, OPERATION_AT_FLAGS = 9, OPERATION_UNMOUNT = 0x20 };

#define LOG_MAGIC 0xfeedbabe
#define LOG_SIZE_MAX (UINT64_C(2) << 30)

struct xfs {
    const struct volume *volume;
    uint8_t super[SECTOR];
    uint64_t block_size, blocks, group_blocks;
};

static bool malformed(struct error *error)
{
    return block_damaged(error, "its XFS is malformed");
}

/* The lists of free space are up to date only if the log's newest record is that of an unmount. */
static bool log_check(const struct xfs *xfs, struct error *error)
{
    uint64_t start = load_be64(xfs->super + SUPER_LOG_START);
    unsigned bits = xfs->super[SUPER_GROUP_BITS] & 63;
    uint64_t block = (start >> bits) * xfs->group_blocks + (start & ((UINT64_C(1) << bits) - 1));
    uint64_t offset = block * xfs->block_size;
    uint64_t size = load_be32(xfs->super + SUPER_LOG_BLOCKS) * xfs->block_size;
    if (!size || size > LOG_SIZE_MAX)
        return malformed(error);
    uint8_t data[BLOCK_MAX];
    uint64_t newest = 0, operations = 0, first_operation = 0;
    for (uint64_t at = 0; at < size; at += SECTOR) {
        const uint8_t *header = data + at % xfs->block_size;
        if (header == data && !volume_read(xfs->volume, offset + at, data, xfs->block_size, error))
            return false;
        if (load_be32(header) != LOG_MAGIC || load_be64(header + LOG_AT_POSITION) <= newest)
            continue;
        newest = load_be64(header + LOG_AT_POSITION);
        operations = load_be32(header + LOG_AT_OPERATIONS);
        uint64_t buffer = align_up(load_be32(header + LOG_AT_BUFFER_SIZE), LOG_BYTES_PER_HEADER);
        first_operation = (at + max_u64(buffer / LOG_BYTES_PER_HEADER, 1) * SECTOR) % size;
    }
    if (!volume_read(xfs->volume, offset + first_operation, data, SECTOR, error))
        return false;
    return (operations == 1 && data[OPERATION_AT_FLAGS] & OPERATION_UNMOUNT) ||
           volume_not_unmounted(error);
}

static bool node_read(const struct xfs *xfs, uint64_t group_offset, uint32_t block, unsigned level,
                      uint8_t *node, struct error *error)
{
    if (!volume_read(xfs->volume, group_offset + block * xfs->block_size, node, xfs->block_size,
                     error))
        return false;
    uint32_t expected = load_le32(node + NODE_AT_CHECKSUM);
    store_le32(node + NODE_AT_CHECKSUM, 0);
    size_t used = NODE_HEADER_SIZE + (size_t)load_be16(node + NODE_AT_COUNT) * RECORD_SIZE;
    return (memcmp(node, "AB3B", 4) == 0 && load_be16(node + NODE_AT_LEVEL) == level &&
            used <= xfs->block_size && ~fs_crc32c(~0U, node, xfs->block_size) == expected) ||
           malformed(error);
}

/* The leaves of the tree of free space are linked, and list its ranges in order. */
static bool leaves_erase(const struct xfs *xfs, uint64_t group_offset, uint32_t block,
                         struct error *error)
{
    uint8_t node[BLOCK_MAX];
    for (uint64_t end = 1; block != UINT32_MAX; block = load_be32(node + NODE_AT_NEXT)) {
        if (!node_read(xfs, group_offset, block, 0, node, error))
            return false;
        size_t count = load_be16(node + NODE_AT_COUNT);
        if (!count)
            return true;
        for (size_t i = 0; i < count; i++) {
            const uint8_t *record = node + NODE_HEADER_SIZE + i * RECORD_SIZE;
            uint64_t first = load_be32(record), length = load_be32(record + 4);
            if (first < end || !length || first + length > xfs->group_blocks)
                return malformed(error);
            end = first + length;
            if (!volume_erase(xfs->volume, group_offset + first * xfs->block_size,
                              length * xfs->block_size, error))
                return false;
        }
    }
    return true;
}

static bool group_erase(const struct xfs *xfs, uint32_t group, struct error *error)
{
    uint64_t offset = group * xfs->group_blocks * xfs->block_size;
    uint8_t header[SECTOR], node[BLOCK_MAX];
    if (!volume_read(xfs->volume, offset + load_be16(xfs->super + SUPER_SECTOR_SIZE), header,
                     sizeof header, error))
        return false;
    uint32_t block = load_be32(header + FREE_AT_ROOT), levels = load_be32(header + FREE_AT_LEVELS);
    if (memcmp(header, "XAGF", 4) != 0 || load_be32(header + FREE_AT_GROUP) != group || !levels ||
        levels > LEVELS_MAX)
        return malformed(error);
    size_t capacity = (xfs->block_size - NODE_HEADER_SIZE) / (RECORD_SIZE + POINTER_SIZE);
    while (--levels) {
        if (!node_read(xfs, offset, block, levels, node, error))
            return false;
        block = load_be32(node + NODE_HEADER_SIZE + capacity * RECORD_SIZE);
    }
    return leaves_erase(xfs, offset, block, error);
}

bool xfs_erase_unused(const struct volume *volume, struct error *error)
{
    struct xfs xfs = {.volume = volume};
    if (!volume_read(volume, 0, xfs.super, sizeof xfs.super, error))
        return false;
    xfs.block_size = load_be32(xfs.super + SUPER_BLOCK_SIZE);
    xfs.blocks = load_be64(xfs.super + SUPER_BLOCKS);
    xfs.group_blocks = load_be32(xfs.super + SUPER_GROUP_BLOCKS);
    if ((load_be16(xfs.super + SUPER_VERSION) & 15) != 5 || xfs.block_size > BLOCK_MAX ||
        load_be32(xfs.super + SUPER_INCOMPAT) & ~(uint32_t)INCOMPAT_KNOWN ||
        !load_be64(xfs.super + SUPER_LOG_START))
        return block_unsupported(error, "XFS before version 5, or with a rare feature");
    if (xfs.block_size < SECTOR || xfs.block_size & (xfs.block_size - 1) || !xfs.group_blocks ||
        xfs.blocks > volume->size / xfs.block_size)
        return malformed(error);
    if (!log_check(&xfs, error))
        return false;
    for (uint32_t group = 0; group < load_be32(xfs.super + SUPER_GROUPS); group++)
        if (!group_erase(&xfs, group, error))
            return false;
    return true;
}
