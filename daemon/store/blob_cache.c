#include "daemon/store/blob_cache.h"

#include "common/members.h"
#include "daemon/service/json_file.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/cache.h"
#include "daemon/store/folders.h"
#include "daemon/store/layers.h"
#include "daemon/store/verified.h"

#define ENTRY_FILE "file"
#define ENTRY_NOTE "note.json" /* its time is that of the last use */

/* Each entry counts as at least this size, so that the limit also bounds the number of entries. */
#define LEAST_SIZE (INT64_C(16) << 20)

static const struct cache blobs = {BLOB_CACHE_FOLDER, "blob"};

static void entry_note_use(const char *entry)
{
    uv_fs_t request;
    double now = (double)wall_clock_now();
    uv_fs_utime(NULL, &request, path_join(entry, ENTRY_NOTE).text, now, now, NULL);
    uv_fs_req_cleanup(&request);
}

bool blob_cache_link(struct service *service, const char *key, const char *folder, const char *name)
{
    struct path entry = cache_entry_path(service, &blobs, key);
    struct error error;
    store_lock(service);
    bool ok =
        verified_link(path_join(entry.text, ENTRY_FILE).text, path_join(folder, name).text, &error);
    if (ok)
        entry_note_use(entry.text);
    else if (error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "cannot use a cached blob");
    store_unlock(service);
    return ok;
}

struct usage {
    int64_t size;
    struct path oldest;
    long oldest_use;
};

static bool entry_count(void *context, const char *folder, const char *key, struct error *error)
{
    struct usage *usage = context;
    struct path entry = path_join(folder, key);
    uv_stat_t status;
    long use = file_stat(path_join(entry.text, ENTRY_NOTE).text, &status, error)
                   ? status.st_mtim.tv_sec
                   : 0;
    if (!*usage->oldest.text || use < usage->oldest_use) {
        usage->oldest = path_of(key);
        usage->oldest_use = use;
    }
    int64_t size = (int64_t)layer_space(entry.text, ENTRY_FILE);
    usage->size += size > LEAST_SIZE ? size : LEAST_SIZE;
    return true;
}

static void cache_trim(struct service *service)
{
    for (int64_t before = INT64_MAX;;) {
        struct usage usage = {0};
        cache_visit(service, &blobs, entry_count, &usage);
        if (usage.size <= member_number(service->configuration, "blob_limit") ||
            usage.size == before)
            return;
        before = usage.size;
        cache_discard(service, &blobs, usage.oldest.text);
    }
}

static bool entry_install(struct service *service, const char *key, const char *folder,
                          struct error *error)
{
    if (!folder_create(store_path(service, BLOB_CACHE_FOLDER).text, error))
        return false;
    store_lock(service);
    cache_discard(service, &blobs, key);
    bool ok = file_rename(folder, cache_entry_path(service, &blobs, key).text, error);
    cache_trim(service);
    store_unlock(service);
    return ok;
}

void blob_cache_add(struct service *service, const char *key, json_t *note, const char *path)
{
    struct error error;
    struct path folder;
    if (!service_scratch(service, &folder, &error)) {
        error_log(&error, "cannot cache a blob");
        return;
    }
    bool ok = verified_link(path, path_join(folder.text, ENTRY_FILE).text, &error);
    ok = ok && json_file_write(path_join(folder.text, ENTRY_NOTE).text, note, &error);
    ok = ok && entry_install(service, key, folder.text, &error);
    if (!ok) {
        error_log(&error, "cannot cache a blob");
        store_discard_scratch(folder.text);
    }
}

struct search {
    uv_stat_t wanted;
    json_t *note;
};

static bool entry_compare(void *context, const char *folder, const char *key, struct error *error)
{
    struct search *search = context;
    struct path entry = path_join(folder, key);
    uv_stat_t status;
    if (search->note || !file_stat(path_join(entry.text, ENTRY_FILE).text, &status, error) ||
        status.st_ino != search->wanted.st_ino || status.st_dev != search->wanted.st_dev)
        return true;
    search->note = json_file_read(path_join(entry.text, ENTRY_NOTE).text, error);
    entry_note_use(entry.text);
    return true;
}

json_t *blob_cache_find(struct service *service, const char *path)
{
    struct search search = {0};
    struct error missing; /* reading it then fails */
    if (!file_stat(path, &search.wanted, &missing) || search.wanted.st_nlink < 2)
        return NULL;
    store_lock(service);
    cache_visit(service, &blobs, entry_compare, &search);
    store_unlock(service);
    return search.note;
}

void blob_cache_drop(struct service *service, const char *key)
{
    cache_drop(service, &blobs, key);
}

void blob_cache_clear(struct service *service)
{
    cache_clear(service, &blobs);
}
