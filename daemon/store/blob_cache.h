/* Frozen files that came from a registry or went to one, each in a folder blobs/KEY with the list
 * of its blobs there. The cache is bounded, and may be deleted at any time: VMs have links of their
 * own. While it links to a file, no merge writes to that. */
#pragma once

#include "daemon/service/service.h"

#define BLOB_CACHE_FOLDER "blobs"

/* Links an entry's file into the folder. False if there is none. */
bool blob_cache_link(struct service *service, const char *key, const char *folder,
                     const char *name);

/* Keeps a link to the file, with a note for blob_cache_find(). A failure is only logged. */
void blob_cache_add(struct service *service, const char *key, json_t *note, const char *path);

/* The note of an entry that has this very file, as a new reference; or NULL. */
json_t *blob_cache_find(struct service *service, const char *path);

void blob_cache_drop(struct service *service, const char *key);
void blob_cache_clear(struct service *service);
