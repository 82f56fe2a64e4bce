/* Disks and VMs that come as a tar or zip archive, or compressed with gzip, xz or zstd. */
#pragma once

#include "daemon/service/service.h"

bool file_is_compressed(const char *path);
bool file_is_packed(const char *path); /* in any of those ways */

/* Makes the folder and fills it with the regular files, with holes for zeros. A file that is only
 * compressed gives one, named PACKED_CONTENTS. */
#define PACKED_CONTENTS "contents.img"
bool packed_extract(const char *path, const char *folder, struct caller *caller,
                    struct error *error);

/* The one disk in such a folder. */
bool packed_find_disk(const char *folder, struct path *disk, struct error *error);

/* Gives a file with an untrusted name a place inside the folder, and makes the folders for it. */
bool packed_place(const char *folder, const char *name, struct path *path, struct error *error);

/* Takes the folder out of the paths in the message. Returns false. */
bool packed_error_trim(struct error *error, const char *folder);

/* Stores all that the source gives, with holes for zeros. */
typedef int64_t byte_source(void *context, void *data, size_t size, struct error *error);
bool sparse_store(const char *path, byte_source *read, void *context, struct error *error);
