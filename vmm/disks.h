/* A machine's open disks: MACHINE_MAX_DISKS of them, NULL where there is none. */
#pragma once

#include "devices/block/block.h"
#include "vmm/config.h"

/* Close them after a failure too. */
bool disks_open(struct block **disks, const struct machine_config *config, struct error *error);
void disks_close(struct block **disks);
bool disks_sync(struct block **disks, struct error *error);

/* As the calls in devices/block/block.h. `overlays` has a file or MACHINE_NO_FILE for each disk. */
bool disks_are_idle(struct block **disks);
bool disks_await_earlier(struct block **disks);
bool disks_prepare_push(struct block **disks, const uv_file *overlays, struct error *error);
void disks_cancel_push(struct block **disks);
void disks_push(struct block **disks);
bool disks_sync_frozen(struct block **disks, struct error *error);

/* `*changed` counts the disks, from the first, that now use the files in `config`. */
bool disks_restack(struct block **disks, const struct machine_config *config, unsigned *changed,
                   struct error *error);
