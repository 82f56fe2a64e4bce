/* libarchive's filters would not do: they skip gzip's checksum, give xz any memory that it asks
 * for, and undo one compression inside another. */
#include "daemon/images/decompress.h"

#define LZMA_API_STATIC
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "daemon/store/chain.h"
#include "host/files.h"

enum { INPUT_SIZE = 256 << 10, XZ_MEMORY_LIMIT = 128 << 20, GZIP_WINDOW = 16 + MAX_WBITS };

/* Moves both buffers on, and notes whether the stream may end here. Returns a fault, or NULL. */
typedef const char *decoder(struct decompressor *source, ZSTD_outBuffer *output);

struct decompressor {
    uv_file file;
    uint64_t start, offset, end;
    decoder *decode; /* NULL if it is not compressed */
    bool is_whole;
    z_stream gzip;
    lzma_stream xz;
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer input;
    uint8_t bytes[INPUT_SIZE];
};

/* Another member may follow each one. Zeros may follow the last, as a tape's padding. */
static const char *gzip_decode(struct decompressor *source, ZSTD_outBuffer *output)
{
    z_stream *gzip = &source->gzip;
    ZSTD_inBuffer *input = &source->input;
    while (source->is_whole && input->pos < input->size && !source->bytes[input->pos])
        input->pos++;
    if (source->is_whole && input->pos == input->size)
        return NULL;
    if (source->is_whole)
        inflateReset(gzip);
    gzip->next_in = source->bytes + input->pos;
    gzip->avail_in = (unsigned)(input->size - input->pos);
    gzip->next_out = output->dst;
    gzip->avail_out = (unsigned)output->size;
    int result = inflate(gzip, Z_NO_FLUSH);
    input->pos = input->size - gzip->avail_in;
    output->pos = output->size - gzip->avail_out;
    source->is_whole = result == Z_STREAM_END;
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
        return NULL;
    return gzip->msg ?: "zlib cannot read it";
}

static const char *xz_decode(struct decompressor *source, ZSTD_outBuffer *output)
{
    lzma_stream *xz = &source->xz;
    ZSTD_inBuffer *input = &source->input;
    xz->next_in = source->bytes + input->pos;
    xz->avail_in = input->size - input->pos;
    xz->next_out = output->dst;
    xz->avail_out = output->size;
    lzma_ret result = lzma_code(xz, xz->avail_in ? LZMA_RUN : LZMA_FINISH);
    input->pos = input->size - xz->avail_in;
    output->pos = output->size - xz->avail_out;
    source->is_whole = result == LZMA_STREAM_END;
    if (result == LZMA_OK || result == LZMA_STREAM_END || result == LZMA_BUF_ERROR)
        return NULL;
    return result == LZMA_MEMLIMIT_ERROR ? "xz would need over 128 MiB of memory"
                                         : "xz cannot read it";
}

/* The library refuses windows of over 128 MiB. */
static const char *zstd_decode(struct decompressor *source, ZSTD_outBuffer *output)
{
    if (source->is_whole && source->input.pos == source->input.size)
        return NULL;
    size_t result = ZSTD_decompressStream(source->zstd, output, &source->input);
    source->is_whole = result == 0;
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static bool decoder_choose(struct decompressor *source, const uint8_t magic[static 6])
{
    bool is_skippable_frame = magic[0] >> 4 == 5 && !memcmp(magic + 1, "\x2a\x4d\x18", 3);
    if (!memcmp(magic, "\x1f\x8b\x08", 3)) {
        source->decode = gzip_decode;
        return inflateInit2(&source->gzip, GZIP_WINDOW) == Z_OK;
    }
    if (!memcmp(magic, "\xfd\x37\x7a\x58\x5a", 6)) {
        source->decode = xz_decode;
        return lzma_stream_decoder(&source->xz, XZ_MEMORY_LIMIT, LZMA_CONCATENATED) == LZMA_OK;
    }
    if (is_skippable_frame || !memcmp(magic, "\x28\xb5\x2f\xfd", 4)) {
        source->decode = zstd_decode;
        source->zstd = ZSTD_createDCtx();
        return source->zstd;
    }
    return true;
}

static int64_t part_read(struct decompressor *source, void *data, size_t size, struct error *error)
{
    uint64_t left = source->end - source->offset;
    size = left < size ? (size_t)left : size;
    int64_t count = size ? file_read(source->file, data, size, (int64_t)source->offset) : 0;
    if (!file_check(count, "read", "it", error))
        return -1;
    source->offset += (uint64_t)count;
    return count;
}

static bool part_begin(struct decompressor *source, const char *path, uint64_t offset,
                       uint64_t size, struct error *error)
{
    uv_stat_t status;
    uint8_t magic[6] = {0};
    source->file = input_open(path, UV_FS_O_RDONLY, &status, error);
    if (source->file < 0)
        return false;
    source->start = source->offset = offset < status.st_size ? offset : status.st_size;
    source->end = size < status.st_size - source->start ? source->start + size : status.st_size;
    if (part_read(source, magic, sizeof magic, error) < 0)
        return false;
    source->offset = source->start;
    return decoder_choose(source, magic) || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

struct decompressor *decompressor_open(const char *path, uint64_t offset, uint64_t size,
                                       struct error *error)
{
    struct decompressor *source = calloc(1, sizeof *source);
    if (!source) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    if (part_begin(source, path, offset, size, error))
        return source;
    decompressor_close(source);
    return NULL;
}

void decompressor_close(struct decompressor *source)
{
    if (!source)
        return;
    inflateEnd(&source->gzip);
    lzma_end(&source->xz);
    ZSTD_freeDCtx(source->zstd);
    file_close(source->file);
    free(source);
}

int64_t decompressor_read(struct decompressor *source, void *data, size_t size, struct error *error)
{
    if (!source->decode)
        return part_read(source, data, size, error);
    ZSTD_outBuffer output = {data, size, 0};
    while (!output.pos) {
        if (source->input.pos == source->input.size) {
            int64_t count = part_read(source, source->bytes, INPUT_SIZE, error);
            if (count < 0)
                return -1;
            source->input = (ZSTD_inBuffer){source->bytes, (size_t)count, 0};
        }
        const char *fault = source->decode(source, &output);
        bool is_drained = !source->input.size && !output.pos;
        if (fault || (is_drained && !source->is_whole)) {
            error_set(error, ERR_DAMAGED_IMAGE, "it cannot be decompressed: %s",
                      fault ?: "it is cut short");
            return -1;
        }
        if (is_drained)
            return 0;
    }
    return (int64_t)output.pos;
}

bool decompressor_is_needed(const struct decompressor *source)
{
    return source->decode;
}

uint64_t decompressor_skip(struct decompressor *source, uint64_t size)
{
    uint64_t left = source->decode ? 0 : source->end - source->offset;
    size = size < left ? size : left;
    source->offset += size;
    return size;
}

uint64_t decompressor_position(const struct decompressor *source)
{
    return source->offset - source->start;
}

json_t *decompressor_progress(const struct decompressor *source, const char *message)
{
    return json_pack("{ss sI sI}", "message", message, "done",
                     (json_int_t)decompressor_position(source), "total",
                     (json_int_t)(source->end - source->start));
}
