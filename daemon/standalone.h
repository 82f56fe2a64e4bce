/* The service of one `berth run --standalone`. It has a folder of its own below the store's, and
 * ends with its standard input, which that command holds. Its workers end with it. */
#pragma once

#include "daemon/service/service.h"

/* As service_open(), in a new folder below the store. */
bool standalone_open(struct service *service, const char *store, json_t *configuration,
                     struct error *error);

/* Prints the folder, and has the service stop once it has cleaned up after its command. */
bool standalone_follow_input(struct service *service, struct error *error);

/* After the service has stopped: deletes the folder, unless a VM is kept in it. */
void standalone_close(struct service *service);

/* Deletes what killed runs have left in the store, but for VMs that were meant to be kept, and
 * those that have writes for a user's disk. */
void standalone_sweep(struct service *service);
