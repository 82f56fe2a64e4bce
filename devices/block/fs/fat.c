/* FAT12, FAT16 and FAT32, as on an EFI system partition. */
#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum {
    AT_SECTOR_SIZE = 11,
    AT_CLUSTER_SECTORS = 13,
    AT_RESERVED_SECTORS = 14,
    AT_TABLE_COUNT = 16,
    AT_ROOT_ENTRIES = 17,
    AT_SECTORS_16 = 19,
    AT_TABLE_SECTORS_16 = 22,
    AT_SECTORS_32 = 32,
    AT_TABLE_SECTORS_32 = 36,
    AT_FLAGS_32 = 40,
};

enum { ENTRY_SIZE = 32, FIRST_CLUSTER = 2, FAT12_CLUSTERS = 4084, FLAG_ONE_TABLE = 0x80 };
enum { CLUSTERS_PER_READ = 4096 }; /* even, so that each read of a FAT12 starts on a byte */

struct fat {
    unsigned bits;
    uint64_t table, data; /* offsets */
    uint64_t cluster_size, cluster_end;
};

static bool geometry_read(const struct volume *volume, struct fat *fat, struct error *error)
{
    uint8_t boot[BLOCK_SECTOR_SIZE];
    if (!volume_read(volume, 0, boot, sizeof boot, error))
        return false;
    uint64_t sector = load_le16(boot + AT_SECTOR_SIZE);
    bool is_fat32 = !load_le16(boot + AT_TABLE_SECTORS_16);
    uint64_t table_size =
        sector * (load_le16(boot + AT_TABLE_SECTORS_16) ?: load_le32(boot + AT_TABLE_SECTORS_32));
    uint64_t size = sector * (load_le16(boot + AT_SECTORS_16) ?: load_le32(boot + AT_SECTORS_32));
    fat->cluster_size = sector * boot[AT_CLUSTER_SECTORS];
    if (sector < BLOCK_SECTOR_SIZE || sector & (sector - 1) || !fat->cluster_size)
        return block_damaged(error, "the size of its FAT's sectors or clusters is wrong");
    fat->table = sector * load_le16(boot + AT_RESERVED_SECTORS);
    fat->data = fat->table + boot[AT_TABLE_COUNT] * table_size +
                align_up((uint64_t)load_le16(boot + AT_ROOT_ENTRIES) * ENTRY_SIZE, sector);
    if (is_fat32 && boot[AT_FLAGS_32] & FLAG_ONE_TABLE)
        fat->table += (boot[AT_FLAGS_32] & 15) * table_size;
    if (fat->data >= size || fat->table >= fat->data || size > volume->size)
        return block_damaged(error, "its FAT does not fit in it");
    uint64_t clusters = (size - fat->data) / fat->cluster_size;
    fat->bits = is_fat32 ? 32 : clusters > FAT12_CLUSTERS ? 16 : 12;
    fat->cluster_end = min_u64(clusters + FIRST_CLUSTER, table_size * 8 / fat->bits);
    return true;
}

static bool is_free(const struct fat *fat, const uint8_t *table, uint64_t index)
{
    uint64_t bit = index * fat->bits;
    uint32_t mask = fat->bits == 32 ? 0x0fffffff : (1U << fat->bits) - 1;
    return !(load_le32(table + bit / 8) >> bit % 8 & mask);
}

bool fat_erase_unused(const struct volume *volume, struct error *error)
{
    struct fat fat = {0};
    if (!geometry_read(volume, &fat, error))
        return false;
    struct eraser eraser = {.volume = volume};
    uint8_t table[CLUSTERS_PER_READ * 4] = {0};
    for (uint64_t cluster = 0; cluster < fat.cluster_end; cluster++) {
        uint64_t index = cluster % CLUSTERS_PER_READ;
        uint64_t count = min_u64(CLUSTERS_PER_READ, fat.cluster_end - cluster);
        if (index == 0 && !volume_read(volume, fat.table + cluster * fat.bits / 8, table,
                                       (count * fat.bits + 7) / 8, error))
            return false;
        if (cluster < FIRST_CLUSTER || !is_free(&fat, table, index))
            continue;
        uint64_t offset = fat.data + (cluster - FIRST_CLUSTER) * fat.cluster_size;
        if (!eraser_add(&eraser, offset, fat.cluster_size, error))
            return false;
    }
    return eraser_finish(&eraser, error);
}
