/* Files below an open folder, and nowhere else.
 *
 * A path is relative to the folder, with "/" between its names, and "." is the folder itself. No
 * symbolic link is ever followed. Results below zero are libuv's error codes. Modes are POSIX's. */
#pragma once

#include <uv.h>

#include "common/error.h"

/* -1 on failure. The result can be sent over a channel, and is closed like a file. */
uv_file host_folder_open(const char *path, struct error *error);

struct host_place {
    uv_file folder;
    const char *path;
};

int host_file_stat(uv_file file, uv_stat_t *status);
int host_place_stat(struct host_place place, uv_stat_t *status);

/* Regular files only. `flags` are UV_FS_O_ flags: the access mode, CREAT, EXCL, TRUNC. */
uv_file host_place_open(struct host_place place, int flags, unsigned mode);

/* Calls `found` for each name but "." and "..", until it returns an error. */
int host_place_list(struct host_place place, int (*found)(void *context, const char *name),
                    void *context);

/* The type in `mode` is that of a folder, a regular file, a FIFO or a socket. */
int host_place_make(struct host_place place, unsigned mode);
int host_place_make_symlink(struct host_place place, const char *target);

/* Returns the target's length; it has no terminator. */
int host_place_read_symlink(struct host_place place, char *target, size_t size);
int host_place_remove(struct host_place place, bool is_folder);
int host_place_rename(struct host_place from, struct host_place to, bool replace);
int host_place_link(struct host_place from, struct host_place to);
int host_place_set_mode(struct host_place place, unsigned mode);

/* A NULL time stays as it is. */
int host_place_set_times(struct host_place place, const uv_timespec_t *accessed,
                         const uv_timespec_t *modified);
int host_folder_space(uv_file folder, uv_statfs_t *space);
