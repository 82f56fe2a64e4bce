/* What the front end and the HTTP server's threads both know about each TCP connection. Every call
 * may come from any thread. */
#pragma once

#include "api/http/tokens.h"

enum { CONNECTIONS_PER_TOKEN = 256 };

struct connection_state {
    /* The token of the latest request. A proxy or a client's pool may send each with another. */
    char secret[TOKEN_SECRET_SIZE];
    char name[PRINCIPAL_NAME_SIZE];
    /* The client waits for the service, and so is not idle. libmicrohttpd's own timeout cannot
     * tell: from version 1.0 on, it ignores a request to lift it for one connection's thread. */
    bool is_waiting;
};

/* The front end owns it. */
struct connection {
    struct connection *next;
    uv_os_sock_t socket; /* the HTTP server's end */
    struct connection_state state;
};

struct connections {
    uv_mutex_t lock;
    struct connection *list;
};

void connections_init(struct connections *all);

/* For the front end. Adding fails if the token has too many. It may remove one that it never
 * added. */
bool connections_add(struct connections *all, struct connection *connection, struct error *error);
void connections_set_socket(struct connections *all, struct connection *connection,
                            uv_os_sock_t socket);
void connections_remove(struct connections *all, struct connection *connection);
struct connection_state connections_state(struct connections *all,
                                          const struct connection *connection);

/* For the HTTP server. Setting the token fails if that token has too many connections. */
bool connections_set_token(struct connections *all, uv_os_sock_t socket, const char *secret,
                           const char *name, struct error *error);
void connections_set_waiting(struct connections *all, uv_os_sock_t socket, bool is_waiting);

/* Waits until the front end has closed the connections of a token that was revoked. */
void connections_await_closed(struct connections *all, const char *name);
