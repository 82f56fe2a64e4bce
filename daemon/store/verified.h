/* Which of Berth's own files are known to match their checksums: those that it wrote or read
 * through, and whose size and times are as they were then. A start reads only the others first.
 * Every call may come from any thread. */
#pragma once

#include "host/files.h"

/* The list is kept in the state folder. Losing it only costs reading the files again. */
struct service;
void verified_load(const struct service *service);
void verified_save(void);

bool verified_has(const char *path);

/* For a file that Berth has just written and synced. */
void verified_add(const char *path);
void verified_forget(const char *path);

/* These go around reading a file, which is listed only if it did not change meanwhile. */
void verified_begin(const char *path);
void verified_end(const char *path, bool is_intact);

/* Adding or removing a hard link changes a file's times. These two keep it listed. */
bool verified_link(const char *from, const char *to, struct error *error);
bool verified_remove(const char *path, struct error *error);
