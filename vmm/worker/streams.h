/* Connections that stay open after their reply: each gets a copy of what the worker sends. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct worker_stream;

/* The caller zeroes it, and sets `loop`, `input` and `context`. */
struct worker_streams {
    uv_loop_t *loop;
    /* Takes what a peer sent and returns how much it had room for; NULL discards it all. */
    size_t (*input)(void *context, const uint8_t *bytes, size_t size);
    void *context;
    struct worker_stream *first;
};

/* Takes over the connection. */
void worker_streams_add(struct worker_streams *streams, uv_file connection);

/* A peer that falls 4 MiB behind is cut off, so that it cannot hold up the guest. */
void worker_streams_send(struct worker_streams *streams, const void *bytes, size_t size);

/* Offers pending input again, once the receiver has room. */
void worker_streams_retry(struct worker_streams *streams);

/* Closes each stream once its peer has received all that was sent. */
void worker_streams_finish(struct worker_streams *streams);

/* Closes each stream at once. */
void worker_streams_close(struct worker_streams *streams);
