/* One host file, at any offset and length whatever alignment the host demands. Calls block, and
 * any thread may make them. A full host disk fails with the code "no_space". */
#pragma once

#include <stdatomic.h>

#include "common/error.h"
#include "devices/block/data.h"
#include "host/disk.h"

#define BLOCK_FILE_BUFFERS_MAX 1024

/* What is under a file: the host, or a test's model of a drive. Results are as libuv's. */
struct block_storage_ops {
    int64_t (*transfer)(void *storage, bool write, const uv_buf_t *buffers, unsigned count,
                        uint64_t offset);
    int (*sync)(void *storage);
    int (*resize)(void *storage, uint64_t size);
    int (*punch)(void *storage, uint64_t offset, uint64_t size);
};

struct block_file {
    const struct block_storage_ops *ops;
    void *storage;
    uv_file descriptor; /* -1 unless the storage is the host's */
    struct host_disk_alignment alignment;
    _Atomic uint64_t size;
    uv_rwlock_t lock; /* held alone to resize, or to rewrite a host block for part of it */
    uv_mutex_t sync_lock;
    _Atomic uint64_t syncs_begun;
    int sync_failure;
};

void block_file_init(struct block_file *file, const struct block_storage_ops *ops, void *storage,
                     struct host_disk_alignment alignment, uint64_t size);
bool block_file_open(struct block_file *file, uv_file descriptor, struct error *error);
void block_file_close(struct block_file *file);

/* Whether the host would take this transfer as it is. */
bool block_file_accepts(const struct block_file *file, const uv_buf_t *buffers, unsigned count,
                        uint64_t offset);

/* Past the end of the file, reads give zeros and writes extend it. */
bool block_file_read(struct block_file *file, uint64_t offset, struct block_data data,
                     struct error *error);
bool block_file_write(struct block_file *file, uint64_t offset, struct block_data data,
                      struct error *error);

/* Frees host space. Where the host cannot, the range is zeroed only if it `must_be_zero`. */
bool block_file_clear(struct block_file *file, uint64_t offset, uint64_t size, bool must_be_zero,
                      struct error *error);
bool block_file_extend(struct block_file *file, uint64_t size, struct error *error);
bool block_file_sync(struct block_file *file, struct error *error);
