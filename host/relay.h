/* Moves bytes to and from a channel whose other end may stall, such as a paused guest. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* How long a stalled call waits before it returns, or asks whether to keep waiting. */
enum { HOST_STALL_MS = 200 };

/* Whatever comes within HOST_STALL_MS: its size, UV_ETIMEDOUT for nothing, or 0 at the end. A
 * broken connection has ended too. */
int64_t host_channel_read_some(uv_file connection, void *data, size_t size);

/* Sends all of `data`, and asks `keeps_waiting` after each stall. Returns 0, UV_ECANCELED if that
 * said no, or UV_EPIPE. */
int host_channel_send_patiently(uv_file connection, const void *data, size_t size,
                                bool (*keeps_waiting)(void *context), void *context);

/* As host_channel_finish_sending(), which on Windows waits until all is read. Returns false if
 * `keeps_waiting` said no. */
bool host_channel_finish_patiently(uv_file connection, bool (*keeps_waiting)(void *context),
                                   void *context);

enum { HOST_RELAY_PIECE_SIZE = 128 << 10 };

/* Follows the protocol that a relay carries. Its two directions may run on different threads. */
struct host_relay_filter {
    /* Sees what `near` sends. */
    void (*observe)(struct host_relay_filter *filter, const void *data, size_t size);
    /* Gets each piece from `far`, with a count as from host_channel_read_some(). Returns the bytes
     * for `near`, which stay valid until the next call. Setting `*is_last` ends the relay. */
    uv_buf_t (*pass)(struct host_relay_filter *filter, const void *data, int64_t count,
                     bool *is_last);
    void (*destroy)(struct host_relay_filter *filter); /* for the filter's owner */
};

/* Copies both ways between a stream socket and a channel's connection, passing on the end of
 * `near`'s data, until `far` has no more to say or `near` has gone. Closes neither. `filter` may be
 * NULL. */
void host_sockets_relay(uv_os_sock_t near, uv_file far, struct host_relay_filter *filter);
