/* Inodes, and the two ways in which they map a file's blocks. */
#include <stdlib.h>

#include "devices/block/fs/ext_format.h"

enum { NODE_MAGIC = 0xf30a, NODE_AT_COUNT = 2, NODE_AT_DEPTH = 6, NODE_ITEM_SIZE = 12 };
enum { DEPTH_MAX = 5, EXTENT_LENGTH_MAX = 32768, DIRECT_BLOCKS = 12 };
enum { ATTRIBUTE_AT_INDEX = 1, ATTRIBUTE_AT_VALUE = 2, ATTRIBUTE_AT_SIZE = 8 };
enum { ATTRIBUTE_AT_NAME = 16, ATTRIBUTE_INDEX_SYSTEM = 7 };

unsigned ext_inode_type(const struct ext_inode *inode)
{
    return inode->number ? load_le16(inode->bytes + INODE_MODE) & EXT_TYPE_MASK : 0;
}

uint64_t ext_inode_size(const struct ext_inode *inode)
{
    return (uint64_t)load_le32(inode->bytes + INODE_SIZE_HIGH) << 32 |
           load_le32(inode->bytes + INODE_SIZE);
}

bool ext_inode_has(const struct ext_inode *inode, uint32_t flag)
{
    return load_le32(inode->bytes + INODE_FLAGS) & flag;
}

uint32_t ext_inode_seed(const struct ext *ext, const struct ext_inode *inode)
{
    return ext_crc32c_number(ext_crc32c_number(ext->checksum_seed, inode->number),
                             load_le32(inode->bytes + INODE_GENERATION));
}

static bool inode_locate(const struct ext *ext, uint32_t number, uint64_t *offset,
                         struct error *error)
{
    struct ext_group group;
    if (!ext_group_read(ext, (number - 1) / ext->group_inodes, &group, error))
        return false;
    *offset = load_le32(group.bytes + GROUP_INODE_TABLE) * ext->block_size +
              (uint64_t)((number - 1) % ext->group_inodes) * ext->inode_size;
    return true;
}

bool ext_inode_read(const struct ext *ext, uint32_t number, struct ext_inode *inode,
                    struct error *error)
{
    uint64_t offset = 0;
    *inode = (struct ext_inode){.number = number};
    return inode_locate(ext, number, &offset, error) &&
           volume_read(ext->volume, offset, inode->bytes, ext->inode_size, error);
}

/* A free inode is all zeros, and needs no checksum. */
bool ext_inode_write(const struct ext *ext, struct ext_inode *inode, struct error *error)
{
    if (ext_has_checksums(ext) && ext_inode_type(inode)) {
        bool has_high = load_le16(inode->bytes + INODE_EXTRA_SIZE) >= 4;
        store_le16(inode->bytes + INODE_CHECKSUM, 0);
        if (has_high)
            store_le16(inode->bytes + INODE_CHECKSUM_HIGH, 0);
        uint32_t checksum = fs_crc32c(ext_inode_seed(ext, inode), inode->bytes, ext->inode_size);
        store_le16(inode->bytes + INODE_CHECKSUM, (uint16_t)checksum);
        if (has_high)
            store_le16(inode->bytes + INODE_CHECKSUM_HIGH, (uint16_t)(checksum >> 16));
    }
    uint64_t offset = 0;
    return inode_locate(ext, inode->number, &offset, error) &&
           volume_write(ext->volume, offset, inode->bytes, ext->inode_size, error);
}

size_t ext_inline_rest(const struct ext *ext, const struct ext_inode *inode, size_t *offset)
{
    size_t first = (size_t)INODE_BASE_SIZE + load_le16(inode->bytes + INODE_EXTRA_SIZE) + 4;
    *offset = 0;
    for (size_t at = first; at + ATTRIBUTE_AT_NAME + 4 <= ext->inode_size;) {
        const uint8_t *attribute = inode->bytes + at;
        if (!load_le32(attribute))
            break;
        size_t value = first + load_le16(attribute + ATTRIBUTE_AT_VALUE);
        size_t size = load_le32(attribute + ATTRIBUTE_AT_SIZE);
        if (attribute[0] == 4 && attribute[ATTRIBUTE_AT_INDEX] == ATTRIBUTE_INDEX_SYSTEM &&
            memcmp(attribute + ATTRIBUTE_AT_NAME, "data", 4) == 0 &&
            value + size <= ext->inode_size) {
            *offset = value;
            return size;
        }
        at += align_up((uint64_t)ATTRIBUTE_AT_NAME + attribute[0], 4);
    }
    return 0;
}

struct walk {
    const struct ext *ext;
    uint32_t inode;
    uint64_t position, limit;
    ext_run_visitor *visit;
    void *context;
};

static bool run_visit(struct walk *walk, struct ext_run run, struct error *error)
{
    return ext_blocks_check(walk->ext, run.block, run.count, error) &&
           walk->visit(walk->context, run, error);
}

static bool map_read(struct walk *walk, uint64_t block, uint8_t *data, struct error *error)
{
    return run_visit(walk, (struct ext_run){RUN_MAP, walk->position, block, 1}, error) &&
           ext_block_read(walk->ext, block, data, error);
}

static bool extent_visit(struct walk *walk, const uint8_t *extent, struct error *error)
{
    struct ext_run run = {RUN_DATA, load_le32(extent),
                          (uint64_t)load_le16(extent + 6) << 32 | load_le32(extent + 8),
                          load_le16(extent + 4)};
    if (run.count > EXTENT_LENGTH_MAX) {
        run.kind = RUN_UNWRITTEN;
        run.count -= EXTENT_LENGTH_MAX;
    }
    /* Requiring ascending positions also stops a walk through a malformed tree that refers to one
     * node many times. */
    if (!run.count || run.position < walk->position)
        return block_damaged(error, "the extents of inode %u are out of order", walk->inode);
    walk->position = run.position + run.count;
    if (run.position >= walk->limit)
        return true;
    run.count = min_u64(run.count, walk->limit - run.position);
    return run_visit(walk, run, error);
}

// NOLINTNEXTLINE(misc-no-recursion): the depth falls with each call
static bool node_visit(struct walk *walk, const uint8_t *node, size_t size, unsigned depth,
                       struct error *error)
{
    size_t count = load_le16(node + NODE_AT_COUNT);
    bool is_root = size == INODE_MAP_SIZE;
    if (load_le16(node) != NODE_MAGIC || load_le16(node + NODE_AT_DEPTH) != depth ||
        depth > DEPTH_MAX || (count + 1) * NODE_ITEM_SIZE > size || (!count && !is_root))
        return block_damaged(error, "the extent tree of inode %u is malformed", walk->inode);
    uint8_t child[EXT_BLOCK_MAX];
    for (size_t i = 1; i <= count && walk->position < walk->limit; i++) {
        const uint8_t *item = node + i * NODE_ITEM_SIZE;
        if (depth == 0) {
            if (!extent_visit(walk, item, error))
                return false;
            continue;
        }
        if (!map_read(walk, (uint64_t)load_le16(item + 8) << 32 | load_le32(item + 4), child,
                      error))
            return false;
        if (!node_visit(walk, child, walk->ext->block_size, depth - 1, error))
            return false;
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth falls with each call
static bool pointer_visit(struct walk *walk, uint32_t block, unsigned depth, struct error *error)
{
    uint64_t pointers = walk->ext->block_size / 4;
    if (walk->position >= walk->limit)
        return true;
    if (!block) {
        walk->position += UINT64_C(1) << depth * (unsigned)__builtin_ctzll(pointers);
        return true;
    }
    if (depth == 0)
        return run_visit(walk, (struct ext_run){RUN_DATA, walk->position++, block, 1}, error);
    uint8_t table[EXT_BLOCK_MAX];
    if (!map_read(walk, block, table, error))
        return false;
    for (size_t i = 0; i < pointers; i++)
        if (!pointer_visit(walk, load_le32(table + 4 * i), depth - 1, error))
            return false;
    return true;
}

static bool has_blocks(const struct ext_inode *inode)
{
    unsigned type = ext_inode_type(inode);
    return !ext_inode_has(inode, FLAG_INLINE) &&
           (type == EXT_REGULAR || type == EXT_FOLDER ||
            (type == EXT_SYMLINK && ext_inode_size(inode) >= INODE_MAP_SIZE));
}

bool ext_runs_visit(const struct ext *ext, const struct ext_inode *inode, uint64_t limit,
                    ext_run_visitor *visit, void *context, struct error *error)
{
    struct walk walk = {ext, inode->number, 0, limit, visit, context};
    const uint8_t *map = inode->bytes + INODE_MAP;
    if (!has_blocks(inode))
        return true;
    if (ext_inode_has(inode, FLAG_EXTENTS))
        return node_visit(&walk, map, INODE_MAP_SIZE, load_le16(map + NODE_AT_DEPTH), error);
    for (size_t i = 0; i < INODE_MAP_SIZE / 4; i++) {
        unsigned depth = i < DIRECT_BLOCKS ? 0 : (unsigned)i - DIRECT_BLOCKS + 1;
        if (!pointer_visit(&walk, load_le32(map + 4 * i), depth, error))
            return false;
    }
    return true;
}

struct load {
    const struct ext *ext;
    uint8_t *bytes;
};

static bool run_load(void *context, struct ext_run run, struct error *error)
{
    struct load *load = context;
    uint64_t size = load->ext->block_size;
    return run.kind != RUN_DATA ||
           volume_read(load->ext->volume, run.block * size, load->bytes + run.position * size,
                       run.count * size, error);
}

void *ext_load(const struct ext *ext, const struct ext_inode *inode, uint64_t limit,
               struct error *error)
{
    if (ext_inode_size(inode) > limit) {
        block_unsupported(error, "a file so large");
        return NULL;
    }
    uint64_t blocks = ext_inode_size(inode) / ext->block_size + 1;
    struct load load = {ext, calloc(blocks, ext->block_size)};
    if (!load.bytes) {
        block_no_memory(error);
        return NULL;
    }
    if (ext_inode_has(inode, FLAG_INLINE)) {
        size_t rest, size = ext_inline_rest(ext, inode, &rest);
        memcpy(load.bytes, inode->bytes + INODE_MAP, INODE_MAP_SIZE);
        memcpy(load.bytes + INODE_MAP_SIZE, inode->bytes + rest, size);
    }
    if (ext_runs_visit(ext, inode, blocks, run_load, &load, error))
        return load.bytes;
    free(load.bytes);
    return NULL;
}
