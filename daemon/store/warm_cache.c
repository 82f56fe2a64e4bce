#include "daemon/store/warm_cache.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/store/checkpoint.h"

#define ENTRY_RECORD "warm.json"

enum { ENTRY_LIMIT = 16 };

static int64_t size_limit(const struct service *service)
{
    return member_number(service->configuration, "warm_limit");
}

bool warm_cache_is_on(const struct service *service)
{
    return size_limit(service) > 0;
}

static struct path entry_folder(const struct service *service, const char *key)
{
    return path_join(path_join(service->folder.text, "warm").text, key);
}

static json_t *entry_read(const struct service *service, const char *key)
{
    return json_file_read(path_join(entry_folder(service, key).text, ENTRY_RECORD).text,
                          &(struct error){0});
}

static void entry_discard(struct service *service, const char *key)
{
    service_discard(service, entry_folder(service, key).text, &(struct error){0});
}

json_t *warm_cache_link(struct service *service, const char *key, const char *folder)
{
    struct path from = entry_folder(service, key);
    json_t *files = json_object();
    uv_mutex_lock(&service->images_lock);
    json_t *checkpoint = entry_read(service, key);
    checkpoint_files(checkpoint, files);
    bool ok = checkpoint && layers_link(from.text, folder, files, &(struct error){0});
    if (ok) { /* its time of change is its time of use */
        uv_timeval64_t now;
        uv_fs_t request;
        uv_gettimeofday(&now);
        double seconds = (double)now.tv_sec + now.tv_usec / 1e6;
        uv_fs_utime(NULL, &request, path_join(from.text, ENTRY_RECORD).text, seconds, seconds,
                    NULL);
        uv_fs_req_cleanup(&request);
    }
    uv_mutex_unlock(&service->images_lock);
    json_decref(files);
    if (!ok)
        json_decref(checkpoint);
    return ok ? checkpoint : NULL;
}

struct census {
    struct service *service;
    const char *image; /* if set, its entries are dropped */
    unsigned count;
    int64_t size;
    struct path oldest;
    double oldest_use;
};

static bool entry_count(void *context, const char *folder, const char *key, struct error *error)
{
    struct census *census = context;
    json_t *entry = entry_read(census->service, key);
    uv_stat_t status;
    if (!entry || (census->image && !strcmp(text_member(entry, "image", ""), census->image)) ||
        !file_stat(path_join(path_join(folder, key).text, ENTRY_RECORD).text, &status, error)) {
        entry_discard(census->service, key);
    } else {
        double use = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9;
        census->size += member_number(entry, "size");
        if (census->count++ == 0 || use < census->oldest_use) {
            census->oldest = path_of(key);
            census->oldest_use = use;
        }
    }
    json_decref(entry);
    return true;
}

static void cache_prune(struct service *service, const char *image)
{
    for (unsigned round = 0; round <= ENTRY_LIMIT; round++) {
        struct census census = {.service = service, .image = image};
        folder_visit(entry_folder(service, "").text, entry_count, &census, &(struct error){0});
        if (census.count <= ENTRY_LIMIT && census.size <= size_limit(service))
            break;
        entry_discard(service, census.oldest.text);
    }
}

/* The overlay gets another name, as each VM that starts from it has a first overlay of its own. */
static bool entry_fill(json_t *checkpoint, const char *from, const char *to, struct error *error)
{
    json_t *chain = checkpoint_chain(checkpoint, DRIVE_BOOT), *files = json_object();
    struct layer_name overlay = layer_name_new("qcow2");
    struct path source = path_join(from, item_text(chain, 0));
    json_t *sum = json_object_get(json_object_get(checkpoint, "checksums"), item_text(chain, 0));
    json_object_set_new(checkpoint, "checksums", json_pack("{sO*}", overlay.text, sum));
    json_array_clear(chain);
    checkpoint_files(checkpoint, files);
    json_array_append_new(chain, json_string(overlay.text));
    bool ok = layers_link(from, to, files, error) &&
              file_link(source.text, path_join(to, overlay.text).text, error);
    uint64_t size = layer_space(to, overlay.text);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        size += layer_space(to, json_object_iter_key(at));
    json_decref(files);
    member_copy(checkpoint, json_object_get(checkpoint, "settings"), "image");
    json_object_del(checkpoint, "settings");
    json_object_del(checkpoint, "variables"); /* the state has them */
    json_object_set_new(checkpoint, "size", json_integer((json_int_t)size));
    return ok && json_file_write(path_join(to, ENTRY_RECORD).text, checkpoint, error);
}

bool warm_cache_store(struct service *service, const char *key, json_t *checkpoint,
                      const char *folder, struct error *error)
{
    struct path draft;
    if (!service_scratch(service, &draft, error))
        return false;
    bool ok = entry_fill(checkpoint, folder, draft.text, error) &&
              folder_create(path_join(service->folder.text, "warm").text, error) &&
              (member_number(checkpoint, "size") <= size_limit(service) ||
               error_set(error, ERR_TOO_LARGE, "it is larger than warm_limit"));
    if (ok) {
        uv_mutex_lock(&service->images_lock);
        entry_discard(service, key);
        ok = file_rename(draft.text, entry_folder(service, key).text, error);
        cache_prune(service, NULL);
        uv_mutex_unlock(&service->images_lock);
    }
    if (!ok)
        file_remove(draft.text, &(struct error){0});
    return ok;
}

void warm_cache_drop(struct service *service, const char *key)
{
    uv_mutex_lock(&service->images_lock);
    entry_discard(service, key);
    uv_mutex_unlock(&service->images_lock);
}

void warm_cache_forget_image(struct service *service, const char *image)
{
    cache_prune(service, image);
}
