#include "daemon/space.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/images/download.h"
#include "daemon/images/image.h"
#include "daemon/service/shared_store.h"
#include "daemon/standalone.h"
#include "daemon/store/blob_cache.h"
#include "daemon/store/volumes.h"
#include "daemon/store/warm_cache.h"
#include "daemon/vm/internal.h"
#include "host/lock.h"

/* The depth is limited because a guest controls how deeply a volume's folders nest. */
enum { MEASURED_DEPTH = 48 };

/* VMs, images and cached boots share files by hard links, and a volume may have some inside. */
struct tally {
    json_t *items;
    json_t *seen;  /* the set of the inodes that have several names */
    json_t *names; /* how many names each of those has in the present item */
    const char *kind;
    unsigned depth;
    uint64_t total, used, own;
};

static struct tally tally_begin(void)
{
    return (struct tally){json_array(), json_object(), json_object(), .kind = "volume"};
}

/* Returns the items. */
static json_t *tally_end(struct tally *tally)
{
    json_decref(tally->seen);
    json_decref(tally->names);
    return tally->items;
}

static void linked_file_count(struct tally *tally, const uv_stat_t *status, uint64_t space)
{
    char key[32];
    snprintf(key, sizeof key, "%llx", (unsigned long long)status->st_ino);
    int64_t names = member_number(tally->names, key) + 1;
    tally->used += names == 1 ? space : 0;
    tally->own += (uint64_t)names == status->st_nlink ? space : 0;
    tally->total += json_object_get(tally->seen, key) ? 0 : space;
    json_object_set_new(tally->names, key, json_integer(names));
    json_object_set_new(tally->seen, key, json_true());
}

/* Follows no link. What cannot be read, or goes meanwhile, is not counted. */
static bool file_count(void *context, const char *folder, const char *name, struct error *error)
{
    struct tally *tally = context;
    struct path path = path_join(folder, name);
    uv_stat_t status;
    if (!file_stat_link(path.text, &status, error))
        return true;
    uint64_t space = status.st_blocks * 512;
    bool is_folder = (status.st_mode & S_IFMT) == S_IFDIR;
    if (!is_folder && status.st_nlink > 1) {
        linked_file_count(tally, &status, space);
        return true;
    }
    tally->used += space;
    tally->own += space;
    tally->total += space;
    if (is_folder && tally->depth < MEASURED_DEPTH) {
        tally->depth++;
        folder_visit(path.text, file_count, tally, error);
        tally->depth--;
    }
    return true;
}

static void item_add(struct tally *tally, const char *name)
{
    json_array_append_new(tally->items,
                          json_pack("{ss so* sI sI}", "kind", tally->kind, "name",
                                    name ? text_from(name) : NULL, "used", (json_int_t)tally->used,
                                    "own", (json_int_t)tally->own));
    tally->used = tally->own = 0;
    json_object_clear(tally->names);
}

static bool item_count(void *tally, const char *folder, const char *name, struct error *error)
{
    file_count(tally, folder, name, error);
    item_add(tally, name);
    return true;
}

static bool settings_name_volume(json_t *settings, const char *name)
{
    json_t *volumes = json_object_get(settings, "volumes");
    for (size_t i = 0; i < json_array_size(volumes); i++)
        if (!strcmp(text_member(json_array_get(volumes, i), "name", ""), name))
            return true;
    return false;
}

static bool settings_name_image(json_t *settings, const char *name)
{
    return !strcmp(text_member(settings, "image", ""), name);
}

/* The names of the VMs whose settings have that. */
static json_t *users_find(struct service *service, bool (*has)(json_t *settings, const char *name),
                          const char *name)
{
    json_t *users = json_array();
    service_lock(service);
    for (const struct vm *vm = service->vms; vm; vm = vm->next)
        if (has(record_settings(vm->record), name) || has(vm->pending_settings, name))
            json_array_append_new(users, json_string(vm->name));
    service_unlock(service);
    return users;
}

static void volumes_count(struct service *service, json_t *names, struct tally *tally)
{
    struct error unreadable;
    for (size_t i = 0; i < json_array_size(names); i++)
        item_count(tally, volume_path(service, "").text, item_text(names, i), &unreadable);
}

json_t *volumes_describe(struct service *service, struct error *error)
{
    json_t *volumes = volumes_list(service, error);
    struct tally tally = tally_begin();
    volumes_count(service, volumes, &tally);
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const char *name = item_text(volumes, i);
        json_t *used = json_object_get(json_array_get(tally.items, i), "used");
        json_array_set_new(volumes, i,
                           json_pack("{ss sO so}", "name", name, "used", used, "vms",
                                     users_find(service, settings_name_volume, name)));
    }
    json_decref(tally_end(&tally));
    return volumes;
}

json_t *space_describe(struct service *service, struct error *error)
{
    static const struct {
        const char *kind, *folder;
        bool has_names;
    } parts[] = {
        {"image", "images", true},
        {"vm", "vms", true},
        {"warm", "warm", false},
        {"downloads", DOWNLOADS_FOLDER, false},
        {"blobs", BLOB_CACHE_FOLDER, false},
        {"standalone", RUNS_FOLDER, false},
    };
    json_t *volumes = volumes_list(service, error);
    if (!volumes)
        return NULL;
    struct tally tally = tally_begin();
    volumes_count(service, volumes, &tally);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        struct path folder = path_join(service->folder.text, parts[i].folder);
        struct error absent; /* a folder that has never been needed */
        tally.kind = parts[i].kind;
        folder_visit(folder.text, parts[i].has_names ? item_count : file_count, &tally, &absent);
        if (!parts[i].has_names)
            item_add(&tally, NULL);
    }
    json_decref(volumes);
    return json_pack("{so sI sI}", "items", tally_end(&tally), "used", (json_int_t)tally.total,
                     "free", (json_int_t)service_free_space(service));
}

static bool volume_is_in_use(struct service *service, const char *name, struct error *error)
{
    json_t *users = users_find(service, settings_name_volume, name);
    bool is_in_use = json_array_size(users);
    if (is_in_use)
        error_set(error, ERR_VOLUME_IN_USE,
                  "VM %s has the volume %s; remove the VM, or `berth set` its --volume",
                  item_text(users, 0), name);
    json_decref(users);
    return is_in_use;
}

bool volume_remove_unused(struct service *service, const char *name, struct error *error)
{
    return volume_remove(service, name, volume_is_in_use, error);
}

/* A pull from a URL locks its part, and keeps the file's version beside that. */
static bool part_drop(const char *path, struct error *error)
{
    struct path version;
    snprintf(version.text, sizeof version.text, "%.*s.version", (int)(strrchr(path, '.') - path),
             path);
    uv_file file = file_open(path, UV_FS_O_RDWR, error);
    if (file < 0)
        return error->code == ERR_FILE_NOT_FOUND;
    bool ok = true;
    if (host_file_lock(file, true))
        ok = file_remove(version.text, error) && file_remove(path, error);
    file_close(file);
    return ok;
}

/* A pull from a registry claims the name of its folder, so a folder that is in use is skipped. */
static bool download_drop(void *service, const char *folder, const char *name, struct error *error)
{
    struct path path = path_join(folder, name);
    uv_stat_t status;
    if (!file_stat(path.text, &status, error))
        return error->code == ERR_FILE_NOT_FOUND;
    if ((status.st_mode & S_IFMT) != S_IFDIR)
        return strcmp(strrchr(name, '.') ?: "", ".part") != 0 || part_drop(path.text, error);
    if (!image_try_claim_name(service, name))
        return true;
    bool ok = file_remove(path.text, error);
    image_release_name(service, name);
    return ok;
}

static bool image_is_prunable(struct service *service, const char *name)
{
    struct error unreadable; /* such an image is kept */
    json_t *image = image_describe(service, name, &unreadable);
    json_t *users = users_find(service, settings_name_image, name);
    bool is_prunable =
        !json_array_size(users) && image_source_repeats(json_object_get(image, "source"));
    json_decref(users);
    json_decref(image);
    return is_prunable;
}

/* The claim keeps prune away from an image that is being pulled again. */
static bool image_prune(struct service *service, const char *name, json_t *removed,
                        struct error *error)
{
    if (!image_try_claim_name(service, name))
        return true;
    bool is_prunable = image_is_prunable(service, name);
    bool is_removed = is_prunable && image_remove(service, name, error);
    image_release_name(service, name);
    if (is_removed)
        json_array_append_new(removed, json_string(name));
    return !is_prunable || is_removed || error->code == ERR_IMAGE_NOT_FOUND;
}

static bool images_prune(struct service *service, json_t *removed, struct error *error)
{
    json_t *images = images_describe(service, error);
    bool ok = images;
    for (size_t i = 0; ok && i < json_array_size(images); i++)
        ok = image_prune(service, text_member(json_array_get(images, i), "name", ""), removed,
                         error);
    json_decref(images);
    return ok;
}

static bool volumes_prune(struct service *service, json_t *removed, struct error *error)
{
    json_t *names = volumes_list(service, error);
    bool ok = names;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        if (volume_remove_unused(service, item_text(names, i), error))
            json_array_append(removed, json_array_get(names, i));
        else
            ok = error->code == ERR_VOLUME_IN_USE || error->code == ERR_VOLUME_NOT_FOUND;
    }
    json_decref(names);
    return ok;
}

static int64_t space_used(struct service *service, struct error *error)
{
    json_t *space = space_describe(service, error);
    int64_t used = member_number(space, "used");
    json_decref(space);
    return used;
}

json_t *space_prune(struct service *service, bool has_images, bool has_volumes, struct error *error)
{
    struct path downloads = store_path(service, DOWNLOADS_FOLDER);
    int64_t before = space_used(service, error);
    json_t *report = json_object();
    json_t *images = member_array(report, "images"), *volumes = member_array(report, "volumes");
    warm_cache_clear(service);
    blob_cache_clear(service);
    standalone_sweep(service);
    bool ok =
        !file_exists(downloads.text) || folder_visit(downloads.text, download_drop, service, error);
    ok = ok && volumes_empty_trash(service, error);
    ok = ok && (!has_images || images_prune(service, images, error));
    ok = ok && (!has_volumes || volumes_prune(service, volumes, error));
    if (!ok) {
        json_decref(report);
        return NULL;
    }
    int64_t freed = before - space_used(service, error);
    json_object_set_new(report, "freed", json_integer(freed > 0 ? freed : 0));
    return report;
}
