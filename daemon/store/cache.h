/* A cache is a folder of the store with a folder for each entry, named by its key. Entries can be
 * made again, so a failure to list or remove them is only logged. */
#pragma once

#include "daemon/service/service.h"
#include "host/files.h"

struct cache {
    const char *folder;
    const char *noun; /* what the log calls an entry */
};

struct path cache_entry_path(const struct service *service, const struct cache *cache,
                             const char *key);
void cache_visit(struct service *service, const struct cache *cache, folder_visitor *visit,
                 void *context);

/* The caller holds the store's lock. */
void cache_discard(struct service *service, const struct cache *cache, const char *key);

/* These two take the store's lock. */
void cache_drop(struct service *service, const struct cache *cache, const char *key);
void cache_clear(struct service *service, const struct cache *cache);
