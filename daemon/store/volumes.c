#include "daemon/store/volumes.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "daemon/service/fields.h"
#include "daemon/service/shared_store.h"
#include "host/folder.h"

/* Volumes that are being deleted lie here, under a name that no volume can have. */
#define TRASH ".removed"

struct path volume_path(const struct service *service, const char *name)
{
    return path_join(store_path(service, "volumes").text, name);
}

/* Windows takes names that differ in letter case, or by a last dot, for the same. */
static bool volume_name_check(const char *name, struct error *error)
{
    for (const char *at = name; *at; at++)
        if (isupper((unsigned char)*at))
            return error_set(error, ERR_INVALID_NAME, "the volume name %s must be in lower case",
                             name);
    if (!name_check("volume name", name, error))
        return false;
    return name[strlen(name) - 1] != '.' ||
           error_set(error, ERR_INVALID_NAME, "the volume name %s must not end in a dot", name);
}

/* A volume gets the mode of an ordinary folder, which programs expect; its parent keeps other users
 * out. A guest may change the mode, so the owner's rights are put back, or the service and every
 * later VM would be locked out. */
static bool volume_prepare(const char *path, struct error *error)
{
    enum { ORDINARY = 0755, OWNER_ALL = 0700, ALL_MODES = 07777 };
    uv_stat_t status;
    if (!file_exists(path))
        return folder_create(path, error) && file_set_mode(path, ORDINARY, error);
    if (!file_stat(path, &status, error))
        return false;
    return (status.st_mode & OWNER_ALL) == OWNER_ALL ||
           file_set_mode(path, (int)(status.st_mode & ALL_MODES) | OWNER_ALL, error);
}

static bool volume_try_lock(const struct service *service, const char *name, bool exclusive,
                            uv_file *lock)
{
    char claim[PATH_LIMIT];
    snprintf(claim, sizeof claim, "volume-%s", name);
    return store_try_lock_file(service->store.text, claim, exclusive, lock);
}

static bool is_free_of_runs(const struct service *service, const char *name, struct error *error)
{
    uv_file lock;
    bool is_free = volume_try_lock(service, name, true, &lock);
    file_close(lock);
    return is_free ||
           error_set(error, ERR_VOLUME_IN_USE, "a standalone run has the volume %s", name);
}

uv_file volume_open(struct service *service, const char *name, struct error *error)
{
    if (!volume_name_check(name, error))
        return -1;
    struct path path = volume_path(service, name);
    store_lock(service);
    /* Other services cannot see a standalone run's VM, so the run holds a shared lock until it
     * ends. */
    if (service->is_standalone)
        volume_try_lock(service, name, false, &(uv_file){0});
    uv_file folder = volume_prepare(path.text, error) ? host_folder_open(path.text, error) : -1;
    store_unlock(service);
    return folder;
}

static bool name_add(void *names, const char *folder, const char *name, struct error *error)
{
    (void)folder;
    if (name_check("", name, error))
        json_array_append_new(names, json_string(name));
    return true;
}

json_t *volumes_list(struct service *service, struct error *error)
{
    struct path folder = volume_path(service, "");
    json_t *names = json_array();
    if (!file_exists(folder.text) || folder_visit(folder.text, name_add, names, error))
        return names;
    json_decref(names);
    return NULL;
}

struct trash {
    struct path folder;
    uint64_t count; /* of what has been moved there */
};

/* Subfolders are moved to the top of the trash and not entered, so that trees of any depth or path
 * length can be deleted. */
static bool entry_discard(void *context, const char *folder, const char *name, struct error *error)
{
    struct trash *trash = context;
    struct path path = path_join(folder, name);
    uv_stat_t status;
    if (!file_stat_link(path.text, &status, error))
        return false;
    if ((status.st_mode & S_IFMT) != S_IFDIR)
        return file_remove(path.text, error);
    char place[48];
    snprintf(place, sizeof place, "%llx-%llx", (unsigned long long)uv_hrtime(),
             (unsigned long long)trash->count++);
    /* Go, for one, makes the folders of its cache read-only. */
    return file_set_mode(path.text, 0700, error) &&
           file_move(path.text, path_join(trash->folder.text, place).text, error);
}

static bool folder_discard(void *trash, const char *parent, const char *name, struct error *error)
{
    struct path path = path_join(parent, name);
    return folder_visit(path.text, entry_discard, trash, error) && file_remove(path.text, error);
}

bool volumes_empty_trash(struct service *service, struct error *error)
{
    struct trash trash = {volume_path(service, TRASH), 0};
    uv_mutex_lock(&service->trash_lock);
    bool ok = true;
    for (bool has_more = file_exists(trash.folder.text); ok && has_more;) {
        uint64_t before = trash.count;
        ok = folder_visit(trash.folder.text, folder_discard, &trash, error);
        has_more = trash.count != before;
    }
    uv_mutex_unlock(&service->trash_lock);
    return ok;
}

static bool volume_discard(struct service *service, const char *name, volume_user_finder *is_in_use,
                           struct error *error)
{
    struct trash trash = {volume_path(service, TRASH), 0};
    if (!file_exists(volume_path(service, name).text))
        return error_set(error, ERR_VOLUME_NOT_FOUND,
                         "there is no volume named %s; `berth volume ls` lists them", name);
    if (is_in_use(service, name, error) || !is_free_of_runs(service, name, error) ||
        !folder_create(trash.folder.text, error))
        return false;
    return entry_discard(&trash, volume_path(service, "").text, name, error);
}

bool volume_remove(struct service *service, const char *name, volume_user_finder *is_in_use,
                   struct error *error)
{
    if (!volume_name_check(name, error))
        return false;
    store_lock(service);
    bool ok = volume_discard(service, name, is_in_use, error);
    store_unlock(service);
    return ok && volumes_empty_trash(service, error);
}
