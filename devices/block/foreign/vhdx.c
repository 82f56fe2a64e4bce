/* Hyper-V's VHDX, dynamic, fixed or differencing. */
#include <stdlib.h>

#include "devices/block/foreign/flat.h"
#include "devices/block/foreign/vhdx.h"

/* The file starts with five such sections: an identifier, two headers and two region tables. */
enum { SECTION = 64 << 10, SECTIONS = 5, HEADER_SIZE = 4096 };
enum { AT_SEQUENCE = 8, AT_DATA_ID = 32, AT_LOG_ID = 48, AT_VERSION = 66 };
enum { AT_LOG_SIZE = 68, AT_LOG_OFFSET = 72 };
enum { GUID_SIZE = 16, ENTRY_SIZE = 32, ENTRIES_MAX = 2047 };
enum { HAS_PARENT = 2, MIB = 1 << 20 };
enum { STATE_ABSENT = 0, STATE_PRESENT = 6, STATE_PARTLY_PRESENT = 7, STATE_MASK = 7 };
enum { LOCATOR_SIZE_MAX = MIB, AT_PAIR_COUNT = 18, AT_PAIRS = 20, PAIR_SIZE = 12 };

#define TABLE_REGION "\x66\x77\xc2\x2d\x23\xf6\x00\x42\x9d\x64\x11\x5e\x9b\xfd\x4a\x08"
#define METADATA_REGION "\x06\xa2\x7c\x8b\x90\x47\x9a\x4b\xb8\xfe\x57\x5f\x05\x0f\x88\x6e"
#define PARAMETERS_ITEM "\x37\x67\xa1\xca\x36\xfa\x43\x4d\xb3\xb6\x33\xf0\xaa\x44\xe7\x6b"
#define SIZE_ITEM "\x24\x42\xa5\x2f\x1b\xcd\x76\x48\xb2\x11\x5d\xbe\xd8\x3b\xf4\xb8"
#define SECTOR_SIZE_ITEM "\x1d\xbf\x41\x81\x6f\xa9\x09\x47\xba\x47\xf2\x33\xa8\xfa\xab\x5f"
#define LOCATOR_ITEM "\x2d\x5f\xd3\xa8\x0b\xb3\x4d\x45\xab\xf7\xd3\xd8\x48\x34\xab\x0c"

static bool read_header(struct block_image *image, const uint8_t *start, struct error *error)
{
    const uint8_t *current = NULL;
    for (const uint8_t *header = start + SECTION; header <= start + 2 * SECTION; header += SECTION)
        if (vhdx_is_intact(header, HEADER_SIZE, "head") &&
            (!current || load_le64(header + AT_SEQUENCE) > load_le64(current + AT_SEQUENCE)))
            current = header;
    if (!current)
        return block_damaged(error, "both headers fail their checksums");
    if (load_le16(current + AT_VERSION) != 1)
        return block_unsupported(error, "a VHDX version other than 1");
    image->description.id = block_id_of_guid(current + AT_DATA_ID);
    return bytes_are_zero(current + AT_LOG_ID, GUID_SIZE) ||
           vhdx_log_replay(image, current + AT_LOG_ID, load_le64(current + AT_LOG_OFFSET),
                           load_le32(current + AT_LOG_SIZE), error);
}

static const uint8_t *find_entry(const uint8_t *entries, uint32_t count, const char *guid)
{
    for (uint32_t i = 0; i < count && i < ENTRIES_MAX; i++)
        if (memcmp(entries + i * ENTRY_SIZE, guid, GUID_SIZE) == 0)
            return entries + i * ENTRY_SIZE;
    return NULL;
}

static bool read_item(struct block_image *image, uint64_t region, const uint8_t *table,
                      const char *guid, void *value, size_t size, struct error *error)
{
    const uint8_t *entry = find_entry(table + ENTRY_SIZE, load_le16(table + 10), guid);
    if (memcmp(table, "metadata", 8) != 0 || !entry)
        return block_damaged(error, "the metadata lacks a required item");
    return block_file_read(image->file, region + load_le32(entry + GUID_SIZE),
                           BLOCK_DATA(value, size), error);
}

/* A key or a value of the parent locator. Those that matter are short, and ASCII in UTF-16. */
static struct block_id locator_text(const uint8_t *locator, size_t locator_size, uint64_t offset,
                                    size_t size)
{
    struct block_id text = {""};
    if (offset + size > locator_size)
        return text;
    for (size_t i = 0; i < size / 2 && i < sizeof text.text - 1; i++)
        text.text[i] = (char)locator[offset + 2 * i];
    return text;
}

static bool read_locator(struct block_image *image, uint64_t region, const uint8_t *table,
                         struct error *error)
{
    const uint8_t *entry = find_entry(table + ENTRY_SIZE, load_le16(table + 10), LOCATOR_ITEM);
    size_t size = entry ? load_le32(entry + GUID_SIZE + 4) : 0;
    if (size < AT_PAIRS || size > LOCATOR_SIZE_MAX)
        return block_damaged(error, "it is a differencing image without a parent locator");
    uint8_t *locator = block_image_load(image, region + load_le32(entry + GUID_SIZE), size,
                                        "the parent locator", error);
    if (!locator)
        return false;
    struct block_id parent = {""};
    size_t count = min_u64(load_le16(locator + AT_PAIR_COUNT), (size - AT_PAIRS) / PAIR_SIZE);
    for (const uint8_t *pair = locator + AT_PAIRS; count--; pair += PAIR_SIZE) {
        struct block_id key = locator_text(locator, size, load_le32(pair), load_le16(pair + 8));
        struct block_id value =
            locator_text(locator, size, load_le32(pair + 4), load_le16(pair + 10));
        if (!strcmp(key.text, "parent_linkage"))
            parent = value;
        if (!strcmp(key.text, "parent_linkage2"))
            image->description.other_parent_id = block_id_of_text(value.text);
    }
    free(locator);
    return block_set_parent(image, block_id_of_text(parent.text), error);
}

static bool read_metadata(struct block_image *image, uint64_t region, struct error *error)
{
    uint32_t parameters[2] = {0}, sector_size = 0;
    uint64_t size = 0;
    uint8_t *table = block_image_load(image, region, SECTION, "the metadata", error);
    bool ok = table && read_item(image, region, table, PARAMETERS_ITEM, parameters, 8, error) &&
              read_item(image, region, table, SIZE_ITEM, &size, 8, error) &&
              read_item(image, region, table, SECTOR_SIZE_ITEM, &sector_size, 4, error);
    if (ok && parameters[1] & HAS_PARENT)
        ok = read_locator(image, region, table, error);
    free(table);
    if (!ok)
        return false;
    if (sector_size != BLOCK_SECTOR_SIZE)
        return block_unsupported(error, "logical sectors of other than 512 bytes");
    return block_flat_create(image, size, parameters[0], error) != NULL;
}

/* The table has an entry for a sector bitmap after those of each chunk of 4 GiB. */
static size_t blocks_per_chunk(const struct block_image *image)
{
    return (UINT64_C(1) << 32) / image->cluster_size;
}

static bool read_block(struct block_image *image, const uint64_t *table, size_t index,
                       struct error *error)
{
    struct block_flat *flat = image->details;
    size_t per_chunk = blocks_per_chunk(image), inside = index % per_chunk;
    const uint64_t *chunk = table + index / per_chunk * (per_chunk + 1);
    unsigned state = chunk[inside] & STATE_MASK;
    if (state < STATE_PRESENT) {
        flat->locations[index] = state == STATE_ABSENT ? BLOCK_FLAT_ABSENT : BLOCK_FLAT_ZEROS;
        return true;
    }
    if (!block_flat_set(image, index, align_down(chunk[inside], MIB), error))
        return false;
    if (state != STATE_PARTLY_PRESENT)
        return true;
    if (!block_has_parent(&image->description))
        return block_damaged(error, "a block needs a parent, and the image has none");
    uint64_t bitmap = align_down(chunk[per_chunk], MIB);
    if ((chunk[per_chunk] & STATE_MASK) != STATE_PRESENT || !bitmap)
        return block_damaged(error, "a block lacks its sector bitmap");
    return block_flat_set_bitmap(image, index, bitmap + inside * (MIB / per_chunk), error);
}

static bool read_table(struct block_image *image, const uint8_t *region, struct error *error)
{
    const struct block_flat *flat = image->details;
    size_t per_chunk = blocks_per_chunk(image);
    size_t count = flat->count ? flat->count + (flat->count - 1) / per_chunk : 0;
    if (block_has_parent(&image->description)) /* the last chunk has its bitmap too */
        count = align_up(flat->count, per_chunk) / per_chunk * (per_chunk + 1);
    if (count * 8 > load_le32(region + GUID_SIZE + 8))
        return block_damaged(error, "the block table is too small for the disk");
    uint64_t *table =
        block_image_load(image, load_le64(region + GUID_SIZE), count * 8, "the block table", error);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < flat->count; i++)
        ok = read_block(image, table, i, error);
    free(table);
    return ok;
}

static bool read_regions(struct block_image *image, const uint8_t *start, struct error *error)
{
    const uint8_t *regions = start + 3 * SECTION;
    if (!vhdx_is_intact(regions, SECTION, "regi"))
        regions += SECTION;
    if (!vhdx_is_intact(regions, SECTION, "regi"))
        return block_damaged(error, "both region tables fail their checksums");
    const uint8_t *table = find_entry(regions + 16, load_le32(regions + 8), TABLE_REGION);
    const uint8_t *metadata = find_entry(regions + 16, load_le32(regions + 8), METADATA_REGION);
    if (!table || !metadata)
        return block_damaged(error, "the block table or the metadata is missing");
    return read_metadata(image, load_le64(metadata + GUID_SIZE), error) &&
           read_table(image, table, error);
}

/* The log may change the region tables, so they are read after it. */
static bool vhdx_open(struct block_image *image, struct error *error)
{
    uint8_t *start = block_image_load(image, 0, SECTIONS * SECTION, "the header", error);
    bool ok = start && read_header(image, start, error);
    ok = ok && block_file_read(image->file, 0, BLOCK_DATA(start, SECTIONS * SECTION), error);
    ok = ok && read_regions(image, start, error);
    free(start);
    return ok;
}

static void vhdx_close(struct block_image *image)
{
    vhdx_log_close(image);
    block_flat_close(image);
}

const struct block_driver block_vhdx = {
    .open = vhdx_open, .close = vhdx_close, .map = block_flat_map};
