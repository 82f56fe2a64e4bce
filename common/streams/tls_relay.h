/* Joins an outer TCP connection, with or without TLS, to an inner local socket, so that code which
 * knows only plain sockets can serve or use it. It runs on a loop, in constant memory.
 *
 * TLS's closing alert is a half-close, and the end of TCP under it a hang-up. */
#pragma once

#include "common/streams/tls.h"

enum { TLS_RELAY_BUFFER_SIZE = 64 << 10 };

struct tls_relay_end {
    uv_poll_t poll;
    uv_os_sock_t socket;
    BIO *stream;
    int events;
    bool is_broken; /* what is meant for it is dropped */
};

struct tls_relay_flow {
    size_t start, end;
    bool has_ended, has_passed_end;
    char bytes[TLS_RELAY_BUFFER_SIZE];
};

/* The owner zeroes it, and sets the members up to `on_closed`. */
struct tls_relay {
    bool is_server;
    /* Called while there is no inner socket. `inward` holds all that has arrived. */
    void (*on_early_data)(struct tls_relay *relay);
    void (*on_closed)(struct tls_relay *relay);

    SSL *tls;
    unsigned open_polls;
    bool is_closing;
    bool has_moved; /* bytes have been relayed since the owner last cleared this */
    struct tls_relay_end outer, inner;
    struct tls_relay_flow inward, outward;
};

/* Takes `tls`, which may be NULL, but never closes `socket`. After a failure nothing is left to
 * close. */
bool tls_relay_open(struct tls_relay *relay, uv_loop_t *loop, uv_os_sock_t socket, SSL *tls);

/* Makes the inner connection, and gives its other end, a blocking socket. */
bool tls_relay_connect(struct tls_relay *relay, uv_os_sock_t *other_end);

/* Sends the text and ends, instead of connecting. */
void tls_relay_answer(struct tls_relay *relay, const char *text);

/* Moves what can be moved. The owner calls it to begin, and after connecting or answering outside
 * on_early_data(). */
void tls_relay_run(struct tls_relay *relay);

void tls_relay_close(struct tls_relay *relay);
