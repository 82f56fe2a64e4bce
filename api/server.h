/* The HTTP server and its listeners. It lasts as long as the process. */
#pragma once

#include "api/repeat.h"
#include "api/tokens.h"
#include "api/waiting.h"
#include "common/streams/tls.h"

#define SERVER_CHANGE_LOG "changes.log"

enum { SERVER_DEFAULT_PORT = 7443, SERVER_MAX_ROUTES = 128, STATUS_CLASSES = 5 };

/* One way in, with a limit on connections of its own. */
struct entrance {
    struct server *server;
    struct MHD_Daemon *http;
    bool needs_token; /* or else whoever can connect is an admin */
};

struct server {
    struct service *service;
    struct tokens tokens;
    struct repeats repeats;
    struct waiting waiting;
    struct entrance local, network;
    uv_mutex_t change_log_lock;

    /* For /metrics; by a route's place in its table. */
    _Atomic uint64_t replies[SERVER_MAX_ROUTES][STATUS_CLASSES], microseconds[SERVER_MAX_ROUTES];
    _Atomic uint64_t refusals;

    struct path socket;
    struct path local_address; /* that, or a loopback URL */

    char url[320]; /* of the TLS listener; empty if there is none */
    struct tls_pin pin;
};

/* See host/local.h. */
bool server_listen_local(struct server *server, struct error *error);

/* `address` is HOST, HOST:PORT, [IPV6]:PORT or :PORT. Every request there needs a token. */
bool server_listen_tcp(struct server *server, const char *address, bool is_secure, int *port,
                       struct error *error);

/* Listens locally, and where the configuration says. */
bool server_start(struct server *server, struct service *service, struct error *error);
