/* The store holds images, volumes and caches. It is the daemon's own folder. Standalone services
 * have folders below it and share its contents, so these locks work across processes. */
#pragma once

#include "daemon/service/service.h"

struct path store_path(const struct service *service, const char *name);

/* Held while an image, a volume or a cache's entry is opened, replaced or removed. */
void store_lock(struct service *service);
void store_unlock(struct service *service);

/* Waits for the lock file of that name, and returns it to be closed. If it cannot be created, as on
 * a full disk, this returns -1 and the caller goes on without the lock. */
uv_file store_lock_file(const char *store, const char *name);

/* As store_lock_file(), but returns false at once if another process has the lock. */
bool store_try_lock_file(const char *store, const char *name, bool exclusive, uv_file *file);
