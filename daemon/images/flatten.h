/* Copies a user's disk, with all its parents and extents, into one sparse raw file. */
#pragma once

#include "daemon/service/service.h"
#include "daemon/store/disk_file.h"

struct flatten_source {
    const char *path, *format; /* the format is NULL to detect it */
    struct disk_folders *folders;
    bool is_own;     /* a file of Berth's, which needs no lock */
    bool is_movable; /* if raw, it is sparse already, and may become the target itself */
};

bool disk_flatten(const struct flatten_source *source, const char *target, struct caller *caller,
                  struct error *error);
