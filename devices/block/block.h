/* A disk in a running machine. It outlives its controller, so it can stay open over a reboot. */
#pragma once

#include "devices/block/format.h"

#define BLOCK_SERIAL_MAX 20

struct block;

struct block_config {
    const struct block_layer *layers; /* only the first is written */
    unsigned layer_count;
    bool read_only;
    bool cdrom;         /* implies read_only; for virtio-scsi and AHCI */
    bool host_cache;    /* otherwise direct I/O */
    bool thread_pool;   /* use libuv's pool even where the host has a faster way */
    const char *serial; /* shown to the guest and named in errors, such as "disk0" */
};

/* The descriptors stay the caller's, to close after block_close(). Each must be an open of its
 * own, not shared with another disk, as the cache policy is set on it. */
struct block *block_open(const struct block_config *config, struct error *error);
void block_close(struct block *block);

/* Puts every finished write on the drive. Call it with the controller paused, before a save. */
bool block_sync(struct block *block, struct error *error);

bool block_is_idle(struct block *block);

/* Waits for the requests now in flight, while new ones come and go, and returns whether there were
 * any. One thread at a time may call it. */
bool block_await_earlier(struct block *block);

/* Puts an empty qcow2 image on top, so that the former top is never written again. Only the push
 * needs the controller paused, and it does not wait for the drive: block_sync_frozen() does that
 * afterwards, on any thread, as does a guest's flush. With nothing prepared a push does nothing. */
bool block_prepare_push(struct block *block, uv_file overlay, struct error *error);
void block_cancel_push(struct block *block);
void block_push(struct block *block);
bool block_sync_frozen(struct block *block, struct error *error);

/* Syncs the disk, with the controller paused, and changes to other layers that show the same. The
 * former files are then free to close. A failure leaves it as it was. */
bool block_restack(struct block *block, const struct block_layer *layers, unsigned count,
                   struct error *error);

/* A descriptor by which a guest's doorbell can wake the disk's own thread, with no other thread
 * in between. Negative where the host has none. */
uv_file block_doorbell(const struct block *block);

/* Sets what that thread then calls. NULL removes this controller's handler, once it has returned.
 */
void block_on_doorbell(struct block *block, void (*handler)(void *controller), void *controller);

uint64_t block_size(const struct block *block); /* whole sectors */
bool block_is_read_only(const struct block *block);
bool block_is_cdrom(const struct block *block);
const char *block_serial(const struct block *block);
