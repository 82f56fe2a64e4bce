#include "api/http/connections.h"

#include <stdio.h>
#include <string.h>

#define NO_SOCKET ((uv_os_sock_t)-1)

/* The timeout is reached only if a new token of the same name has connected meanwhile. */
enum { CLOSE_CHECK_MS = 20, CLOSE_TIMEOUT_MS = 5000 };

void connections_init(struct connections *all)
{
    *all = (struct connections){0};
    uv_mutex_init(&all->lock);
}

static bool limit_check(const struct connections *all, const char *secret, struct error *error)
{
    unsigned count = 0;
    for (const struct connection *at = all->list; at; at = at->next)
        count += strcmp(at->state.secret, secret) == 0;
    return count < CONNECTIONS_PER_TOKEN ||
           error_set(error, ERR_TOO_MANY_CONNECTIONS, "a token may have %d connections; close some",
                     CONNECTIONS_PER_TOKEN);
}

static struct connection *connection_find(struct connections *all, uv_os_sock_t socket)
{
    struct connection *connection = all->list;
    while (connection && connection->socket != socket)
        connection = connection->next;
    return connection;
}

bool connections_add(struct connections *all, struct connection *connection, struct error *error)
{
    uv_mutex_lock(&all->lock);
    bool ok = limit_check(all, connection->state.secret, error);
    if (ok) {
        connection->socket = NO_SOCKET;
        connection->next = all->list;
        all->list = connection;
    }
    uv_mutex_unlock(&all->lock);
    return ok;
}

void connections_set_socket(struct connections *all, struct connection *connection,
                            uv_os_sock_t socket)
{
    uv_mutex_lock(&all->lock);
    /* The number may have belonged to a connection that the HTTP server has already closed. */
    struct connection *earlier = connection_find(all, socket);
    if (earlier)
        earlier->socket = NO_SOCKET;
    connection->socket = socket;
    uv_mutex_unlock(&all->lock);
}

void connections_remove(struct connections *all, struct connection *connection)
{
    uv_mutex_lock(&all->lock);
    struct connection **link = &all->list;
    while (*link && *link != connection)
        link = &(*link)->next;
    if (*link)
        *link = connection->next;
    uv_mutex_unlock(&all->lock);
}

struct connection_state connections_state(struct connections *all,
                                          const struct connection *connection)
{
    uv_mutex_lock(&all->lock);
    struct connection_state state = connection->state;
    uv_mutex_unlock(&all->lock);
    return state;
}

bool connections_set_token(struct connections *all, uv_os_sock_t socket, const char *secret,
                           const char *name, struct error *error)
{
    uv_mutex_lock(&all->lock);
    struct connection *connection = connection_find(all, socket);
    bool ok = true;
    if (connection && strcmp(connection->state.secret, secret) != 0) {
        ok = limit_check(all, secret, error);
        if (ok) {
            snprintf(connection->state.secret, sizeof connection->state.secret, "%s", secret);
            snprintf(connection->state.name, sizeof connection->state.name, "%s", name);
        }
    }
    uv_mutex_unlock(&all->lock);
    return ok;
}

void connections_set_waiting(struct connections *all, uv_os_sock_t socket, bool is_waiting)
{
    uv_mutex_lock(&all->lock);
    struct connection *connection = connection_find(all, socket);
    if (connection)
        connection->state.is_waiting = is_waiting;
    uv_mutex_unlock(&all->lock);
}

static bool token_has_connection(struct connections *all, const char *name)
{
    uv_mutex_lock(&all->lock);
    const struct connection *connection = all->list;
    while (connection && strcmp(connection->state.name, name) != 0)
        connection = connection->next;
    uv_mutex_unlock(&all->lock);
    return connection != NULL;
}

void connections_await_closed(struct connections *all, const char *name)
{
    for (unsigned waited = 0; waited < CLOSE_TIMEOUT_MS && token_has_connection(all, name);
         waited += CLOSE_CHECK_MS)
        uv_sleep(CLOSE_CHECK_MS);
}
