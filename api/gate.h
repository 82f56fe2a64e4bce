/* A TCP listener in front of the HTTP server. Until a client has shown a valid token it costs no
 * thread, and none of its bytes reach the HTTP parser. It lasts as long as the process. */
#pragma once

#include <microhttpd.h>

#include "api/tokens.h"
#include "api/waiting.h"
#include "common/streams/tls.h"

enum {
    GATE_HEAD_LIMIT = 32 << 10,
    GATE_STRANGER_LIMIT = 512, /* connections that have not been let in */
    GATE_CONNECTION_LIMIT = 1024,
    GATE_TOKEN_LIMIT = 256, /* connections of one token */
};

struct gate_options {
    struct sockaddr_storage address;
    SSL_CTX *tls; /* NULL for plain HTTP */
    struct tokens *tokens;
    struct MHD_Daemon *http;
    struct waiting *waiting;
    unsigned greeting_timeout_s; /* for the handshake and the first request's headers */
    unsigned idle_timeout_s;
    _Atomic uint64_t *refusals; /* counts those turned away */
};

/* Gives the port, which the host picks if the address has 0. */
bool gate_open(const struct gate_options *options, int *port, struct error *error);
