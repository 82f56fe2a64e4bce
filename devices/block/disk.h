/* An open disk. It has a thread, whose loop drives the ring and hears from libuv's pool. */
#pragma once

#include "devices/block/image.h"
#include "devices/block/request.h"
#include "host/bell.h"
#include "host/ring.h"

struct block {
    struct block_image *image;
    struct block_image *next;           /* prepared to go on top */
    struct block_image *_Atomic frozen; /* the former top, until it has been synced */
    bool host_cache;
    bool cdrom;
    char serial[BLOCK_SERIAL_MAX + 1];
    _Atomic unsigned failures;

    uv_thread_t thread;
    uv_loop_t loop;
    uv_async_t wake;
    struct host_ring *ring;
    unsigned in_ring;
    uv_idle_t poller;
    uint64_t polling_end;

    struct host_bell *bell; /* or NULL */
    uv_mutex_t bell_lock;   /* held while the handler runs */
    void (*bell_handler)(void *controller);
    void *controller;

    uv_mutex_t lock;
    uv_cond_t idle;
    struct block_request *waiting, **waiting_end;
    unsigned in_flight[2]; /* by the era in which they were submitted */
    unsigned large_reads, hand_overs_left;
    bool era;
    bool closing;
};

void block_start_waiting(uv_async_t *wake);
host_ring_callback block_ring_finished;
