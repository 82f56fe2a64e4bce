/* One file of a user's disk, and the files that it names: parents and extents. Those names are
 * untrusted, so they lead only into folders that the user has allowed. */
#pragma once

#include <jansson.h>

#include "devices/block/format.h"
#include "host/files.h"

struct disk_file {
    struct path path;
    struct block_layer layer;
    struct block_description description;
    char *descriptor; /* the text, if it is a VMDK that only names extents */
};

/* `format` is NULL to detect it. Close the file even after a failure. */
bool disk_file_open(struct disk_file *file, const char *path, const char *format,
                    struct error *error);
void disk_file_close(struct disk_file *file);

struct disk_folders {
    const char *allowed; /* by the user; may be NULL */
    const char *own;     /* the import's folder; may be NULL */
    bool is_unpacked;    /* that is one of Berth's */
    json_t *known;       /* paths by id, which spare a search; may be NULL */
    json_t *scanned;     /* the result of that search: a set of paths for each id */
};

void disk_folders_close(struct disk_folders *folders);

/* Finds the file that `holder` names. It may have been moved together with `holder`, from any
 * system. */
bool disk_folders_find(const struct disk_folders *folders, const char *holder, const char *name,
                       struct path *found, struct error *error);
bool disk_folders_find_id(struct disk_folders *folders, const char *id, struct path *found,
                          struct error *error);

bool disk_parent_find(struct disk_folders *folders, const char *child, enum block_format format,
                      const struct block_description *description, struct path *parent,
                      struct error *error);

/* Fails if the parent is another disk than the child was made on, or has changed since. */
bool disk_parent_check(const struct block_description *child, const char *path,
                       const struct block_description *parent, struct error *error);

/* Whether the name has one of the endings, in any letter case. The list ends with NULL. */
bool name_ends_in(const char *name, const char *const *endings);
#define ENDINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define DISK_ENDINGS ".img", ".raw", ".qcow2", ".vmdk", ".vdi", ".vhd", ".vhdx"

/* Adds the paths of the files in a folder and three levels below it that have such an ending. */
void files_collect(const char *folder, const char *const *endings, json_t *paths);
