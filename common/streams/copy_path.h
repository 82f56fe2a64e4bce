/* Paths in a copy, whose separator is "/" on every system. */
#pragma once

#include "common/streams/copy_records.h"

struct copy_split {
    char folder[4096];
    char name[COPY_NAME_LIMIT]; /* "." for a folder's contents, and for what has no name */
    bool ends_in_slash;
};

int copy_split(const char *path, struct copy_split *split); /* 0 or -ENAMETOOLONG */

/* The path of the entry at hand, for messages and to find a hard link's first name again. */
struct copy_path {
    size_t length;
    char text[sizeof(struct copy_split) + (COPY_DEPTH_MAX + 1) * COPY_NAME_LIMIT];
};

/* Returns the length before, for copy_path_cut(). */
size_t copy_path_add(struct copy_path *path, const char *name);
void copy_path_cut(struct copy_path *path, size_t length);

/* Sets "PATH: cause", with only the end of a long path. Returns false. */
bool copy_fail(const char *path, const char *cause, struct error *error);

/* The same for a result of host/tree.h. Returns whether it was a success. */
bool copy_check(int64_t result, const char *path, struct error *error);
