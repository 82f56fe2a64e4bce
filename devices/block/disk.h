/* An open disk. It has a thread, whose loop drives the ring and hears from libuv's pool. */
#pragma once

#include "devices/block/image.h"
#include "devices/block/request.h"
#include "host/ring.h"

struct block {
    struct block_image *image;
    bool host_cache;
    bool cdrom;
    char serial[BLOCK_SERIAL_MAX + 1];
    _Atomic unsigned failures;

    uv_thread_t thread;
    uv_loop_t loop;
    uv_async_t wake;
    struct host_ring *ring;

    uv_mutex_t lock;
    uv_cond_t idle;
    struct block_request *waiting, **waiting_end;
    unsigned in_flight;
    bool closing;
};

void block_start_waiting(uv_async_t *wake);
host_ring_callback block_ring_finished;
