/* Reads the members of a tar archive, which may be compressed, or of a zip file. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "daemon/images/decompress.h"

/* Set `quota`, and perhaps `takes_zip`, in a zeroed one. Close it even after a failure. */
struct tar {
    struct decompressor *source;
    struct archive *archive;
    struct archive_entry *entry;
    int result;     /* of reading the latest header */
    uint64_t quota; /* of bytes that may still be read */
    bool takes_zip;
    char bytes[64 << 10];
};

bool tar_open(struct tar *tar, const char *path, struct error *error);
void tar_close(struct tar *tar);
bool tar_next(struct tar *tar);
bool tar_has_failed(const struct tar *tar); /* once tar_next() has returned false */
bool tar_fail(const struct tar *tar, struct error *error);

/* Whether the first member is more likely a disk's first sector. */
bool tar_is_chance_match(const struct tar *tar);

/* Drops a leading "/", "./" or "../". NULL gives "". */
const char *tar_name_clean(const char *name);
