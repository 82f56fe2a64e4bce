#include "daemon/store/archive.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>
#include <zstd.h>

#include "daemon/store/layers.h"

enum { LEVEL = 1, THREADS_MAX = 8 };

struct archive_writer {
    struct caller *caller;
    ZSTD_CCtx *zstd;
    char output[CALLER_PIECE_SIZE];
};

static bool bytes_send(struct archive_writer *writer, const void *data, size_t size,
                       struct error *error)
{
    return !size || writer->caller->write(writer->caller, data, size) || error_caller_gone(error);
}

static bool bytes_pack(struct archive_writer *writer, const void *data, size_t size,
                       ZSTD_EndDirective directive, struct error *error)
{
    ZSTD_inBuffer input = {data, size, 0};
    for (size_t left = directive == ZSTD_e_end;
         input.pos < size || (directive == ZSTD_e_end && left);) {
        ZSTD_outBuffer output = {writer->output, sizeof writer->output, 0};
        left = ZSTD_compressStream2(writer->zstd, &output, &input, directive);
        if (ZSTD_isError(left))
            return error_set(error, ERR_OUT_OF_RESOURCES, "cannot compress: %s",
                             ZSTD_getErrorName(left));
        if (!bytes_send(writer, writer->output, output.pos, error))
            return false;
    }
    return true;
}

static bool piece_write(void *writer, uint64_t offset, const void *data, size_t size,
                        struct error *error)
{
    struct archive_piece piece = {offset, size, XXH3_64bits_withSeed(data, size, offset)};
    return bytes_pack(writer, &piece, sizeof piece, ZSTD_e_continue, error) &&
           bytes_pack(writer, data, size, ZSTD_e_continue, error);
}

struct archive_writer *archive_writer_open(struct caller *caller, json_t *manifest,
                                           struct error *error)
{
    struct archive_writer *writer = calloc(1, sizeof *writer);
    char *text = json_dumps(manifest, JSON_COMPACT);
    bool ok = writer && text && (writer->zstd = ZSTD_createCCtx());
    if (ok) {
        unsigned threads = uv_available_parallelism();
        writer->caller = caller;
        ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, LEVEL);
        ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, true);
        ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_nbWorkers,
                               (int)(threads < THREADS_MAX ? threads : THREADS_MAX));
        struct archive_header header = {ARCHIVE_MAGIC, ARCHIVE_VERSION, 0};
        ok = bytes_send(writer, &header, sizeof header, error) &&
             piece_write(writer, 0, text, strlen(text), error);
    } else {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    free(text);
    if (!ok)
        archive_writer_close(writer);
    return ok ? writer : NULL;
}

bool archive_write_file(struct archive_writer *writer, const char *path, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    bool ok = file >= 0 && layer_walk(file, path, piece_write, writer, error);
    file_close(file);
    return ok;
}

bool archive_writer_finish(struct archive_writer *writer, struct error *error)
{
    return bytes_pack(writer, NULL, 0, ZSTD_e_end, error);
}

void archive_writer_close(struct archive_writer *writer)
{
    if (writer)
        ZSTD_freeCCtx(writer->zstd);
    free(writer);
}
