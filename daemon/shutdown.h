/* VMs across a restart of the host. Both calls block; neither may come from the loop's thread. */
#pragma once

#include "daemon/service/service.h"

/* Saves every running or paused VM. Goes on after a failure, and reports the first. */
bool vms_save_all(struct service *service, struct error *error);

/* Continues those that were running when vms_save_all() saved them and, once for each boot of the
 * host, starts those set to autostart. */
void vms_start_due(void *service);
