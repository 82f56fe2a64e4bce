#include "daemon/store/verified.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/shared_store.h"
#include "host/clock.h"

/* Files that others delete leave their entries behind, so the list starts afresh at this size. */
enum { ENTRY_LIMIT = 100000, FILE_LIMIT = 16 << 20 };

static struct {
    uv_mutex_t lock;
    json_t *entries; /* by inode number: {stamp, is_intact} */
    bool is_dirty;
    struct path path;
    const char *store; /* set if other processes have the list too */
    uv_file store_lock;
} list;

struct stamp {
    char inode[24];
    char text[72];
};

static void list_create(void)
{
    uv_mutex_init(&list.lock);
    list.entries = json_object();
}

static void list_read(void)
{
    struct error missing;
    size_t size;
    char *text = file_load(list.path.text, FILE_LIMIT, &size, &missing);
    json_object_clear(list.entries);
    if (text)
        json_object_update_new(list.entries, json_loadb(text, size, 0, NULL));
    free(text);
}

/* Frees the text. The file is written in place and not synced. That is safe, because a list that a
 * crash has cut off does not parse and so counts as empty. */
static void list_write(char *text)
{
    if (!text)
        return;
    struct error error;
    const char *path = list.path.text;
    uv_file file = file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, &error);
    if (file < 0 || !file_check(file_write(file, text, strlen(text)), "write", path, &error))
        error_log(&error, "cannot note which files are verified");
    file_close(file);
    free(text);
}

/* NULL if nothing has changed. */
static char *changes_take(void)
{
    char *text = list.is_dirty ? json_dumps(list.entries, JSON_COMPACT) : NULL;
    list.is_dirty = false;
    return text;
}

/* Each new link changes a file's stamp, so processes that share files must share the list. */
static void list_lock(void)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, list_create);
    uv_mutex_lock(&list.lock);
    if (list.store) {
        list.store_lock = store_lock_file(list.store, "verified");
        list_read();
    }
}

static void list_unlock(void)
{
    if (list.store) {
        list_write(changes_take());
        file_close(list.store_lock);
    }
    uv_mutex_unlock(&list.lock);
}

static struct stamp stamp_of(const uv_stat_t *status)
{
    struct stamp stamp;
    snprintf(stamp.inode, sizeof stamp.inode, "%" PRIu64, status->st_ino);
    snprintf(stamp.text, sizeof stamp.text, "%" PRIu64 " %ld.%09ld %" PRId64, status->st_size,
             status->st_mtim.tv_sec, status->st_mtim.tv_nsec, host_file_change_time(status));
    return stamp;
}

/* With the lock held. The file's entry, or NULL if it has none or has changed. */
static json_t *entry_find(const char *path, uv_stat_t *status)
{
    struct error missing;
    if (!file_stat(path, status, &missing)) {
        *status = (uv_stat_t){0};
        return NULL;
    }
    struct stamp stamp = stamp_of(status);
    json_t *entry = json_object_get(list.entries, stamp.inode);
    return strcmp(text_member(entry, "stamp", ""), stamp.text) == 0 ? entry : NULL;
}

static void entry_set(json_t *entry, const char *key, json_t *value)
{
    json_object_set_new(entry, key, value);
    list.is_dirty = true;
}

static void entry_remove(const uv_stat_t *status)
{
    if (json_object_del(list.entries, stamp_of(status).inode) == 0)
        list.is_dirty = true;
}

void verified_load(const struct service *service)
{
    list_lock();
    list.path =
        store_path(service, service->is_standalone ? "verified-runs.json" : "verified.json");
    list_read();
    list_unlock();
    list.store = service->is_standalone ? service->store.text : NULL;
}

void verified_save(void)
{
    if (list.store)
        return;
    list_lock();
    char *text = changes_take();
    list_unlock();
    list_write(text);
}

bool verified_has(const char *path)
{
    uv_stat_t status;
    list_lock();
    bool is_intact = member_is_on(entry_find(path, &status), "is_intact");
    list_unlock();
    return is_intact;
}

void verified_begin(const char *path)
{
    uv_stat_t status;
    list_lock();
    if (!entry_find(path, &status) && status.st_nlink) {
        struct stamp stamp = stamp_of(&status);
        if (json_object_size(list.entries) >= ENTRY_LIMIT)
            json_object_clear(list.entries);
        json_object_set_new(list.entries, stamp.inode, json_pack("{ss}", "stamp", stamp.text));
        list.is_dirty = true;
    }
    list_unlock();
}

void verified_end(const char *path, bool is_intact)
{
    uv_stat_t status;
    list_lock();
    json_t *entry = entry_find(path, &status);
    if (entry && is_intact)
        entry_set(entry, "is_intact", json_true());
    else
        entry_remove(&status);
    list_unlock();
}

void verified_add(const char *path)
{
    verified_begin(path);
    verified_end(path, true);
}

void verified_forget(const char *path)
{
    verified_end(path, false);
}

bool verified_link(const char *from, const char *to, struct error *error)
{
    uv_stat_t status;
    struct error missing;
    list_lock();
    json_t *entry = entry_find(from, &status);
    bool ok = file_link(from, to, error);
    if (ok && entry && file_stat(to, &status, &missing))
        entry_set(entry, "stamp", json_string(stamp_of(&status).text));
    list_unlock();
    return ok;
}

/* With the lock held. Removing a link changes the file's stamp. Its other names are not known, so
 * the new stamp is read from a descriptor that is opened first. */
static bool shared_remove(const char *path, json_t *entry, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    bool ok = file_remove(path, error);
    if (file < 0)
        return ok;
    uv_fs_t request;
    if (uv_fs_fstat(NULL, &request, file, NULL) == 0)
        entry_set(entry, "stamp", json_string(stamp_of(&request.statbuf).text));
    uv_fs_req_cleanup(&request);
    file_close(file);
    return ok;
}

bool verified_remove(const char *path, struct error *error)
{
    uv_stat_t status;
    list_lock();
    json_t *entry = entry_find(path, &status);
    if (entry && status.st_nlink > 1 && host_file_change_time(&status)) {
        bool ok = shared_remove(path, entry, error);
        list_unlock();
        return ok;
    }
    if (status.st_nlink == 1)
        entry_remove(&status);
    list_unlock();
    return file_remove(path, error); /* which is slow for a last link, so not under the lock */
}
