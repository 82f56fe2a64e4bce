/* berth-unpack applies one layer of a container image. It runs in a VM of its own, chrooted to the
 * image's disk, so that no path or link can lead anywhere else. Functions fail with errno set. */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>
#include <stdint.h>

/* paths.c */

/* Makes `name` absolute, without "." and "..". `path` has PATH_MAX bytes. */
bool path_clean(const char *name, char *path);

/* Opens a folder, which it first makes if it is missing, even behind a dangling link. */
int folder_provide(const char *path);

/* removal.c: a whiteout deletes only what earlier layers have made, wherever it stands. */

bool entry_note_new(int folder, const char *name);
bool entry_remove(int folder, const char *name);
bool entry_remove_old(int folder, const char *name);
bool folder_remove_old(int folder);

/* entry.c */

/* `inherits_acl` says that the folder has a default ACL, which the entry is not to get. */
bool entry_create(struct archive *archive, struct archive_entry *entry, int folder,
                  const char *name, bool inherits_acl);
