/* The free space of btrfs on one device: all that its extent tree does not list. That includes old
 * copies of its leaves, which hold small files. */
#include <stdlib.h>

#include "devices/block/fs/crc.h"
#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum {
    SUPER_OFFSET = 0x10000,
    SUPER_SIZE = 4096,
    SUPER_ROOT = 0x50,
    SUPER_CHUNK_ROOT = 0x58,
    SUPER_LOG_ROOT = 0x60,
    SUPER_DEVICES = 0x88,
    SUPER_NODE_SIZE = 0x94,
    SUPER_CHUNKS_SIZE = 0xa0,
    SUPER_INCOMPAT = 0xbc,
    SUPER_CHECKSUM_KIND = 0xc4,
    SUPER_ROOT_LEVEL = 0xc6,
    SUPER_CHUNK_ROOT_LEVEL = 0xc7,
    SUPER_DEVICE_SIZE = 0xd1,
    SUPER_CHUNKS = 0x32b,
    SUPER_CHUNKS_MAX = 2048,
};

enum { INCOMPAT_KNOWN = 0x1077f, CHECKSUM_SIZE = 32, UNIT = 4096, RESERVED_SIZE = 1 << 20 };
enum { NODE_AT_ADDRESS = 0x30, NODE_AT_COUNT = 0x60, NODE_AT_LEVEL = 0x64, NODE_HEADER = 0x65 };
enum { NODE_MAX = 64 << 10, LEVEL_MAX = 7, KEY_SIZE = 17, ITEM_SIZE = 25, POINTER_SIZE = 33 };
enum { KEY_ROOT = 132, KEY_EXTENT = 168, KEY_METADATA = 169, KEY_CHUNK = 228, EXTENT_TREE = 2 };
enum { ROOT_AT_ADDRESS = 176, ROOT_AT_LEVEL = 238 };
enum { CHUNK_AT_FLAGS = 24, CHUNK_AT_STRIPES = 44, CHUNK_HEADER = 48, STRIPE_SIZE = 32 };
enum { CHUNK_FLAGS_KNOWN = 0x27, COPIES_MAX = 2, CHUNKS_MAX = 1 << 16 }; /* single, or DUP */

#define DEVICE_SIZE_MAX (UINT64_C(16) << 40)

struct key {
    uint64_t object, type, offset;
};

struct chunk {
    uint64_t address, size, copies[COPIES_MAX];
    unsigned copy_count;
};

struct btrfs {
    const struct volume *volume;
    uint8_t super[SUPER_SIZE];
    uint64_t size, node_size;
    struct chunk *chunks;
    unsigned chunk_count, latest_chunk;
    uint64_t extent_root, extent_total;
    unsigned extent_level;
    uint8_t *used; /* a bit for each UNIT of the device */
    struct key last_key;
};

typedef bool item_visitor(struct btrfs *btrfs, struct key key, const uint8_t *item, size_t size,
                          struct error *error);

static bool malformed(struct error *error)
{
    return block_damaged(error, "its btrfs is malformed");
}

static struct key key_at(const uint8_t *bytes)
{
    return (struct key){load_le64(bytes), bytes[8], load_le64(bytes + 9)};
}

static bool key_follows(struct key key, struct key last)
{
    if (key.object != last.object)
        return key.object > last.object;
    return key.type != last.type ? key.type > last.type : key.offset > last.offset;
}

/* Only the default kind of checksum is checked. */
static bool checksum_holds(const struct btrfs *btrfs, const uint8_t *block, size_t size)
{
    return load_le16(btrfs->super + SUPER_CHECKSUM_KIND) != 0 ||
           ~fs_crc32c(~0U, block + CHECKSUM_SIZE, size - CHECKSUM_SIZE) == load_le32(block);
}

static const struct chunk *chunk_find(struct btrfs *btrfs, uint64_t address, uint64_t size)
{
    for (unsigned i = 0; i < btrfs->chunk_count; i++) {
        unsigned index = (btrfs->latest_chunk + i) % btrfs->chunk_count;
        const struct chunk *chunk = &btrfs->chunks[index];
        uint64_t inside = address - chunk->address;
        if (inside < chunk->size && size <= chunk->size - inside) {
            btrfs->latest_chunk = index;
            return chunk;
        }
    }
    return NULL;
}

static bool leaf_visit(struct btrfs *btrfs, const uint8_t *leaf, item_visitor *visit,
                       struct error *error)
{
    for (size_t i = 0; i < load_le32(leaf + NODE_AT_COUNT); i++) {
        const uint8_t *item = leaf + NODE_HEADER + i * ITEM_SIZE;
        struct key key = key_at(item);
        uint64_t at = (uint64_t)NODE_HEADER + load_le32(item + KEY_SIZE);
        uint64_t size = load_le32(item + KEY_SIZE + 4);
        /* Requiring ascending keys also stops a walk through a malformed tree that refers to one
         * node many times. */
        if (!key_follows(key, btrfs->last_key) || at + size > btrfs->node_size)
            return malformed(error);
        btrfs->last_key = key;
        if (!visit(btrfs, key, leaf + at, size, error))
            return false;
    }
    return true;
}

static bool node_read(struct btrfs *btrfs, uint64_t address, unsigned level, uint8_t *node,
                      struct error *error)
{
    const struct chunk *chunk = chunk_find(btrfs, address, btrfs->node_size);
    if (!chunk || level > LEVEL_MAX)
        return malformed(error);
    if (!volume_read(btrfs->volume, chunk->copies[0] + address - chunk->address, node,
                     btrfs->node_size, error))
        return false;
    uint64_t count = load_le32(node + NODE_AT_COUNT);
    if (load_le64(node + NODE_AT_ADDRESS) != address || node[NODE_AT_LEVEL] != level)
        return malformed(error);
    if (!count || NODE_HEADER + count * (level ? POINTER_SIZE : ITEM_SIZE) > btrfs->node_size)
        return malformed(error);
    return checksum_holds(btrfs, node, btrfs->node_size) || malformed(error);
}

// NOLINTNEXTLINE(misc-no-recursion): the level falls with each call
static bool node_visit(struct btrfs *btrfs, uint64_t address, unsigned level, item_visitor *visit,
                       struct error *error)
{
    uint8_t *node = calloc(1, NODE_MAX);
    if (!node)
        return block_no_memory(error);
    bool ok = node_read(btrfs, address, level, node, error);
    if (ok && level == 0)
        ok = leaf_visit(btrfs, node, visit, error);
    for (size_t i = 0; ok && level && i < load_le32(node + NODE_AT_COUNT); i++)
        ok = node_visit(btrfs, load_le64(node + NODE_HEADER + i * POINTER_SIZE + KEY_SIZE),
                        level - 1, visit, error);
    free(node);
    return ok;
}

static bool tree_visit(struct btrfs *btrfs, uint64_t root, unsigned level, item_visitor *visit,
                       struct error *error)
{
    btrfs->last_key = (struct key){0};
    return node_visit(btrfs, root, level, visit, error);
}

static size_t chunk_item_size(const uint8_t *item)
{
    return CHUNK_HEADER + (size_t)load_le16(item + CHUNK_AT_STRIPES) * STRIPE_SIZE;
}

static bool chunk_note(struct btrfs *btrfs, struct key key, const uint8_t *item, size_t size,
                       struct error *error)
{
    if (key.type != KEY_CHUNK)
        return true;
    if (size < CHUNK_HEADER + STRIPE_SIZE || size < chunk_item_size(item))
        return malformed(error);
    struct chunk chunk = {key.offset, load_le64(item),
                          .copy_count = load_le16(item + CHUNK_AT_STRIPES)};
    if (load_le64(item + CHUNK_AT_FLAGS) & ~(uint64_t)CHUNK_FLAGS_KNOWN || !chunk.copy_count ||
        chunk.copy_count > COPIES_MAX || btrfs->chunk_count == CHUNKS_MAX)
        return block_unsupported(error, "btrfs with RAID");
    for (size_t i = 0; i < chunk.copy_count; i++) {
        chunk.copies[i] = load_le64(item + CHUNK_HEADER + i * STRIPE_SIZE + 8);
        if (chunk.copies[i] > btrfs->size || chunk.size > btrfs->size - chunk.copies[i])
            return malformed(error);
    }
    btrfs->chunks[btrfs->chunk_count++] = chunk;
    return true;
}

/* The superblock lists the chunks that hold the tree of all chunks. */
static bool chunks_read(struct btrfs *btrfs, struct error *error)
{
    const uint8_t *super = btrfs->super;
    size_t size = min_u64(load_le32(super + SUPER_CHUNKS_SIZE), SUPER_CHUNKS_MAX);
    for (size_t at = 0; at + KEY_SIZE + CHUNK_HEADER < size;) {
        const uint8_t *key = super + SUPER_CHUNKS + at, *item = key + KEY_SIZE;
        if (!chunk_note(btrfs, key_at(key), item, size - at - KEY_SIZE, error))
            return false;
        at += KEY_SIZE + chunk_item_size(item);
    }
    return tree_visit(btrfs, load_le64(super + SUPER_CHUNK_ROOT), super[SUPER_CHUNK_ROOT_LEVEL],
                      chunk_note, error);
}

static bool root_note(struct btrfs *btrfs, struct key key, const uint8_t *item, size_t size,
                      struct error *error)
{
    (void)error;
    if (key.object == EXTENT_TREE && key.type == KEY_ROOT && size > ROOT_AT_LEVEL) {
        btrfs->extent_root = load_le64(item + ROOT_AT_ADDRESS);
        btrfs->extent_level = item[ROOT_AT_LEVEL];
    }
    return true;
}

static void range_keep(struct btrfs *btrfs, uint64_t offset, uint64_t size)
{
    for (uint64_t unit = offset / UNIT; unit * UNIT < min_u64(offset + size, btrfs->size); unit++)
        bit_set(btrfs->used, unit);
}

static bool extent_keep(struct btrfs *btrfs, struct key key, const uint8_t *item, size_t size,
                        struct error *error)
{
    (void)item, (void)size;
    if (key.type != KEY_EXTENT && key.type != KEY_METADATA)
        return true;
    uint64_t length = key.type == KEY_EXTENT ? key.offset : btrfs->node_size;
    const struct chunk *chunk = chunk_find(btrfs, key.object, length);
    btrfs->extent_total += length;
    if (!chunk || btrfs->extent_total > btrfs->size)
        return malformed(error);
    for (unsigned i = 0; i < chunk->copy_count; i++)
        range_keep(btrfs, chunk->copies[i] + key.object - chunk->address, length);
    return true;
}

static bool used_find(struct btrfs *btrfs, struct error *error)
{
    const uint8_t *super = btrfs->super;
    range_keep(btrfs, 0, RESERVED_SIZE);
    range_keep(btrfs, UINT64_C(64) << 20, SUPER_SIZE); /* the two copies of the superblock */
    range_keep(btrfs, UINT64_C(256) << 30, SUPER_SIZE);
    if (!chunks_read(btrfs, error))
        return false;
    if (!tree_visit(btrfs, load_le64(super + SUPER_ROOT), super[SUPER_ROOT_LEVEL], root_note,
                    error))
        return false;
    return tree_visit(btrfs, btrfs->extent_root, btrfs->extent_level, extent_keep, error);
}

static bool rest_erase(const struct btrfs *btrfs, struct error *error)
{
    struct eraser eraser = {.volume = btrfs->volume};
    for (uint64_t unit = 0; unit < btrfs->size / UNIT; unit++)
        if (!bit_is_set(btrfs->used, unit) && !eraser_add(&eraser, unit * UNIT, UNIT, error))
            return false;
    return eraser_finish(&eraser, error);
}

bool btrfs_erase_unused(const struct volume *volume, struct error *error)
{
    struct btrfs btrfs = {.volume = volume};
    const uint8_t *super = btrfs.super;
    if (!volume_read(volume, SUPER_OFFSET, btrfs.super, SUPER_SIZE, error))
        return false;
    btrfs.size = load_le64(super + SUPER_DEVICE_SIZE);
    btrfs.node_size = load_le32(super + SUPER_NODE_SIZE);
    if (!checksum_holds(&btrfs, super, SUPER_SIZE) || btrfs.size > volume->size ||
        btrfs.node_size < UNIT || btrfs.node_size > NODE_MAX)
        return malformed(error);
    if (load_le64(super + SUPER_DEVICES) != 1 || btrfs.size > DEVICE_SIZE_MAX ||
        load_le64(super + SUPER_INCOMPAT) & ~(uint64_t)INCOMPAT_KNOWN)
        return block_unsupported(error, "btrfs on several devices, or with a rare feature");
    /* The log refers to blocks that the extent tree does not list yet. */
    if (load_le64(super + SUPER_LOG_ROOT))
        return volume_not_unmounted(error);
    btrfs.chunks = calloc(CHUNKS_MAX, sizeof *btrfs.chunks);
    btrfs.used = calloc(btrfs.size / UNIT / 8 + 1, 1);
    bool ok = btrfs.chunks && btrfs.used;
    if (ok)
        ok = used_find(&btrfs, error) && rest_erase(&btrfs, error);
    else
        block_no_memory(error);
    free(btrfs.chunks);
    free(btrfs.used);
    return ok;
}
