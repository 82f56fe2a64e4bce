/* Joins an outer TCP connection, with or without TLS, to an inner local socket, so that code which
 * knows only plain sockets can serve or use it. It runs on a loop, in constant memory.
 *
 * TLS's closing alert is a half-close, and the end of TCP under it a hang-up. */
#pragma once

#include "common/streams/tls.h"

enum { BRIDGE_BUFFER_SIZE = 64 << 10 };

struct bridge_end {
    uv_poll_t poll;
    uv_os_sock_t socket;
    BIO *stream;
    int events;
    bool is_broken; /* what is meant for it is dropped */
};

struct bridge_flow {
    size_t start, end;
    bool has_ended, has_passed_end;
    char bytes[BRIDGE_BUFFER_SIZE];
};

/* The owner zeroes it, and sets the members up to `on_closed`. */
struct bridge {
    bool is_server;
    /* While there is no inner socket: `inward` holds all that has arrived. */
    void (*on_greeting)(struct bridge *bridge);
    void (*on_closed)(struct bridge *bridge);

    SSL *tls;
    unsigned open_polls;
    bool is_closing;
    bool has_moved; /* bytes, since the owner cleared this */
    struct bridge_end outer, inner;
    struct bridge_flow inward, outward;
};

/* Takes `tls`, which may be NULL, but never closes `socket`. After a failure nothing is left to
 * close. */
bool bridge_open(struct bridge *bridge, uv_loop_t *loop, uv_os_sock_t socket, SSL *tls);

/* Makes the inner connection, and gives its other end, a blocking socket. */
bool bridge_connect(struct bridge *bridge, uv_os_sock_t *other_end);

/* In place of connecting: sends the text, and ends. */
void bridge_answer(struct bridge *bridge, const char *text);

/* Moves what can be moved. The owner calls it to begin, and after connecting or answering outside
 * on_greeting(). */
void bridge_run(struct bridge *bridge);

void bridge_close(struct bridge *bridge);
