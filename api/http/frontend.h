/* The TCP and TLS front end of the HTTP server. Until a client has shown a valid token it costs no
 * thread, and none of its bytes reach the HTTP parser. It lasts as long as the process. */
#pragma once

#include <microhttpd.h>

#include "api/http/connections.h"
#include "common/streams/tls.h"

enum {
    FRONTEND_UNAUTHENTICATED_LIMIT = 512, /* connections that have shown no token yet */
    FRONTEND_CONNECTION_LIMIT = 1024,
};

struct frontend_options {
    struct sockaddr_storage address;
    SSL_CTX *tls; /* NULL for plain HTTP */
    struct tokens *tokens;
    struct MHD_Daemon *http;
    struct connections *connections;
    unsigned head_timeout_s; /* for the handshake and the first request's headers */
    unsigned idle_timeout_s;
    _Atomic uint64_t *refusals; /* counts the clients that were refused */
};

/* Returns the port, which the host picks if the address has 0. */
bool frontend_open(const struct frontend_options *options, int *port, struct error *error);
