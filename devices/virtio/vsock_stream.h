/* The host's side of one vsock stream: a pipe, and a buffer for each direction. */
#pragma once

#include "devices/dma.h"

#define VSOCK_BUFFER_SIZE (256 * 1024)

struct vsock_stream {
    struct vsock_stream *next;
    uv_async_t *wake; /* signalled whenever the pipe has moved */

    /* The device's. */
    uint32_t host_port, guest_port;
    enum { VSOCK_NEW, VSOCK_CALLING, VSOCK_OPEN, VSOCK_ENDED } stage;
    uint32_t guest_room, guest_consumed, sent;
    uint32_t passed_on_reported;
    bool credit_asked, host_end_reported, guest_done, is_users;

    /* Towards the guest. */
    uint32_t input_start, input_end;
    bool host_done; /* nothing more will be added to the input */

    /* Towards the host. Both counts wrap around. */
    uint32_t received, passed_on;
    bool broken; /* the host takes no more */

    bool has_pipe, reading, shut_down;
    uint32_t writing;
    uv_pipe_t pipe;
    uv_write_t write;
    uv_shutdown_t shutdown;
    uint8_t input[VSOCK_BUFFER_SIZE], output[VSOCK_BUFFER_SIZE];
};

/* Takes over `connection`, also when it fails and returns NULL. */
struct vsock_stream *vsock_stream_create(uv_async_t *wake, uv_file connection, const void *preface,
                                         size_t size);
void vsock_stream_destroy(struct vsock_stream *stream);

/* Queues the guest's bytes. False if they are more than its credit allowed. */
bool vsock_stream_put(struct vsock_stream *stream, const struct dma_list *bytes, uint64_t offset,
                      uint32_t size);

/* Starts whatever reading and writing the buffers now allow. */
void vsock_stream_pump(struct vsock_stream *stream);
