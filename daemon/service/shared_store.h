/* Images, volumes and caches lie in the store, which is a service's own folder. A standalone one
 * has a folder below the store's, and shares all that with others, so these locks reach across
 * processes.
 */
#pragma once

#include "daemon/service/service.h"

struct path store_path(const struct service *service, const char *name);

/* Held while an image, a volume or a cache's entry is opened, replaced or removed. */
void store_lock(struct service *service);
void store_unlock(struct service *service);

/* Waits for the lock on a file of that name, and returns the file to close. Where that cannot be
 * made, as on a full disk, work must go on without: the result is then -1. */
uv_file store_lock_file(const char *store, const char *name);

/* As that, but false at once if somebody else has it. */
bool store_try_lock_file(const char *store, const char *name, bool exclusive, uv_file *file);
