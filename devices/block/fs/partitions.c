/* MBR and GPT partition tables. */
#include <stdio.h>

#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum { SECTOR = BLOCK_SECTOR_SIZE, PARTITIONS_MAX = 256 };
enum { MBR_TABLE = 446, MBR_ENTRY_SIZE = 16, MBR_ENTRIES = 4, MBR_MAGIC = 510 };
enum { MBR_AT_TYPE = 4, MBR_AT_START = 8, MBR_AT_SECTORS = 12, MBR_TYPE_GPT = 0xee };
enum { GPT_AT_TABLE = 72, GPT_AT_COUNT = 80, GPT_AT_ENTRY_SIZE = 84, GPT_ENTRIES_MAX = 4096 };
enum { GPT_AT_FIRST = 32, GPT_AT_LAST = 40, GUID_SIZE = 16 };

#define GUID_BIOS_BOOT "Hah!IdontNeedEFI" /* holds a boot loader and no file system */

struct table {
    const struct volume *whole;
    unsigned count;
    struct partition {
        unsigned number;
        uint64_t start, sectors;
    } partitions[PARTITIONS_MAX];
};

static bool table_add(struct table *table, struct partition added, struct error *error)
{
    uint64_t end = table->whole->size / SECTOR;
    if (!added.start || added.start >= end || table->count == PARTITIONS_MAX)
        return block_damaged(error, "partition %u lies outside the disk", added.number);
    added.sectors = min_u64(added.sectors, end - added.start);
    for (unsigned i = 0; i < table->count; i++) {
        const struct partition *other = &table->partitions[i];
        if (added.start < other->start + other->sectors &&
            other->start < added.start + added.sectors)
            return block_damaged(error, "partitions %u and %u overlap", other->number,
                                 added.number);
    }
    table->partitions[table->count++] = added;
    return true;
}

static bool gpt_read(struct table *table, struct error *error)
{
    uint8_t header[SECTOR], entry[GPT_AT_LAST + 8];
    if (!volume_read(table->whole, SECTOR, header, sizeof header, error))
        return false;
    uint32_t count = load_le32(header + GPT_AT_COUNT);
    if (memcmp(header, "EFI PART", 8) != 0 || count > GPT_ENTRIES_MAX)
        return block_damaged(error, "its GPT has no valid header");
    uint64_t offset = load_le64(header + GPT_AT_TABLE) * SECTOR;
    for (uint32_t i = 0; i < count; i++, offset += load_le32(header + GPT_AT_ENTRY_SIZE)) {
        if (!volume_read(table->whole, offset, entry, sizeof entry, error))
            return false;
        if (bytes_are_zero(entry, GUID_SIZE) || memcmp(entry, GUID_BIOS_BOOT, GUID_SIZE) == 0)
            continue;
        uint64_t first = load_le64(entry + GPT_AT_FIRST), last = load_le64(entry + GPT_AT_LAST);
        if (!table_add(table, (struct partition){i + 1, first, last - first + 1}, error))
            return false;
    }
    return true;
}

static const uint8_t *mbr_entry(const uint8_t *sector, size_t index)
{
    return sector + MBR_TABLE + index * MBR_ENTRY_SIZE;
}

static bool is_extended(const uint8_t *entry)
{
    return entry[MBR_AT_TYPE] == 0x05 || entry[MBR_AT_TYPE] == 0x0f || entry[MBR_AT_TYPE] == 0x85;
}

static bool entry_add(struct table *table, unsigned number, const uint8_t *entry, uint64_t base,
                      struct error *error)
{
    struct partition partition = {number, base + load_le32(entry + MBR_AT_START),
                                  load_le32(entry + MBR_AT_SECTORS)};
    return !partition.sectors || table_add(table, partition, error);
}

/* Each logical partition follows a table of its own, whose second entry leads to the next. */
static bool extended_read(struct table *table, uint64_t first, struct error *error)
{
    uint8_t sector[SECTOR];
    uint64_t at = first;
    for (unsigned number = MBR_ENTRIES + 1; number <= PARTITIONS_MAX; number++) {
        if (!volume_read(table->whole, at * SECTOR, sector, sizeof sector, error))
            return false;
        if (load_le16(sector + MBR_MAGIC) != 0xaa55)
            return true;
        if (!entry_add(table, number, mbr_entry(sector, 0), at, error))
            return false;
        if (!is_extended(mbr_entry(sector, 1)))
            return true;
        at = first + load_le32(mbr_entry(sector, 1) + MBR_AT_START);
    }
    return block_damaged(error, "its chain of logical partitions has no end");
}

/* A file system's boot sector has the MBR's magic too, but code or a dummy entry in place of the
 * table. */
static bool is_mbr(const uint8_t *sector)
{
    bool has_partition = false;
    for (unsigned i = 0; i < MBR_ENTRIES; i++) {
        const uint8_t *entry = mbr_entry(sector, i);
        bool is_used = load_le32(entry + MBR_AT_SECTORS);
        if (entry[0] & 0x7f || (is_used && !load_le32(entry + MBR_AT_START)))
            return false;
        has_partition |= is_used;
    }
    return has_partition && load_le16(sector + MBR_MAGIC) == 0xaa55;
}

static bool table_read(struct table *table, const uint8_t *mbr, struct error *error)
{
    for (unsigned i = 0; i < MBR_ENTRIES; i++)
        if (mbr_entry(mbr, i)[MBR_AT_TYPE] == MBR_TYPE_GPT)
            return gpt_read(table, error);
    for (unsigned i = 0; i < MBR_ENTRIES; i++) {
        const uint8_t *entry = mbr_entry(mbr, i);
        bool ok = is_extended(entry) ? extended_read(table, load_le32(entry + MBR_AT_START), error)
                                     : entry_add(table, i + 1, entry, 0, error);
        if (!ok)
            return false;
    }
    return true;
}

bool volumes_visit(struct block_image *disk, volume_visitor *visit, void *context,
                   struct error *error)
{
    uint64_t size = disk->description.size;
    struct volume whole = {disk, "the disk", size, 1, {{0, size}}};
    uint8_t mbr[SECTOR];
    if (!volume_read(&whole, 0, mbr, sizeof mbr, error))
        return false;
    if (!is_mbr(mbr))
        return volume_visit(&whole, visit, context, error);
    struct table table = {.whole = &whole};
    if (!table_read(&table, mbr, error))
        return false;
    for (unsigned i = 0; i < table.count; i++) {
        const struct partition *partition = &table.partitions[i];
        struct volume_span span = {partition->start * SECTOR, partition->sectors * SECTOR};
        struct volume volume = {disk, "", span.size, 1, {span}};
        snprintf(volume.name, sizeof volume.name, "partition %u", partition->number);
        if (!volume_visit(&volume, visit, context, error))
            return false;
    }
    return true;
}
