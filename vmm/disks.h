/* A machine's open disks: MACHINE_MAX_DISKS of them, NULL where there is none. */
#pragma once

#include "devices/block/block.h"
#include "vmm/config.h"

/* Close them after a failure too. */
bool disks_open(struct block **disks, const struct machine_config *config, struct error *error);
void disks_close(struct block **disks);
bool disks_sync(struct block **disks, struct error *error);
