/* Keeps the latest crashes of workers, in crashes/ in the state folder. */
#pragma once

#include "daemon/service/service.h"
#include "host/crash.h"

/* Reads what a worker wrote, and makes it safe to use. False if there is no dump. */
bool crash_load(const char *path, struct host_crash *crash);

/* Consumes `facts`. `crash` may be NULL. */
void crashes_add(struct service *service, json_t *facts, const struct host_crash *crash);

/* Oldest first, each with its minidump if it has one. */
json_t *crashes_describe(struct service *service);
