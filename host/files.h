/* Blocking file calls with errors that name the path. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "common/error.h"

enum { PATH_LIMIT = 4096 };

/* Passed by value, so `path_join(a, b).text` can be an argument. One that would not fit is empty,
 * and so names no file. */
struct path {
    char text[PATH_LIMIT];
};

struct path path_of(const char *text);
struct path path_join(const char *folder, const char *name);
struct path path_parent(const char *path);
const char *path_leaf(const char *path);
bool path_is_absolute(const char *path);
struct path path_absolute(const char *path);               /* from the working folder */
bool path_is_within(const char *path, const char *folder); /* by their text; also if equal */
bool path_resolve(const char *path, struct path *real, struct error *error);

/* Turns libuv's `result` into "cannot VERB PATH: cause". Returns whether it was a success. */
bool file_check(int64_t result, const char *verb, const char *path, struct error *error);

bool file_stat(const char *path, uv_stat_t *status, struct error *error);
bool file_stat_link(const char *path, uv_stat_t *status, struct error *error); /* follows none */
bool file_set_mode(const char *path, int mode, struct error *error);
bool file_exists(const char *path);

/* Returns -1 on failure. New files are for their owner alone. */
uv_file file_open(const char *path, int flags, struct error *error);
void file_close(uv_file file); /* ignores a negative one */

/* An offset of -1 is the current position. Reading returns a count or libuv's error. */
int64_t file_read(uv_file file, void *data, size_t size, int64_t offset);
int file_write(uv_file file, const void *data, size_t size);
int file_sync(uv_file file);

/* The whole file with a terminator after it, to be freed; NULL on failure. */
char *file_load(const char *path, size_t limit, size_t *size, struct error *error);

/* After a crash at any moment, the file has either its old or its new contents. */
bool file_replace(const char *path, const void *data, size_t size, struct error *error);
bool file_rename(const char *from, const char *to, struct error *error); /* durable */
bool file_move(const char *from, const char *to, struct error *error);   /* not durable */
bool file_copy(const char *from, const char *to, struct error *error);   /* durable */
bool file_link(const char *from, const char *to, struct error *error);   /* a hard link */

/* Windows cannot always delete a file that is open, so removing moves it to the state folder's
 * scratch folder, under a name that begins with this. */
#define FILE_SET_ASIDE "open-"

/* Also removes folders with all they hold. Follows no link; a missing path is no failure. */
bool file_remove(const char *path, struct error *error);

bool folder_create(const char *path, struct error *error); /* with its parents */
bool folder_create_unique(const char *parent, struct path *folder, struct error *error);

/* In the order of their names, until the visitor returns false. */
typedef bool folder_visitor(void *context, const char *folder, const char *name,
                            struct error *error);
bool folder_visit(const char *path, folder_visitor *visit, void *context, struct error *error);
