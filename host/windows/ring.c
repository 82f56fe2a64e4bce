/* Windows has no ring, so libuv's pool does the work. */
#include "host/ring.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct host_ring *host_ring_create(uv_loop_t *loop, host_ring_callback *callback, void *context)
{
    return NULL;
}

void host_ring_destroy(struct host_ring *ring)
{
}

bool host_ring_add(struct host_ring *ring, bool write, uv_file file, const uv_buf_t *buffers,
                   unsigned count, uint64_t offset, void *tag)
{
    return false;
}

void host_ring_submit(struct host_ring *ring)
{
}
