#include "daemon/store/archive.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>
#include <zstd.h>

#include "common/json_cost.h"
#include "daemon/store/layers.h"
#include "devices/block/format.h"
#include "host/descriptor.h"
#include "host/disk.h"

enum { INPUT_SIZE = 256 << 10, WINDOW_BITS_LIMIT = 24 };

/* A manifest of tiny values would grow a hundredfold when it is parsed. */
enum { MANIFEST_NODES_LIMIT = 128 << 20 };

#define FILE_SIZE_LIMIT (2 * BLOCK_SIZE_MAX)

struct archive_reader {
    const struct archive_source *source;
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer input;
    bool has_ended; /* the frame has, and its checksum was right */
    char *piece;    /* room for the largest, which is the manifest */
    size_t zstd_reserved, piece_reserved;
    char bytes[INPUT_SIZE];
};

bool archive_damaged(const char *fault, struct error *error)
{
    return error_set(error, ERR_DAMAGED_ARCHIVE, "the archive is damaged: %s; export it again",
                     fault);
}

/* Raises what is counted against the caller from `*reserved` to `size`. */
static bool memory_reserve(struct archive_reader *reader, size_t *reserved, size_t size,
                           struct error *error)
{
    const struct archive_source *source = reader->source;
    if (size <= *reserved || !source->reserve)
        return true;
    if (!source->reserve(source->context, size - *reserved, error))
        return false;
    *reserved = size;
    return true;
}

static bool input_fill(struct archive_reader *reader)
{
    if (reader->input.pos < reader->input.size)
        return true;
    int64_t size = reader->source->read(reader->source->context, reader->bytes, INPUT_SIZE);
    reader->input = (ZSTD_inBuffer){reader->bytes, size > 0 ? (size_t)size : 0, 0};
    return size > 0;
}

static bool unpack_some(struct archive_reader *reader, ZSTD_outBuffer *output, struct error *error)
{
    size_t before = output->pos;
    bool has_input = input_fill(reader);
    size_t left = ZSTD_decompressStream(reader->zstd, output, &reader->input);
    if (ZSTD_isError(left))
        return archive_damaged(ZSTD_getErrorName(left), error);
    if (!memory_reserve(reader, &reader->zstd_reserved, ZSTD_sizeof_DCtx(reader->zstd), error))
        return false;
    reader->has_ended = left == 0;
    return has_input || reader->has_ended || output->pos > before ||
           archive_damaged("it is cut short", error);
}

static bool bytes_unpack(struct archive_reader *reader, void *data, size_t size,
                         struct error *error)
{
    for (ZSTD_outBuffer output = {data, size, 0}; output.pos < size;) {
        if (reader->has_ended)
            return archive_damaged("it lacks a file", error);
        if (!unpack_some(reader, &output, error))
            return false;
    }
    return true;
}

static bool piece_read(struct archive_reader *reader, struct archive_piece *piece, size_t limit,
                       struct error *error)
{
    if (!bytes_unpack(reader, piece, sizeof *piece, error))
        return false;
    if (piece->size > limit || piece->offset > FILE_SIZE_LIMIT)
        return archive_damaged("a part of it is too large", error);
    if (!memory_reserve(reader, &reader->piece_reserved, piece->size, error) ||
        !bytes_unpack(reader, reader->piece, piece->size, error))
        return false;
    return XXH3_64bits_withSeed(reader->piece, piece->size, piece->offset) == piece->checksum ||
           archive_damaged("a checksum does not match", error);
}

static bool header_read(struct archive_reader *reader, struct error *error)
{
    struct archive_header header = {0};
    for (size_t i = 0; i < sizeof header && input_fill(reader); i++)
        ((char *)&header)[i] = reader->bytes[reader->input.pos++];
    if (memcmp(header.magic, ARCHIVE_MAGIC, sizeof header.magic) != 0)
        return error_set(error, ERR_DAMAGED_ARCHIVE,
                         "this is not a file that `berth export` wrote; `berth image import` takes "
                         "disk images");
    if (header.version > ARCHIVE_VERSION)
        return error_set(error, ERR_ARCHIVE_TOO_NEW,
                         "the archive was written by a newer Berth; upgrade to import it");
    return (header.version && !header.reserved) || archive_damaged("bad header", error);
}

static bool manifest_read(struct archive_reader *reader, json_t **manifest, struct error *error)
{
    struct archive_piece piece = {0};
    if (!piece_read(reader, &piece, ARCHIVE_MANIFEST_LIMIT, error))
        return false;
    size_t nodes = json_cost_of(reader->piece, piece.size).nodes;
    if (nodes > MANIFEST_NODES_LIMIT)
        return archive_damaged("its manifest has too many values", error);
    if (!memory_reserve(reader, &(size_t){0}, nodes + piece.size, error))
        return false;
    *manifest = json_loadb(reader->piece, piece.size, JSON_REJECT_DUPLICATES, NULL);
    return *manifest || archive_damaged("its manifest is not JSON", error);
}

struct archive_reader *archive_reader_open(const struct archive_source *source, json_t **manifest,
                                           struct error *error)
{
    struct archive_reader *reader = calloc(1, sizeof *reader);
    bool ok = reader && (reader->zstd = ZSTD_createDCtx()) &&
              (reader->piece = malloc(ARCHIVE_MANIFEST_LIMIT));
    if (ok) {
        reader->source = source;
        ZSTD_DCtx_setParameter(reader->zstd, ZSTD_d_windowLogMax, WINDOW_BITS_LIMIT);
        ok = header_read(reader, error) && manifest_read(reader, manifest, error);
    } else {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    if (!ok)
        archive_reader_close(reader);
    return ok ? reader : NULL;
}

static bool pieces_copy(struct archive_reader *reader, uv_file file, const char *name,
                        struct error *error)
{
    struct archive_piece piece = {0};
    uint64_t end = 0;
    do {
        if (!piece_read(reader, &piece, LAYER_PIECE_MAX, error))
            return false;
        if (piece.offset < end)
            return archive_damaged("its parts are out of order", error);
        if (!descriptor_write(file, reader->piece, piece.size, piece.offset, name, error))
            return false;
        end = piece.offset + piece.size;
    } while (piece.size);
    return file_check(host_disk_resize(file, end), "write", name, error);
}

bool archive_read_file(struct archive_reader *reader, const char *folder, const char *name,
                       struct error *error)
{
    uv_file file = layer_create(folder, name, error);
    if (file < 0)
        return false;
    bool ok = pieces_copy(reader, file, name, error) && descriptor_sync(file, name, error);
    file_close(file);
    return ok;
}

bool archive_reader_finish(struct archive_reader *reader, struct error *error)
{
    char more;
    ZSTD_outBuffer output = {&more, 1, 0};
    while (!reader->has_ended && !output.pos)
        if (!unpack_some(reader, &output, error))
            return false;
    return (!output.pos && !input_fill(reader)) ||
           archive_damaged("there is more after its end", error);
}

void archive_reader_close(struct archive_reader *reader)
{
    if (reader) {
        ZSTD_freeDCtx(reader->zstd);
        free(reader->piece);
    }
    free(reader);
}
