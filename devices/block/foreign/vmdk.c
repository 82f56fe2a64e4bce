/* A sparse file of VMware's VMDK: a whole disk, stream-optimized as in an OVA, or one extent. */
#include <inttypes.h>
#include <stdlib.h>

#include "devices/block/foreign/flat.h"
#include "devices/block/foreign/vmdk.h"
#include "devices/block/foreign/vmdk_descriptor.h"

enum { ZERO_GRAIN = 1, GRAIN_SECTORS_MAX = 4096, ZLIB_WINDOW = 15 };

static uint64_t to_bytes(uint64_t sectors)
{
    return min_u64(sectors, UINT64_MAX / SECTOR) * SECTOR;
}

static bool read_descriptor(struct block_image *image, const uint8_t *header, struct error *error)
{
    uint64_t size =
        min_u64(to_bytes(load_le64(header + AT_DESCRIPTOR_SECTORS)), VMDK_DESCRIPTOR_LIMIT);
    char *text = block_image_load(image, to_bytes(load_le64(header + AT_DESCRIPTOR_SECTOR)), size,
                                  "the descriptor", error);
    bool ok = text && vmdk_descriptor_identify(text, &image->description, error);
    if (ok && (!strstr(text, "createType") || vmdk_descriptor_count_extents(text) > 1))
        ok = block_unsupported(error, BLOCK_SPLIT_PIECE);
    free(text);
    return ok;
}

static bool read_grain_table(struct block_image *image, size_t first, uint32_t sector,
                             struct error *error)
{
    struct block_flat *flat = image->details;
    size_t count = min_u64(TABLE_ENTRIES, flat->count - first);
    uint32_t *table = block_image_load(image, to_bytes(sector), count * 4, "a grain table", error);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < count; i++)
        if (table[i] == ZERO_GRAIN)
            flat->locations[first + i] = BLOCK_FLAT_ZEROS;
        else if (table[i])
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
    if (memcmp(header, VMDK_MAGIC, 4) != 0)
        return block_damaged(error, "it lacks the VMDK signature");
    if (load_le32(header + AT_VERSION) > 3)
        return block_unsupported(error, "a VMDK version above 3");
    if (load_le32(header + AT_FLAGS) & FLAG_LINE_ENDS &&
        memcmp(header + AT_LINE_ENDS, VMDK_LINE_ENDS, 4) != 0)
        return block_damaged(error, "it was copied as text, which changed its line ends");
    if (image->driver != &block_vmdk_extent && !read_descriptor(image, header, error))
        return false;
    /* A stream's writer learns where the directory is only at the end, and repeats the header. */
    if (load_le64(header + AT_DIRECTORY_SECTOR) == UINT64_MAX) {
        if (!block_file_read(image->file, image->file->size - 2 * SECTOR, data, error))
            return false;
        if (memcmp(header, VMDK_MAGIC, 4) != 0)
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
const struct block_driver block_vmdk_extent = {
    .open = vmdk_open, .close = block_flat_close, .map = block_flat_map, .unpack = vmdk_unpack};
