#include "daemon/service/shared_store.h"

#include "host/lock.h"

enum { LOCK_POLL_MS = 1 };

struct path store_path(const struct service *service, const char *name)
{
    return path_join(service->store.text, name);
}

static uv_file lock_file_open(const char *store, const char *name)
{
    struct error error;
    struct path folder = path_join(store, "locks"), path = path_join(folder.text, name);
    uv_file file = file_open(path.text, UV_FS_O_RDWR, &error);
    if (file < 0 && folder_create(folder.text, &error))
        file = file_open(path.text, UV_FS_O_RDWR | UV_FS_O_CREAT, &error);
    if (file < 0)
        error_log(&error, "going on without a lock against standalone runs");
    return file;
}

uv_file store_lock_file(const char *store, const char *name)
{
    uv_file file = lock_file_open(store, name);
    while (file >= 0 && !host_file_lock(file, true))
        uv_sleep(LOCK_POLL_MS);
    return file;
}

bool store_try_lock_file(const char *store, const char *name, bool exclusive, uv_file *file)
{
    *file = lock_file_open(store, name);
    if (*file < 0 || host_file_lock(*file, exclusive))
        return true;
    file_close(*file);
    *file = -1;
    return false;
}

void store_lock(struct service *service)
{
    uv_mutex_lock(&service->store_lock);
    service->store_lock_file = store_lock_file(service->store.text, "store");
}

void store_unlock(struct service *service)
{
    file_close(service->store_lock_file);
    uv_mutex_unlock(&service->store_lock);
}
