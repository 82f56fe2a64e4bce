/* VMware's VMDK in one file: monolithic sparse, or stream-optimized as in an OVA. */
#include <inttypes.h>
#include <stdlib.h>

#include "devices/block/foreign/flat.h"

enum {
    AT_VERSION = 4,
    AT_FLAGS = 8,
    AT_SECTORS = 12,
    AT_GRAIN_SECTORS = 20,
    AT_DESCRIPTOR_SECTOR = 28,
    AT_DESCRIPTOR_SECTORS = 36,
    AT_TABLE_ENTRIES = 44,
    AT_DIRECTORY_SECTOR = 56,
    AT_LINE_ENDS = 73,
    SECTOR = 512,
};

enum { FLAG_LINE_ENDS = 1, FLAG_COMPRESSED = 1 << 16 };
enum {
    ZERO_GRAIN = 1,
    TABLE_ENTRIES = 512,
    GRAIN_SECTORS_MAX = 4096,
    DESCRIPTOR_SECTORS_MAX = 2048
};
enum { MARKER_SIZE = 12, ZLIB_WINDOW = 15 };

static uint64_t to_bytes(uint64_t sectors)
{
    return min_u64(sectors, UINT64_MAX / SECTOR) * SECTOR;
}

/* What follows `key =` and any opening quote, or "". */
static const char *value_of(const char *text, const char *key)
{
    for (const char *at = text; (at = strstr(at, key)); at++) {
        const char *after = at + strlen(key);
        after += strspn(after, " \t");
        if (*after == '=')
            return after + strspn(after, "= \t\"");
    }
    return "";
}

/* VMware names the parent's file and content id. VirtualBox names only its UUID. */
static bool has_parent(const char *text)
{
    const char *content = value_of(text, "parentCID"), *uuid = value_of(text, "ddb.uuid.parent");
    return strstr(text, "parentFileNameHint") ||
           (*content && strtoull(content, NULL, 16) != UINT32_MAX) ||
           strspn(uuid, "0- ") != strcspn(uuid, "\"\r\n");
}

static bool has_several_extents(const char *text)
{
    unsigned count = 0;
    for (const char *line = text; (line = strchr(line, '\n')); line++)
        count += strncmp(line, "\nRW ", 4) == 0 || strncmp(line, "\nRDONLY ", 8) == 0;
    return count > 1;
}

static bool check_descriptor(struct block_image *image, const uint8_t *header, struct error *error)
{
    uint64_t sectors = min_u64(load_le64(header + AT_DESCRIPTOR_SECTORS), DESCRIPTOR_SECTORS_MAX);
    char *text = block_image_load(image, to_bytes(load_le64(header + AT_DESCRIPTOR_SECTOR)),
                                  sectors * SECTOR, "the descriptor", error);
    bool ok = text != NULL;
    if (ok && (!strstr(text, "createType") || has_several_extents(text)))
        ok = block_unsupported(error, "one piece of a split VMDK; convert the disk to one file");
    if (ok && has_parent(text))
        ok = block_unsupported(error, BLOCK_DIFFERENCING);
    free(text);
    return ok;
}

static bool read_grain_table(struct block_image *image, size_t first, uint32_t sector,
                             struct error *error)
{
    const struct block_flat *flat = image->details;
    size_t count = min_u64(TABLE_ENTRIES, flat->count - first);
    uint32_t *table = block_image_load(image, to_bytes(sector), count * 4, "a grain table", error);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < count; i++)
        if (table[i] > ZERO_GRAIN)
            ok = block_flat_set(image, first + i, to_bytes(table[i]), error);
    free(table);
    return ok;
}

static bool read_directory(struct block_image *image, const uint8_t *header, struct error *error)
{
    if (load_le32(header + AT_TABLE_ENTRIES) != TABLE_ENTRIES ||
        load_le64(header + AT_GRAIN_SECTORS) > GRAIN_SECTORS_MAX)
        return block_damaged(error, "the size of its grains or grain tables is wrong");
    struct block_flat *flat =
        block_flat_create(image, to_bytes(load_le64(header + AT_SECTORS)),
                          to_bytes(load_le64(header + AT_GRAIN_SECTORS)), error);
    if (!flat)
        return false;
    flat->packed = load_le32(header + AT_FLAGS) & FLAG_COMPRESSED;
    size_t count = align_up(flat->count, TABLE_ENTRIES) / TABLE_ENTRIES;
    uint32_t *directory = block_image_load(image, to_bytes(load_le64(header + AT_DIRECTORY_SECTOR)),
                                           count * 4, "the grain directory", error);
    bool ok = directory != NULL;
    /* Holding tables to the file's size stops a small file from naming one of them endlessly. */
    for (size_t i = 0, tables = 0; ok && i < count; i++)
        if (directory[i] > ZERO_GRAIN)
            ok =
                block_image_holds(image, 0, tables++ * TABLE_ENTRIES * 4, "a grain table", error) &&
                read_grain_table(image, i * TABLE_ENTRIES, directory[i], error);
    free(directory);
    return ok;
}

static bool vmdk_open(struct block_image *image, struct error *error)
{
    uint8_t header[SECTOR];
    struct block_data data = BLOCK_DATA(header, sizeof header);
    if (!block_image_holds(image, 0, 2 * SECTOR, "the header", error) ||
        !block_file_read(image->file, 0, data, error))
        return false;
    if (memcmp(header, "KDMV", 4) != 0)
        return block_damaged(error, "it lacks the VMDK signature");
    if (load_le32(header + AT_VERSION) > 3)
        return block_unsupported(error, "a VMDK version above 3");
    if (load_le32(header + AT_FLAGS) & FLAG_LINE_ENDS &&
        memcmp(header + AT_LINE_ENDS, "\n \r\n", 4) != 0)
        return block_damaged(error, "it was copied as text, which changed its line ends");
    if (!check_descriptor(image, header, error))
        return false;
    /* A stream's writer learns where the directory is only at the end, and repeats the header. */
    if (load_le64(header + AT_DIRECTORY_SECTOR) == UINT64_MAX) {
        if (!block_file_read(image->file, image->file->size - 2 * SECTOR, data, error))
            return false;
        if (memcmp(header, "KDMV", 4) != 0)
            return block_damaged(error, "the stream has no footer, so it may be cut short");
    }
    return read_directory(image, header, error);
}

static bool vmdk_unpack(struct block_image *image, uint64_t location, void *cluster,
                        struct error *error)
{
    uint8_t marker[MARKER_SIZE];
    if (!block_file_read(image->file, location, BLOCK_DATA(marker, sizeof marker), error))
        return false;
    size_t packed_size = min_u64(load_le32(marker + 8), 2 * image->cluster_size);
    void *packed = block_image_load(image, location + MARKER_SIZE, packed_size, "a grain", error);
    if (!packed)
        return false;
    size_t size = block_inflate(packed, packed_size, cluster, image->cluster_size, ZLIB_WINDOW);
    free(packed);
    memset((char *)cluster + size, 0, image->cluster_size - size); /* the last may be short */
    return size || block_damaged(error, "the grain at byte %" PRIu64 " does not unpack", location);
}

const struct block_driver block_vmdk = {
    .open = vmdk_open, .close = block_flat_close, .map = block_flat_map, .unpack = vmdk_unpack};
