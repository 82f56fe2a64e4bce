/* Takes away the folders of VMs, images and cached boots. */
#pragma once

#include "daemon/service/service.h"

/* Moves the folder aside in one step, then deletes its contents. */
bool store_discard(struct service *service, const char *folder, struct error *error);

/* Deletes a folder of service_scratch(). A failure is logged, and the next daemon tries again. */
void store_discard_scratch(const char *folder);
