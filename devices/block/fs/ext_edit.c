/* Removing, emptying and adding files. */
#include <assert.h>

#include "devices/block/fs/ext_format.h"

enum { ATTRIBUTES_AT_REFERENCES = 4, ATTRIBUTES_AT_CHECKSUM = 16, EXTRA_SIZE = 32 };
enum { EDITED_BLOCKS_MAX = 4096 }; /* the files to edit, such as keys and seeds, are small */

/* Blocks and inodes are numbered from `first`, and lie in groups of `per_group`. */
struct pool {
    enum ext_bitmap bitmap;
    uint64_t first, per_group, end;
    unsigned group_free, super_free, uninitialised;
};

static struct pool pool_of(const struct ext *ext, enum ext_bitmap which)
{
    if (which == BITMAP_BLOCKS)
        return (struct pool){which,
                             ext->first_block,
                             ext->group_blocks,
                             ext->block_count,
                             GROUP_FREE_BLOCKS,
                             SUPER_FREE_BLOCKS,
                             GROUP_BLOCKS_UNINITIALISED};
    return (struct pool){which,
                         1,
                         ext->group_inodes,
                         (uint64_t)ext->group_count * ext->group_inodes + 1,
                         GROUP_FREE_INODES,
                         SUPER_FREE_INODES,
                         GROUP_INODES_UNINITIALISED};
}

/* Marks a block or an inode as used or free, and corrects the counts. */
static bool mark(struct ext *ext, enum ext_bitmap which, uint64_t number, bool is_used,
                 struct error *error)
{
    struct pool pool = pool_of(ext, which);
    assert(pool.per_group > 0);
    uint64_t index = (number - pool.first) % pool.per_group;
    struct ext_group group;
    uint8_t bitmap[EXT_BLOCK_MAX];
    if (!ext_group_read(ext, (uint32_t)((number - pool.first) / pool.per_group), &group, error))
        return false;
    if (!ext_bitmap_read(ext, &group, which, bitmap, error))
        return false;
    if (bit_is_set(bitmap, index) == is_used)
        return true;
    bitmap[index / 8] ^= (uint8_t)(1 << index % 8);
    int change = is_used ? -1 : 1;
    uint8_t *in_group = group.bytes + pool.group_free, *in_super = ext->super + pool.super_free;
    store_le16(in_group, (uint16_t)(load_le16(in_group) + change));
    store_le32(in_super, load_le32(in_super) + (uint32_t)change);
    uint8_t *unused = group.bytes + GROUP_UNUSED_INODES;
    if (which == BITMAP_INODES && is_used)
        store_le16(unused, (uint16_t)min_u64(load_le16(unused), pool.per_group - index - 1));
    if (!ext_bitmap_write(ext, &group, which, bitmap, error))
        return false;
    if (!ext_group_write(ext, &group, error))
        return false;
    return ext_super_write(ext, error);
}

static bool run_free(void *ext, struct ext_run run, struct error *error)
{
    for (uint64_t i = 0; i < run.count; i++)
        if (!mark(ext, BITMAP_BLOCKS, run.block + i, false, error))
            return false;
    return true;
}

/* Leaves the inode as an empty file, but does not write it. */
static bool contents_free(struct ext *ext, struct ext_inode *inode, struct error *error)
{
    if (!ext_runs_visit(ext, inode, EDITED_BLOCKS_MAX, run_free, ext, error))
        return false;
    uint8_t *bytes = inode->bytes;
    size_t rest, rest_size = ext_inline_rest(ext, inode, &rest);
    memset(bytes + rest, 0, rest_size);
    memset(bytes + INODE_MAP, 0, INODE_MAP_SIZE);
    store_le32(bytes + INODE_FLAGS, load_le32(bytes + INODE_FLAGS) & ~(uint32_t)FLAG_EXTENTS);
    store_le32(bytes + INODE_SIZE, 0);
    bool has_attributes = load_le32(bytes + INODE_ATTRIBUTE_BLOCK);
    store_le32(bytes + INODE_SECTORS, has_attributes ? (uint32_t)ext->block_size / 512 : 0);
    return true;
}

/* Files with equal extended attributes share one block of them. */
static bool attributes_release(struct ext *ext, uint64_t block, struct error *error)
{
    uint8_t data[EXT_BLOCK_MAX];
    if (!ext_block_read(ext, block, data, error))
        return false;
    uint32_t references = load_le32(data + ATTRIBUTES_AT_REFERENCES);
    if (references <= 1)
        return mark(ext, BITMAP_BLOCKS, block, false, error);
    store_le32(data + ATTRIBUTES_AT_REFERENCES, references - 1);
    if (ext_has_checksums(ext)) {
        uint32_t seed = fs_crc32c(ext->checksum_seed, &block, sizeof block);
        store_le32(data + ATTRIBUTES_AT_CHECKSUM, 0);
        store_le32(data + ATTRIBUTES_AT_CHECKSUM, fs_crc32c(seed, data, ext->block_size));
    }
    return ext_block_write(ext, block, data, error);
}

static bool is_editable(const struct ext *ext, const struct ext_inode *inode)
{
    return ext_inode_type(inode) == EXT_REGULAR &&
           ext_inode_size(inode) <= EDITED_BLOCKS_MAX * ext->block_size;
}

bool ext_truncate(struct ext *ext, const char *path, struct error *error)
{
    struct ext_inode inode;
    if (!ext_find(ext, path, &inode, error))
        return false;
    if (!is_editable(ext, &inode) || !ext_inode_size(&inode))
        return true;
    return contents_free(ext, &inode, error) && ext_inode_write(ext, &inode, error);
}

bool ext_remove(struct ext *ext, const char *path, struct error *error)
{
    struct ext_inode inode;
    if (!ext_find(ext, path, &inode, error))
        return false;
    if (!is_editable(ext, &inode))
        return true;
    if (!ext_entry_remove(ext, path, error))
        return false;
    uint16_t links = load_le16(inode.bytes + INODE_LINKS);
    if (links > 1) {
        store_le16(inode.bytes + INODE_LINKS, links - 1);
        return ext_inode_write(ext, &inode, error);
    }
    if (!contents_free(ext, &inode, error))
        return false;
    uint32_t attributes = load_le32(inode.bytes + INODE_ATTRIBUTE_BLOCK);
    if (attributes && !attributes_release(ext, attributes, error))
        return false;
    memset(inode.bytes, 0, sizeof inode.bytes);
    return ext_inode_write(ext, &inode, error) &&
           mark(ext, BITMAP_INODES, inode.number, false, error);
}

/* Searches only initialised groups, to avoid having to initialise one. */
static bool find_free(const struct ext *ext, enum ext_bitmap which, uint64_t *number,
                      struct error *error)
{
    struct pool pool = pool_of(ext, which);
    uint8_t bitmap[EXT_BLOCK_MAX];
    for (uint32_t i = 0; i < ext->group_count; i++) {
        struct ext_group group;
        if (!ext_group_read(ext, i, &group, error))
            return false;
        if (!ext_bitmap_read(ext, &group, which, bitmap, error))
            return false;
        if (ext_group_is(ext, &group, pool.uninitialised))
            continue;
        for (uint64_t index = 0; index < pool.per_group; index++) {
            *number = pool.first + i * pool.per_group + index;
            if (*number < pool.end && !bit_is_set(bitmap, index))
                return true;
        }
    }
    return block_unsupported(error, "a file system that is full");
}

static bool contents_store(struct ext *ext, struct ext_inode *inode, const char *contents,
                           struct error *error)
{
    size_t size = strlen(contents);
    store_le32(inode->bytes + INODE_SIZE, (uint32_t)size);
    if (ext_inode_type(inode) == EXT_SYMLINK) {
        memcpy(inode->bytes + INODE_MAP, contents, min_u64(size, INODE_MAP_SIZE));
        return true;
    }
    uint64_t block = 0;
    uint8_t data[EXT_BLOCK_MAX] = {0};
    memcpy(data, contents, min_u64(size, sizeof data));
    if (!find_free(ext, BITMAP_BLOCKS, &block, error))
        return false;
    store_le32(inode->bytes + INODE_MAP, (uint32_t)block);
    store_le32(inode->bytes + INODE_SECTORS, (uint32_t)ext->block_size / 512);
    return ext_block_write(ext, block, data, error) && mark(ext, BITMAP_BLOCKS, block, true, error);
}

bool ext_create(struct ext *ext, const char *path, unsigned mode, const char *contents,
                struct error *error)
{
    struct ext_inode inode;
    bool has_room = false;
    uint64_t number = 0;
    if (!ext_find(ext, path, &inode, error))
        return false;
    if (inode.number)
        return true;
    if (!ext_is_consistent(ext))
        return block_unsupported(error, "a file system without a journal that was not unmounted");
    if (!ext_entry_add(ext, path, NULL, &has_room, error))
        return false;
    if (!has_room)
        return block_unsupported(error, "a folder that is missing or full");
    if (!find_free(ext, BITMAP_INODES, &number, error))
        return false;
    inode = (struct ext_inode){.number = (uint32_t)number};
    store_le16(inode.bytes + INODE_MODE, (uint16_t)mode);
    store_le16(inode.bytes + INODE_LINKS, 1);
    for (size_t i = 0; i < 3; i++)
        store_le32(inode.bytes + INODE_TIMES + 4 * i, load_le32(ext->super + SUPER_WRITE_TIME));
    if (ext->inode_size > INODE_BASE_SIZE)
        store_le16(inode.bytes + INODE_EXTRA_SIZE, EXTRA_SIZE);
    if (!contents_store(ext, &inode, contents, error))
        return false;
    if (!mark(ext, BITMAP_INODES, number, true, error))
        return false;
    return ext_inode_write(ext, &inode, error) &&
           ext_entry_add(ext, path, &inode, &has_room, error);
}
