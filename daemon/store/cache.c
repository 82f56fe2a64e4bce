#include "daemon/store/cache.h"

#include "daemon/service/shared_store.h"
#include "daemon/store/folders.h"

struct path cache_entry_path(const struct service *service, const struct cache *cache,
                             const char *key)
{
    return path_join(store_path(service, cache->folder).text, key);
}

void cache_visit(struct service *service, const struct cache *cache, folder_visitor *visit,
                 void *context)
{
    struct error error;
    if (!folder_visit(store_path(service, cache->folder).text, visit, context, &error) &&
        error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "cannot look through the cached %ss", cache->noun);
}

void cache_discard(struct service *service, const struct cache *cache, const char *key)
{
    struct error error;
    if (!store_discard(service, cache_entry_path(service, cache, key).text, &error) &&
        error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "cannot drop a cached %s", cache->noun);
}

void cache_drop(struct service *service, const struct cache *cache, const char *key)
{
    store_lock(service);
    cache_discard(service, cache, key);
    store_unlock(service);
}

struct clearing {
    struct service *service;
    const struct cache *cache;
};

static bool entry_clear(void *context, const char *folder, const char *key, struct error *error)
{
    (void)folder, (void)error;
    const struct clearing *clearing = context;
    cache_discard(clearing->service, clearing->cache, key);
    return true;
}

void cache_clear(struct service *service, const struct cache *cache)
{
    store_lock(service);
    cache_visit(service, cache, entry_clear, &(struct clearing){service, cache});
    store_unlock(service);
}
