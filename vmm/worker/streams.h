/* Connections that stay open after their reply: each gets a copy of what the worker sends. */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct worker_stream;

/* Starts zeroed, apart from the first three members. */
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

/* Offers the input that had no room again. */
void worker_streams_retry(struct worker_streams *streams);

/* Ends each stream once its peer has all that was sent, or at once. */
void worker_streams_finish(struct worker_streams *streams);
void worker_streams_close(struct worker_streams *streams);
