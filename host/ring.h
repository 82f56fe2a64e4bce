/* File reads and writes that need no thread each: io_uring. Use a ring on its loop's thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct host_ring;

struct host_ring_result {
    void *tag;
    int status; /* bytes moved, or a negative error number */
};

typedef void host_ring_callback(void *context, const struct host_ring_result *results,
                                unsigned count);

/* NULL where the host has none or forbids it, as many containers do. */
struct host_ring *host_ring_create(uv_loop_t *loop, host_ring_callback *callback, void *context);

/* The ring must be idle. It is freed in the loop's next iteration. */
void host_ring_destroy(struct host_ring *ring);

/* False when the ring is full. It may start at once. `buffers` must last until the result comes. */
bool host_ring_add(struct host_ring *ring, bool write, uv_file file, const uv_buf_t *buffers,
                   unsigned count, uint64_t offset, void *tag);

/* Starts all that was added. */
void host_ring_submit(struct host_ring *ring);
