/* Files one after another in one compressed, checksummed stream; docs/internals/storage.md has the
 * format. Memory stays constant, and what is zero takes no room in the stream or on the disk. */
#pragma once

#include "common/archive_magic.h"
#include "daemon/service/service.h"

enum { ARCHIVE_VERSION = 1, ARCHIVE_MANIFEST_LIMIT = 16 << 20 };

struct archive_header {
    char magic[8];
    uint32_t version, reserved;
};

/* The header before `size` bytes of data. A piece of size 0 ends a file, and its offset is the
 * file's size. */
struct archive_piece {
    uint64_t offset, size;
    uint64_t checksum; /* XXH3-64 of the bytes, with the offset as its seed */
};

struct archive_source {
    /* The next piece of the archive: its size, 0 at the end, or -1. */
    int64_t (*read)(void *context, void *data, size_t size);
    void *context;
    /* Counts memory against the caller, and may refuse. It may be NULL. */
    bool (*reserve)(void *context, size_t size, struct error *error);
};

struct archive_writer;
struct archive_reader;

/* The manifest comes first, then the files in the order that it gives. */
struct archive_writer *archive_writer_open(struct caller *caller, json_t *manifest,
                                           struct error *error);
bool archive_write_file(struct archive_writer *writer, const char *path, struct error *error);
bool archive_writer_finish(struct archive_writer *writer, struct error *error);
void archive_writer_close(struct archive_writer *writer);

/* Failures of the archive itself have the codes ERR_DAMAGED_ARCHIVE and ERR_ARCHIVE_TOO_NEW. */
struct archive_reader *archive_reader_open(const struct archive_source *source, json_t **manifest,
                                           struct error *error);
bool archive_read_file(struct archive_reader *reader, const char *folder, const char *name,
                       struct error *error);
bool archive_reader_finish(struct archive_reader *reader, struct error *error);
void archive_reader_close(struct archive_reader *reader);

bool archive_damaged(const char *fault, struct error *error); /* returns false */
