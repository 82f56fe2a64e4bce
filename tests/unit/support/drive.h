/* A model of a host file on a drive: it demands alignment, can fill up or fail, and remembers every
 * change, so that a test can see what a power cut at any moment would have left. */
#pragma once

#include "devices/block/image.h"
#include "devices/block/request.h"

struct drive {
    uv_mutex_t lock; /* hold it to keep requests in flight */
    uint32_t alignment;
    _Atomic int write_failure, read_failure, sync_failure; /* libuv errors, or 0 */
    _Atomic unsigned misaligned, syncs;
    uint8_t *bytes, *first_bytes;
    size_t size, first_size;
    struct drive_change *changes;
    size_t change_count;
};

/* `bytes` may be NULL for zeros. */
struct drive *drive_create(const void *bytes, size_t size, uint32_t alignment);
void drive_destroy(struct drive *drive);

struct block_image *drive_open(struct drive *drive, enum block_format format, bool writable,
                               struct block_image *below);
struct block *drive_open_disk(struct drive *drive, struct block_config config); /* raw */

/* The drive after a cut that follows `changes` changes. Of those not synced, random sectors last.
 */
struct drive *drive_after_power_cut(const struct drive *drive, size_t changes, unsigned *seed);
