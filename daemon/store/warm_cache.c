#include "daemon/store/warm_cache.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/service/shared_store.h"
#include "daemon/store/cache.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/folders.h"
#include "daemon/store/record.h"
#include "daemon/store/verified.h"

#define ENTRY_RECORD "warm.json"

enum { ENTRY_LIMIT = 16 };

static const struct cache boots = {"warm", "boot"};

static int64_t size_limit(const struct service *service)
{
    return member_number(service->configuration, "warm_limit");
}

bool warm_cache_is_on(const struct service *service)
{
    return size_limit(service) > 0;
}

static struct path entry_file(const struct service *service, const char *key)
{
    return path_join(cache_entry_path(service, &boots, key).text, ENTRY_RECORD);
}

/* NULL if it is missing, or with a line in the log if it cannot be read. */
static json_t *entry_read(const struct service *service, const char *key)
{
    struct error error;
    json_t *entry = json_file_read(entry_file(service, key).text, &error);
    if (!entry && error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "cannot read a cached boot");
    return entry;
}

/* The order of use is kept in the modification times of the entries' files. They count uses rather
 * than follow the clock, which may be set back. */
struct usage {
    unsigned count;
    struct path oldest;
    long oldest_use, newest_use;
};

static bool usage_add(void *context, const char *folder, const char *key, struct error *error)
{
    struct usage *usage = context;
    uv_stat_t status;
    if (!file_stat(path_join(path_join(folder, key).text, ENTRY_RECORD).text, &status, error))
        return true;
    long use = status.st_mtim.tv_sec;
    if (usage->count++ == 0 || use < usage->oldest_use) {
        usage->oldest = path_of(key);
        usage->oldest_use = use;
    }
    if (use > usage->newest_use)
        usage->newest_use = use;
    return true;
}

static struct usage usage_read(struct service *service)
{
    struct usage usage = {0};
    cache_visit(service, &boots, usage_add, &usage);
    return usage;
}

static void entry_note_use(struct service *service, const char *key)
{
    struct path path = entry_file(service, key);
    double use = (double)usage_read(service).newest_use + 1;
    struct error error;
    uv_fs_t request;
    if (!file_check(uv_fs_utime(NULL, &request, path.text, use, use, NULL), "touch", path.text,
                    &error))
        error_log(&error, "cannot note the use of a cached boot");
    uv_fs_req_cleanup(&request);
}

/* The VM's own overlay is still empty, and goes on top of the entry's. */
static void record_adopt_entry(json_t *record, json_t *entry, const char *key)
{
    json_array_extend(checkpoint_chain(record, DRIVE_BOOT), checkpoint_chain(entry, DRIVE_BOOT));
    json_object_update(member_object(record, "checksums"), json_object_get(entry, "checksums"));
    record_build_on(record, entry);
    member_copy(record, entry, "detected_firmware");
    json_object_set_new(checkpoint_state(record), "is_copy", json_true());
    json_object_set_new(record, "warm", json_string(key));
    record_set_phase(record, PHASE_SAVED, NULL);
    record_set_flag(record, RECORD_UNUSED, false);
    record_set_needs_identity(record, true);
}

bool warm_cache_adopt(struct service *service, const char *key, json_t *draft, const char *folder)
{
    struct error error;
    json_t *files = json_object();
    store_lock(service);
    json_t *entry = entry_read(service, key);
    checkpoint_files(entry, files);
    bool ok =
        entry && layers_link(cache_entry_path(service, &boots, key).text, folder, files, &error);
    if (ok) {
        entry_note_use(service, key);
        record_adopt_entry(draft, entry, key);
    } else if (entry) {
        error_log(&error, "cannot use a cached boot");
    }
    store_unlock(service);
    json_decref(files);
    json_decref(entry);
    return ok;
}

struct pruning {
    struct service *service;
    const char *image; /* if set, its entries are dropped */
    int64_t size;
};

static bool entry_prune_or_count(void *context, const char *folder, const char *key,
                                 struct error *error)
{
    (void)folder, (void)error;
    struct pruning *pruning = context;
    json_t *entry = entry_read(pruning->service, key);
    if (!entry || (pruning->image && !strcmp(text_member(entry, "image", ""), pruning->image)))
        cache_discard(pruning->service, &boots, key);
    else
        pruning->size += member_number(entry, "size");
    json_decref(entry);
    return true;
}

static void cache_prune(struct service *service, const char *image)
{
    for (unsigned round = 0; round <= ENTRY_LIMIT; round++) {
        struct pruning pruning = {.service = service, .image = image};
        cache_visit(service, &boots, entry_prune_or_count, &pruning);
        struct usage usage = usage_read(service);
        if (!usage.count || (usage.count <= ENTRY_LIMIT && pruning.size <= size_limit(service)))
            break;
        cache_discard(service, &boots, usage.oldest.text);
    }
}

/* The overlay is linked under a new name, because each VM that starts from the entry already has a
 * LAYER_FIRST_OVERLAY. */
static bool entry_link(json_t *entry, json_t *record, const char *from, const char *to,
                       struct error *error)
{
    json_t *chain = checkpoint_chain(entry, DRIVE_BOOT), *files = json_object(), *value;
    json_t *known = json_object_get(record, "checksums"), *sums = member_object(entry, "checksums");
    struct layer_name overlay = layer_name_new("qcow2");
    struct path source = path_join(from, item_text(chain, 0));
    json_object_set(sums, overlay.text, json_object_get(known, item_text(chain, 0)));
    member_copy(sums, known, text_member(entry, "seed", ""));
    json_array_clear(chain);
    checkpoint_files(entry, files);
    json_array_append_new(chain, json_string(overlay.text));
    bool ok = layers_link(from, to, files, error) &&
              verified_link(source.text, path_join(to, overlay.text).text, error);

    uint64_t size = layer_space(to, overlay.text);
    const char *name;
    json_object_foreach (files, name, value)
        size += layer_space(to, name);
    json_object_set_new(entry, "size", json_integer((json_int_t)size));
    json_decref(files);
    return ok;
}

static bool entry_fill(struct service *service, json_t *entry, json_t *record, const char *from,
                       const char *to, struct error *error)
{
    if (!entry_link(entry, record, from, to, error))
        return false;
    if (member_number(entry, "size") > size_limit(service))
        return error_set(error, ERR_TOO_LARGE, "it is larger than warm_limit");
    member_copy(entry, record_settings(entry), "image");
    json_object_del(entry, "settings");
    json_object_del(entry, "variables"); /* the state has them */
    return json_file_write(path_join(to, ENTRY_RECORD).text, entry, error);
}

static bool entry_install(struct service *service, const char *key, const char *folder,
                          struct error *error)
{
    if (!folder_create(store_path(service, boots.folder).text, error))
        return false;
    store_lock(service);
    cache_discard(service, &boots, key);
    bool ok = file_rename(folder, cache_entry_path(service, &boots, key).text, error);
    if (ok)
        entry_note_use(service, key);
    cache_prune(service, NULL);
    store_unlock(service);
    return ok;
}

bool warm_cache_store(struct service *service, const char *key, json_t *record, json_t *checkpoint,
                      const char *folder, struct error *error)
{
    struct path scratch;
    if (!service_scratch(service, &scratch, error))
        return false;
    if (entry_fill(service, checkpoint, record, folder, scratch.text, error) &&
        entry_install(service, key, scratch.text, error))
        return true;
    store_discard_scratch(scratch.text);
    return false;
}

void warm_cache_drop(struct service *service, const char *key)
{
    cache_drop(service, &boots, key);
}

void warm_cache_clear(struct service *service)
{
    cache_clear(service, &boots);
}

void warm_cache_forget_image(struct service *service, const char *image)
{
    cache_prune(service, image);
}
