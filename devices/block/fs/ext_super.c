/* The superblock, the group descriptors and the bitmaps. */
#include "devices/block/fs/ext_format.h"

/* File types, recovery, meta groups, extents, 64 bits, multiple-mount protection, flexible groups,
 * attribute inodes, the checksum seed, large folders, inline data, encryption and case folding. */
#define INCOMPAT_KNOWN 0x3e7d6U
/* Sparse superblocks, large and huge files, both kinds of checksum, many links, large inodes,
 * quotas, projects, verity and the orphan file. Clusters (bigalloc) are not among them. */
#define RO_COMPAT_KNOWN 0x1a57bU

enum { GROUP_SIZE_OLD = 32 };

uint32_t ext_crc32c_number(uint32_t value, uint32_t number)
{
    return fs_crc32c(value, &number, sizeof number);
}

bool ext_has_checksums(const struct ext *ext)
{
    return ext->ro_compat & RO_COMPAT_CHECKSUM;
}

bool ext_is_consistent(const struct ext *ext)
{
    return load_le16(ext->super + SUPER_STATE) & STATE_CLEAN;
}

static bool features_check(const struct ext *ext, struct error *error)
{
    if (ext->incompat & ~INCOMPAT_KNOWN || ext->ro_compat & ~RO_COMPAT_KNOWN)
        return block_unsupported(error, "ext4 with bigalloc or another rare feature");
    if (load_le32(ext->super + SUPER_LOG_BLOCK_SIZE) > 2 || ext->inode_size > EXT_INODE_MAX ||
        ext->descriptor_size > GROUP_SIZE_MAX)
        return block_unsupported(error, "ext4 with blocks, inodes or descriptors so large");
    if (ext->incompat & INCOMPAT_64BIT && load_le32(ext->super + SUPER_BLOCKS_HIGH))
        return block_unsupported(error, "ext4 of 16 TiB or more");
    if (ext->compat & COMPAT_JOURNAL && !load_le32(ext->super + SUPER_JOURNAL_INODE))
        return block_unsupported(error, "ext4 with its journal on another device");
    return true;
}

static bool geometry_is_valid(const struct ext *ext)
{
    return ext->first_block == (ext->block_size == 1024) && ext->block_count > ext->first_block &&
           ext->block_count * ext->block_size <= ext->volume->size && ext->group_blocks >= 8 &&
           ext->group_blocks <= 8 * ext->block_size && ext->group_inodes >= 8 &&
           ext->group_inodes <= 8 * ext->block_size && ext->inode_size >= INODE_BASE_SIZE &&
           !(ext->inode_size & (ext->inode_size - 1)) &&
           (ext->descriptor_size == GROUP_SIZE_OLD || ext->descriptor_size == GROUP_SIZE_MAX);
}

bool ext_open(struct ext *ext, const struct volume *volume, struct error *error)
{
    *ext = (struct ext){.volume = volume};
    const uint8_t *super = ext->super;
    if (!volume_read(volume, SUPER_OFFSET, ext->super, EXT_SUPER_SIZE, error))
        return false;
    ext->compat = load_le32(super + SUPER_COMPAT);
    ext->incompat = load_le32(super + SUPER_INCOMPAT);
    ext->ro_compat = load_le32(super + SUPER_RO_COMPAT);
    ext->inode_size =
        load_le32(super + SUPER_REVISION) ? load_le16(super + SUPER_INODE_SIZE) : INODE_BASE_SIZE;
    ext->descriptor_size =
        ext->incompat & INCOMPAT_64BIT ? load_le16(super + SUPER_DESCRIPTOR_SIZE) : GROUP_SIZE_OLD;
    if (!features_check(ext, error))
        return false;
    if (ext_has_checksums(ext) &&
        fs_crc32c(~0U, super, SUPER_CHECKSUM) != load_le32(super + SUPER_CHECKSUM))
        return block_damaged(error, "its superblock fails its checksum");
    ext->block_size = UINT64_C(1024) << load_le32(super + SUPER_LOG_BLOCK_SIZE);
    ext->block_count = load_le32(super + SUPER_BLOCKS);
    ext->first_block = load_le32(super + SUPER_FIRST_BLOCK);
    ext->group_blocks = load_le32(super + SUPER_GROUP_BLOCKS);
    ext->group_inodes = load_le32(super + SUPER_GROUP_INODES);
    if (!geometry_is_valid(ext))
        return block_damaged(error, "its superblock gives sizes that do not fit");
    ext->group_count =
        (uint32_t)((ext->block_count - ext->first_block - 1) / ext->group_blocks + 1);
    ext->checksum_seed = ext->incompat & INCOMPAT_CHECKSUM_SEED
                             ? load_le32(super + SUPER_CHECKSUM_SEED)
                             : fs_crc32c(~0U, super + SUPER_UUID, UUID_SIZE);
    return true;
}

bool ext_super_write(struct ext *ext, struct error *error)
{
    store_le32(ext->super + SUPER_INCOMPAT, ext->incompat);
    if (ext_has_checksums(ext))
        store_le32(ext->super + SUPER_CHECKSUM, fs_crc32c(~0U, ext->super, SUPER_CHECKSUM));
    return volume_write(ext->volume, SUPER_OFFSET, ext->super, EXT_SUPER_SIZE, error);
}

bool ext_blocks_check(const struct ext *ext, uint64_t first, uint64_t count, struct error *error)
{
    return (first > ext->first_block && first + count <= ext->block_count) ||
           block_damaged(error, "it refers to block %llu, which is outside its file system",
                         (unsigned long long)first);
}

bool ext_block_read(const struct ext *ext, uint64_t block, void *data, struct error *error)
{
    return ext_blocks_check(ext, block, 1, error) &&
           volume_read(ext->volume, block * ext->block_size, data, ext->block_size, error);
}

bool ext_block_write(const struct ext *ext, uint64_t block, const void *data, struct error *error)
{
    return ext_blocks_check(ext, block, 1, error) &&
           volume_write(ext->volume, block * ext->block_size, data, ext->block_size, error);
}

static bool is_power(uint64_t number, unsigned base)
{
    while (number % base == 0)
        number /= base;
    return number == 1;
}

static bool group_has_super(const struct ext *ext, uint32_t number)
{
    if (number == 0)
        return true;
    if (ext->compat & COMPAT_SPARSE_SUPER2)
        return number == load_le32(ext->super + SUPER_BACKUP_GROUPS) ||
               number == load_le32(ext->super + SUPER_BACKUP_GROUPS + 4);
    return !(ext->ro_compat & RO_COMPAT_SPARSE_SUPER) || is_power(number, 3) ||
           is_power(number, 5) || is_power(number, 7);
}

uint64_t ext_group_backup_blocks(const struct ext *ext, uint32_t number)
{
    uint64_t meta = ext->incompat & INCOMPAT_META_GROUPS ? 1 : 0;
    if (!group_has_super(ext, number))
        return meta;
    uint64_t table = (uint64_t)ext->group_count * ext->descriptor_size;
    return 1 + align_up(table, ext->block_size) / ext->block_size +
           load_le16(ext->super + SUPER_RESERVED_DESCRIPTORS);
}

/* With meta groups, each block of descriptors lies in the first group that it describes. */
static uint64_t descriptor_offset(const struct ext *ext, uint32_t number)
{
    uint32_t per_block = (uint32_t)ext->block_size / ext->descriptor_size;
    uint32_t index = number / per_block, leader = index * per_block;
    uint64_t block = ext->first_block + 1 + index;
    if (ext->incompat & INCOMPAT_META_GROUPS &&
        index >= load_le32(ext->super + SUPER_FIRST_META_GROUP))
        block =
            ext->first_block + (uint64_t)leader * ext->group_blocks + group_has_super(ext, leader);
    return block * ext->block_size + (uint64_t)(number - leader) * ext->descriptor_size;
}

static bool has_group_checksums(const struct ext *ext)
{
    return ext->ro_compat & (RO_COMPAT_CHECKSUM | RO_COMPAT_GROUP_CHECKSUM);
}

static uint16_t descriptor_checksum(const struct ext *ext, struct ext_group group)
{
    store_le16(group.bytes + GROUP_CHECKSUM, 0);
    if (ext_has_checksums(ext))
        return (uint16_t)fs_crc32c(ext_crc32c_number(ext->checksum_seed, group.number), group.bytes,
                                   ext->descriptor_size);
    uint16_t value = fs_crc16(0xffff, ext->super + SUPER_UUID, UUID_SIZE);
    value = fs_crc16(value, &group.number, sizeof group.number);
    value = fs_crc16(value, group.bytes, GROUP_CHECKSUM);
    return fs_crc16(value, group.bytes + GROUP_SIZE_OLD, ext->descriptor_size - GROUP_SIZE_OLD);
}

bool ext_group_read(const struct ext *ext, uint32_t number, struct ext_group *group,
                    struct error *error)
{
    *group = (struct ext_group){.number = number};
    if (number >= ext->group_count)
        return block_damaged(error, "it refers to group %u, which it does not have", number);
    if (!volume_read(ext->volume, descriptor_offset(ext, number), group->bytes,
                     ext->descriptor_size, error))
        return false;
    return !has_group_checksums(ext) ||
           descriptor_checksum(ext, *group) == load_le16(group->bytes + GROUP_CHECKSUM) ||
           block_damaged(error, "the descriptor of group %u fails its checksum", number);
}

bool ext_group_write(const struct ext *ext, struct ext_group *group, struct error *error)
{
    if (has_group_checksums(ext))
        store_le16(group->bytes + GROUP_CHECKSUM, descriptor_checksum(ext, *group));
    return volume_write(ext->volume, descriptor_offset(ext, group->number), group->bytes,
                        ext->descriptor_size, error);
}

bool ext_group_is(const struct ext *ext, const struct ext_group *group, unsigned flag)
{
    return has_group_checksums(ext) && load_le16(group->bytes + GROUP_FLAGS) & flag;
}

static const struct {
    unsigned block, checksum, uninitialised;
} bitmaps[] = {
    [BITMAP_BLOCKS] = {GROUP_BLOCK_BITMAP, GROUP_BLOCK_BITMAP_CHECKSUM, GROUP_BLOCKS_UNINITIALISED},
    [BITMAP_INODES] = {GROUP_INODE_BITMAP, GROUP_INODE_BITMAP_CHECKSUM, GROUP_INODES_UNINITIALISED},
};

static uint32_t bitmap_checksum(const struct ext *ext, enum ext_bitmap which, const uint8_t *bitmap)
{
    uint32_t bits = which == BITMAP_BLOCKS ? ext->group_blocks : ext->group_inodes;
    return fs_crc32c(ext->checksum_seed, bitmap, bits / 8);
}

bool ext_bitmap_read(const struct ext *ext, const struct ext_group *group, enum ext_bitmap which,
                     uint8_t bitmap[static EXT_BLOCK_MAX], struct error *error)
{
    memset(bitmap, 0, EXT_BLOCK_MAX);
    if (ext_group_is(ext, group, bitmaps[which].uninitialised))
        return true;
    if (!ext_block_read(ext, load_le32(group->bytes + bitmaps[which].block), bitmap, error))
        return false;
    uint16_t expected = load_le16(group->bytes + bitmaps[which].checksum);
    return !ext_has_checksums(ext) || (uint16_t)bitmap_checksum(ext, which, bitmap) == expected ||
           block_damaged(error, "a bitmap of group %u fails its checksum", group->number);
}

bool ext_bitmap_write(const struct ext *ext, struct ext_group *group, enum ext_bitmap which,
                      const uint8_t bitmap[static EXT_BLOCK_MAX], struct error *error)
{
    if (ext_has_checksums(ext)) {
        uint32_t checksum = bitmap_checksum(ext, which, bitmap);
        uint8_t *field = group->bytes + bitmaps[which].checksum;
        store_le16(field, (uint16_t)checksum);
        store_le16(field + GROUP_HIGH_HALF, (uint16_t)(checksum >> 16));
    }
    return ext_block_write(ext, load_le32(group->bytes + bitmaps[which].block), bitmap, error);
}
