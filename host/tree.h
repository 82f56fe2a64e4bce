/* Files and folders as a copy reads and writes them: one name at a time below an open folder, so
 * that paths have no limit and no link is followed by accident.
 *
 * The guest's agent links the Linux side, which therefore uses nothing but the C library. Calls
 * return a negative error number on failure: -ENOENT and its like, or one of the system's own. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TREE_TARGET_LIMIT = 4096 };

enum tree_kind { TREE_FILE, TREE_FOLDER, TREE_SYMLINK, TREE_FIFO, TREE_SOCKET, TREE_DEVICE };

struct tree_time {
    int64_t seconds;
    uint32_t nanoseconds;
};

struct tree_attributes {
    uint32_t mode; /* without the file's type */
    struct tree_time accessed, modified;
};

struct tree_id {
    uint64_t device, inode;
};

struct tree_status {
    enum tree_kind kind;
    struct tree_attributes attributes;
    struct tree_id id;
    uint64_t size, stored_size; /* the second is 0 where it is not known */
    bool has_other_names;
};

struct tree_names {
    char **names;
    size_t count;
};

struct tree_node; /* an open file or folder */

const char *tree_error_text(int result);

/* A folder by its path, through links. `create` makes it and its parents. It cannot be listed. */
int tree_open_path(const char *path, bool create, struct tree_node **folder);
void tree_close(struct tree_node *node); /* ignores NULL */

/* -EILSEQ for a name that this system cannot store, or would take for something else. */
int tree_stat_at(struct tree_node *folder, const char *name, bool follow,
                 struct tree_status *status);
int tree_stat(struct tree_node *node, struct tree_status *status);

/* Whether it is a symbolic link in /dev or /proc, which stands for a file instead of naming one. */
bool tree_is_system_link(struct tree_node *folder, const char *name);

/* Reading. */

/* Opens what is expected to be of that kind. Only a FIFO or a device makes a call wait. */
int tree_open(struct tree_node *folder, const char *name, enum tree_kind kind, bool follow,
              struct tree_node **node);
int tree_list(struct tree_node *folder, struct tree_names *names); /* without "." and ".." */
int tree_names_add(struct tree_names *names, const char *name);
void tree_names_free(struct tree_names *names);
int64_t tree_read(struct tree_node *file, void *data, size_t size);
int tree_read_link(struct tree_node *folder, const char *name, char target[TREE_TARGET_LIMIT]);

/* Moves to the first data from `offset` on, and returns where that is. `end` is where the next hole
 * begins. Neither is past `size`. */
int64_t tree_seek_data(struct tree_node *file, uint64_t offset, uint64_t size, uint64_t *end);

/* Writing. A file system without modes or times is no failure. */

int tree_make_folder(struct tree_node *folder, const char *name); /* for its owner alone */
int tree_set_mode_at(struct tree_node *folder, const char *name, uint32_t mode);
int tree_set_mode(struct tree_node *folder, uint32_t mode);
int tree_set_attributes(struct tree_node *folder, const struct tree_attributes *attributes);

/* These replace what has the name in one step, unless it is a folder. */
int tree_make_symlink(struct tree_node *folder, const char *name, const char *target,
                      bool is_to_folder, const struct tree_attributes *attributes);
int tree_make_special(struct tree_node *folder, const char *name, enum tree_kind kind,
                      const struct tree_attributes *attributes); /* a FIFO or a socket */
int tree_make_hard_link(struct tree_node *from_folder, const char *from_name,
                        struct tree_node *folder, const char *name);

/* A file that gets its name only once it is whole. One that is not committed leaves nothing behind,
 * even if the process is killed, as far as the file system allows. A process has one at a time.
 *
 * A file that can be written but not replaced, such as a mount point or a setting in /proc, is
 * overwritten by the commit. */
struct tree_draft;

enum tree_draft_flags {
    /* The user named this very file. A device, FIFO or system link is written to as the data comes,
     * and a file is replaced only once the new one is on the disk. */
    TREE_DRAFT_NAMED = 1,
    /* Only the contents change: the file keeps its owner, mode, extended attributes and links. */
    TREE_DRAFT_CONTENTS = 2,
};

/* `folder` and `name` must last until the draft is closed. `old` is NULL if the name is free. */
int tree_draft_open(struct tree_node *folder, const char *name, const struct tree_status *old,
                    unsigned flags, struct tree_draft **draft);
int tree_draft_write(struct tree_draft *draft, const void *data, size_t size);
int tree_draft_skip(struct tree_draft *draft, uint64_t size); /* leaves a hole */

/* `attributes` is NULL with TREE_DRAFT_CONTENTS. */
int tree_draft_commit(struct tree_draft *draft, const struct tree_attributes *attributes);
void tree_draft_close(struct tree_draft *draft); /* ignores NULL */
