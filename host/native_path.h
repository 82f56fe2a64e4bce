/* How host/files.h passes a path to the system: in the system's spelling, and as the right user. */
#pragma once

#include "host/files.h"

/* Every call on a path goes between these two. Entering gives the text to pass to libuv. */
struct path host_path_enter(const char *path);
void host_path_leave(void);

/* As libuv's, which on Windows fail while another program has the file open. */
int host_path_rename(const char *from, const char *to);
int host_path_unlink(const char *path);

/* As libuv's, but a file has the same device and number by whichever path it is reached. */
int host_path_stat(const char *path, uv_stat_t *status);

/* Marks the file as sparse, on a host where files are not so by default. */
void host_file_allow_holes(uv_file file);

/* The length of "/", or of "C:/" or "//server/share/"; 0 for a relative path. */
size_t host_path_root_size(const char *path);
bool host_path_is_separator(char letter);

/* Normalises a path from the user or the system: with "/", and on Windows as a full path. */
struct path host_path_respell(const char *path);
