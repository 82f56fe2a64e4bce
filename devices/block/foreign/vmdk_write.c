/* Writes a stream-optimized VMDK, as an OVA holds them. Each grain table follows its grains, and
 * the directory and a second header come last. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "devices/block/foreign/vmdk.h"
#include "devices/block/image.h"
#include "devices/bytes.h"

enum { GRAIN_SECTORS = 128, GRAIN = GRAIN_SECTORS * SECTOR, DESCRIPTOR_SECTORS = 2 };
enum { VERSION = 3, DEFLATE = 1, HEADS = 16, TRACK_SECTORS = 63, CYLINDERS_MAX = 16383 };
enum marker { MARKER_END, MARKER_TABLE, MARKER_DIRECTORY, MARKER_FOOTER };

#define TABLE_SPAN ((uint64_t)TABLE_ENTRIES * GRAIN)

struct stream {
    struct block_image *source;
    struct block_file file;
    uint32_t table[TABLE_ENTRIES], *directory;
    uint8_t grain[GRAIN], packed[2 * GRAIN];
};

static uint32_t next_sector(const struct stream *stream)
{
    return (uint32_t)(stream->file.size / SECTOR);
}

/* `size` is a multiple of the sector. */
static bool append(struct stream *stream, void *bytes, size_t size, struct error *error)
{
    if ((stream->file.size + size) / SECTOR > UINT32_MAX)
        return block_unsupported(error, "a VMDK for more than 2 TiB of compressed data");
    return block_file_write(&stream->file, stream->file.size, BLOCK_DATA(bytes, size), error);
}

static bool marked_append(struct stream *stream, enum marker kind, void *bytes, size_t size,
                          struct error *error)
{
    uint8_t marker[SECTOR] = {0};
    store_le64(marker, size / SECTOR);
    store_le32(marker + MARKER_SIZE, kind);
    return append(stream, marker, sizeof marker, error) && append(stream, bytes, size, error);
}

static void header_fill(uint8_t *header, uint64_t sectors, uint64_t directory_sector)
{
    memcpy(header, VMDK_MAGIC, sizeof VMDK_MAGIC);
    store_le32(header + AT_VERSION, VERSION);
    store_le32(header + AT_FLAGS, FLAG_LINE_ENDS | FLAG_COMPRESSED | FLAG_MARKERS);
    store_le64(header + AT_SECTORS, sectors);
    store_le64(header + AT_GRAIN_SECTORS, GRAIN_SECTORS);
    store_le64(header + AT_DESCRIPTOR_SECTOR, 1);
    store_le64(header + AT_DESCRIPTOR_SECTORS, DESCRIPTOR_SECTORS);
    store_le32(header + AT_TABLE_ENTRIES, TABLE_ENTRIES);
    store_le64(header + AT_DIRECTORY_SECTOR, directory_sector);
    store_le64(header + AT_FIRST_GRAIN_SECTOR, GRAIN_SECTORS);
    memcpy(header + AT_LINE_ENDS, VMDK_LINE_ENDS, sizeof VMDK_LINE_ENDS);
    store_le16(header + AT_COMPRESSION, DEFLATE);
}

static bool start_write(struct stream *stream, struct error *error)
{
    uint64_t sectors = stream->source->description.size / SECTOR;
    header_fill(stream->grain, sectors, UINT64_MAX);
    snprintf((char *)stream->grain + SECTOR, DESCRIPTOR_SECTORS * SECTOR,
             "# Disk DescriptorFile\nversion=1\nCID=fffffffe\nparentCID=ffffffff\n"
             "createType=\"streamOptimized\"\n\n"
             "# Extent description\nRW %" PRIu64 " SPARSE \"disk.vmdk\"\n\n"
             "# The Disk Data Base\n#DDB\n\nddb.virtualHWVersion = \"4\"\n"
             "ddb.adapterType = \"ide\"\nddb.geometry.cylinders = \"%" PRIu64 "\"\n"
             "ddb.geometry.heads = \"%d\"\nddb.geometry.sectors = \"%d\"\n",
             sectors, min_u64(sectors / HEADS / TRACK_SECTORS, CYLINDERS_MAX), HEADS,
             TRACK_SECTORS);
    return append(stream, stream->grain, GRAIN, error);
}

static bool grain_write(struct stream *stream, uint64_t offset, struct error *error)
{
    if (!block_image_read(stream->source, offset, BLOCK_DATA(stream->grain, GRAIN), error))
        return false;
    if (bytes_are_zero(stream->grain, GRAIN))
        return true;
    uint8_t *data = stream->packed + MARKER_SIZE;
    uLongf size = compressBound(GRAIN);
    if (compress2(data, &size, stream->grain, GRAIN, Z_BEST_SPEED) != Z_OK)
        return block_no_memory(error);
    store_le64(stream->packed, offset / SECTOR);
    store_le32(stream->packed + 8, (uint32_t)size);
    memset(data + size, 0, SECTOR);
    stream->table[offset % TABLE_SPAN / GRAIN] = next_sector(stream);
    return append(stream, stream->packed, align_up(MARKER_SIZE + size, SECTOR), error);
}

static bool table_write(struct stream *stream, uint64_t start, struct error *error)
{
    uint64_t end = min_u64(start + TABLE_SPAN, stream->source->description.size);
    memset(stream->table, 0, sizeof stream->table);
    for (uint64_t offset = start, zeros; offset < end; offset += zeros ?: GRAIN) {
        struct block_extent extent;
        if (!block_image_map(stream->source, offset, end - offset, &extent, error))
            return false;
        zeros = align_down(block_leading_zeros(&extent), GRAIN);
        if (!zeros && !grain_write(stream, offset, error))
            return false;
    }
    if (bytes_are_zero(stream->table, sizeof stream->table))
        return true;
    stream->directory[start / TABLE_SPAN] = next_sector(stream) + 1;
    return marked_append(stream, MARKER_TABLE, stream->table, sizeof stream->table, error);
}

static bool stream_write(struct stream *stream, struct block_watcher *watcher, struct error *error)
{
    uint64_t size = stream->source->description.size;
    size_t directory_size = align_up(align_up(size, TABLE_SPAN) / TABLE_SPAN * 4, SECTOR);
    if (!(stream->directory = calloc(1, directory_size)))
        return block_no_memory(error);
    bool ok = start_write(stream, error);
    for (uint64_t offset = 0; ok && offset < size; offset += TABLE_SPAN)
        ok = table_write(stream, offset, error) && watcher->goes_on(watcher, offset, error);
    uint8_t footer[SECTOR] = {0};
    header_fill(footer, size / SECTOR, next_sector(stream) + 1);
    ok = ok && marked_append(stream, MARKER_DIRECTORY, stream->directory, directory_size, error);
    ok = ok && marked_append(stream, MARKER_FOOTER, footer, sizeof footer, error);
    return ok && marked_append(stream, MARKER_END, NULL, 0, error);
}

bool block_chain_write_vmdk(const struct block_layer *layers, unsigned count, uv_file target,
                            struct block_watcher *watcher, struct error *error)
{
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return block_no_memory(error);
    stream->source = block_chain_open(layers, count, false, error);
    bool ok = stream->source && block_file_open(&stream->file, target, error);
    if (ok) {
        ok = stream_write(stream, watcher, error);
        block_file_close(&stream->file);
    }
    block_image_close(stream->source);
    free(stream->directory);
    free(stream);
    return ok;
}
