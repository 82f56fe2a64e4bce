/* Reads a disk's boot records. A disk that suits both firmwares gets the BIOS, which is quicker. */
#include "daemon/boot/firmware.h"
#include "devices/bytes.h"

enum { SECTOR = BLOCK_SECTOR_SIZE, CD_SECTOR = 2048, CD_BOOT_RECORD = 17, CD_CATALOG = 0x47 };
enum { MBR_CODE_SIZE = 440, MBR_TABLE = 446, MBR_ENTRY_SIZE = 16, MBR_TYPE = 4, MBR_MAGIC = 510 };
enum { GPT_TABLE = 72, GPT_COUNT = 80, GPT_ENTRY_SIZE = 84, GPT_ATTRIBUTES = 48 };
enum { GPT_LEGACY_BOOTABLE = 1 << 2, GPT_MAX_TABLE_SIZE = 16384, GPT_MIN_ENTRY_SIZE = 128 };
enum { TYPE_EFI = 0xef }; /* as a partition and as a CD's platform */

#define EL_TORITO "\0CD001\1EL TORITO SPECIFICATION"
#define GUID_BIOS_BOOT "Hah!IdontNeedEFI"
#define GUID_EFI_SYSTEM "\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b"

struct findings {
    bool boot_code, efi_partition;
    bool bios_loader; /* partitioning tools write boot code too, so that alone proves little */
};

/* What lies past the end reads as zeros. */
static bool peek(const struct chain *disk, uint64_t sector, unsigned sector_size, void *data,
                 size_t size, struct error *error)
{
    memset(data, 0, size);
    if (sector >= disk->size / sector_size)
        return true;
    uint64_t offset = sector * sector_size;
    return block_chain_read(disk->layers, disk->count, offset, data,
                            min_u64(size, disk->size - offset), error);
}

static bool inspect_cd(const struct chain *disk, struct findings *found, struct error *error)
{
    uint8_t sector[SECTOR];

    if (!peek(disk, CD_BOOT_RECORD, CD_SECTOR, sector, sizeof sector, error))
        return false;
    if (memcmp(sector, EL_TORITO, sizeof EL_TORITO) != 0)
        return true;
    if (!peek(disk, load_le32(sector + CD_CATALOG), CD_SECTOR, sector, sizeof sector, error))
        return false;
    found->efi_partition = sector[1] == TYPE_EFI;
    found->boot_code = found->bios_loader = !found->efi_partition;
    return true;
}

static void inspect_mbr(const uint8_t *mbr, struct findings *found)
{
    if (load_le16(mbr + MBR_MAGIC) != 0xaa55)
        return;
    for (unsigned i = 0; i < MBR_CODE_SIZE; i++) {
        found->boot_code |= mbr[i] != 0;
        found->bios_loader |= memcmp(mbr + i, "GRUB", 4) == 0;
    }
    for (unsigned i = 0; i < 4; i++)
        found->efi_partition |= mbr[MBR_TABLE + i * MBR_ENTRY_SIZE + MBR_TYPE] == TYPE_EFI;
}

static bool inspect_gpt(const struct chain *disk, const uint8_t *header, struct findings *found,
                        struct error *error)
{
    uint8_t table[GPT_MAX_TABLE_SIZE];
    uint64_t step = max_u64(load_le32(header + GPT_ENTRY_SIZE), GPT_MIN_ENTRY_SIZE);
    uint64_t end = min_u64(step * load_le32(header + GPT_COUNT), sizeof table);

    if (!peek(disk, load_le64(header + GPT_TABLE), SECTOR, table, sizeof table, error))
        return false;
    found->bios_loader = false; /* on a GPT, a loader needs a partition to go on from */
    for (const uint8_t *entry = table; step <= (uint64_t)(table + end - entry); entry += step) {
        found->efi_partition |= memcmp(entry, GUID_EFI_SYSTEM, 16) == 0;
        found->bios_loader |= memcmp(entry, GUID_BIOS_BOOT, 16) == 0 ||
                              load_le64(entry + GPT_ATTRIBUTES) & GPT_LEGACY_BOOTABLE;
    }
    return true;
}

static bool inspect_partitions(const struct chain *disk, struct findings *found,
                               struct error *error)
{
    uint8_t start[2 * SECTOR];

    if (!peek(disk, 0, SECTOR, start, sizeof start, error))
        return false;
    inspect_mbr(start, found);
    return memcmp(start + SECTOR, "EFI PART", 8) != 0 ||
           inspect_gpt(disk, start + SECTOR, found, error);
}

bool firmware_detect(const struct chain *disk, const char **kind, struct error *error)
{
    struct findings found = {0};

    if (!inspect_cd(disk, &found, error) ||
        (!found.boot_code && !found.efi_partition && !inspect_partitions(disk, &found, error)))
        return false;
    if (found.boot_code && (found.bios_loader || !found.efi_partition))
        *kind = "bios";
    else if (found.efi_partition)
        *kind = "uefi";
    return true;
}
