/* Brings each VM's record and its worker into agreement, and does the work that nobody waits for:
 * recovery, expiry, unfinished removals and compaction. */
#pragma once

#include "daemon/service/service.h"

/* Loads the VMs of a service that has just been opened, and takes charge of them. */
bool reconciler_open(struct service *service, struct error *error);

/* Saves the list of verified files. */
void reconciler_close(void);
