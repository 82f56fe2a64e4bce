/* The HTTP server and its listeners. It lasts as long as the process. */
#pragma once

#include "api/http/connections.h"
#include "api/http/idempotency.h"
#include "api/http/memory_budget.h"
#include "api/http/tokens.h"
#include "common/streams/tls.h"

#define SERVER_CHANGE_LOG "changes.log"

enum { SERVER_DEFAULT_PORT = 7443, SERVER_MAX_ROUTES = 128, STATUS_CLASSES = 5 };

/* An HTTP server for local or for remote clients. Each has its own limit on connections. */
struct listener {
    struct server *server;
    struct MHD_Daemon *http;
    bool needs_token; /* or else whoever can connect is an admin */
};

struct server {
    struct service *service;
    const struct route *routes; /* ends with an entry that has no method */
    struct tokens tokens;
    struct idempotency idempotency;
    struct connections connections;
    struct memory_budget memory;
    struct listener local, network;
    uv_mutex_t change_log_lock;

    /* For /metrics; by a route's place in its table. */
    _Atomic uint64_t replies[SERVER_MAX_ROUTES][STATUS_CLASSES], microseconds[SERVER_MAX_ROUTES];
    _Atomic uint64_t refusals;

    struct path socket;
    struct path local_address; /* the socket, or a loopback URL */

    char url[320]; /* of the TLS listener; empty if there is none */
    struct tls_pin pin;
};

/* Starts the HTTP servers, which listen nowhere yet. */
bool server_open(struct server *server, struct service *service, const struct route *routes,
                 struct error *error);

/* Listens for programs on this host, as host/local.h describes. */
bool server_listen_local(struct server *server, struct error *error);

/* `address` is HOST, HOST:PORT, [IPV6]:PORT or :PORT. Every request there needs a token. */
bool server_listen_tcp(struct server *server, const char *address, bool is_secure, int *port,
                       struct error *error);
