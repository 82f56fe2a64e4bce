#include "api/http/frontend.h"

#include <stdlib.h>
#include <string.h>

#include "api/http/request_head.h"
#include "common/streams/tls_relay.h"

enum { BACKLOG = 1024, SWEEP_PERIOD_MS = 500, LINGER_MS = 2000, KEEP_ALIVE_S = 60 };

struct frontend {
    struct frontend_options options;
    uv_loop_t loop;
    uv_tcp_t listener;
    uv_timer_t sweep;
    uv_thread_t thread;
    struct client *clients; /* the newest first */
};

struct client {
    struct tls_relay relay;
    struct frontend *frontend;
    struct client *next;
    uv_tcp_t tcp;
    struct sockaddr_storage address;
    char host[INET6_ADDRSTRLEN];
    struct request_head head;
    uint64_t deadline; /* 0 for none */
    struct connection connection;
    uint64_t idle_since;
};

static bool is_authenticated(const struct client *client)
{
    return client->relay.inner.stream != NULL;
}

static void client_free(uv_handle_t *tcp)
{
    free(tcp->data);
}

static void on_closed(struct tls_relay *relay)
{
    struct client *client = (struct client *)relay, **link = &client->frontend->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    connections_remove(client->frontend->options.connections, &client->connection);
    uv_close((uv_handle_t *)&client->tcp, client_free);
}

static void client_refuse(struct client *client, const struct error *error)
{
    json_t *reply = request_head_refusal(error);
    tls_relay_answer(&client->relay, reply ? json_string_value(reply) : "");
    json_decref(reply);
    client->deadline = uv_now(&client->frontend->loop) + LINGER_MS;
    ++*client->frontend->options.refusals;
}

static bool limit_check(const struct frontend *frontend, struct error *error)
{
    unsigned count = 0;
    for (const struct client *client = frontend->clients; client; client = client->next)
        count += is_authenticated(client);
    return count < FRONTEND_CONNECTION_LIMIT ||
           error_set(error, ERR_TOO_MANY_CONNECTIONS,
                     "all tokens together may have %d connections; close some",
                     FRONTEND_CONNECTION_LIMIT);
}

static bool client_admit(struct client *client, struct error *error)
{
    const struct frontend_options *options = &client->frontend->options;
    struct connection *connection = &client->connection;
    struct principal principal;
    if (!token_check(options->tokens, client->head.secret, &principal, error) ||
        !limit_check(client->frontend, error))
        return false;
    memcpy(connection->state.secret, client->head.secret, TOKEN_SECRET_SIZE - 1);
    memcpy(connection->state.name, principal.name, sizeof principal.name);
    if (!connections_add(options->connections, connection, error))
        return false;
    uv_os_sock_t served;
    if (!tls_relay_connect(&client->relay, &served))
        return error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of sockets");
    connections_set_socket(options->connections, connection, served);
    client->deadline = 0;
    client->idle_since = uv_now(&client->frontend->loop);
    /* The HTTP server closes the socket, even if it refuses it. */
    MHD_add_connection(options->http, served, (struct sockaddr *)&client->address,
                       sizeof client->address);
    return true;
}

static void on_early_data(struct tls_relay *relay)
{
    struct client *client = (struct client *)relay;
    struct error error;
    size_t size = relay->inward.end < REQUEST_HEAD_LIMIT ? relay->inward.end : REQUEST_HEAD_LIMIT;
    if (request_head_read(&client->head, relay->inward.bytes, size)) {
        if (!client_admit(client, &error))
            client_refuse(client, &error);
    } else if (size == REQUEST_HEAD_LIMIT) {
        request_head_too_large(&error);
        client_refuse(client, &error);
    }
}

/* At the limit of unauthenticated connections, closes the oldest of the host that has most. */
static void unauthenticated_evict(struct frontend *frontend)
{
    struct client *pending[FRONTEND_UNAUTHENTICATED_LIMIT], *victim = NULL;
    unsigned count = 0, most = 0;
    for (struct client *at = frontend->clients; at && count < FRONTEND_UNAUTHENTICATED_LIMIT;
         at = at->next) {
        if (!is_authenticated(at) && !at->relay.is_closing)
            pending[count++] = at;
    }
    if (count < FRONTEND_UNAUTHENTICATED_LIMIT)
        return;
    while (count > most) {
        struct client *oldest = pending[count - 1];
        unsigned others = 0;
        for (unsigned i = 0; i < count; i++) {
            if (strcmp(pending[i]->host, oldest->host) != 0)
                pending[others++] = pending[i];
        }
        if (count - others > most) {
            most = count - others;
            victim = oldest;
        }
        count = others;
    }
    tls_relay_close(&victim->relay);
    ++*frontend->options.refusals;
}

static bool client_open(struct client *client)
{
    struct frontend *frontend = client->frontend;
    uv_os_fd_t socket;
    int size = sizeof client->address;
    if (uv_accept((uv_stream_t *)&frontend->listener, (uv_stream_t *)&client->tcp) != 0 ||
        uv_tcp_getpeername(&client->tcp, (struct sockaddr *)&client->address, &size) != 0 ||
        uv_fileno((uv_handle_t *)&client->tcp, &socket) != 0)
        return false;
    uv_ip_name((struct sockaddr *)&client->address, client->host, sizeof client->host);
    uv_tcp_nodelay(&client->tcp, 1);
    uv_tcp_keepalive(&client->tcp, 1, KEEP_ALIVE_S);
    SSL *tls = frontend->options.tls ? SSL_new(frontend->options.tls) : NULL;
    if (tls)
        SSL_set_accept_state(tls);
    return (tls || !frontend->options.tls) &&
           tls_relay_open(&client->relay, &frontend->loop, (uv_os_sock_t)socket, tls);
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct frontend *frontend = listener->data;
    struct client *client = status == 0 ? calloc(1, sizeof *client) : NULL;
    if (!client)
        return;
    client->relay.is_server = true;
    client->relay.on_early_data = on_early_data;
    client->relay.on_closed = on_closed;
    client->frontend = frontend;
    client->deadline = uv_now(&frontend->loop) + frontend->options.head_timeout_s * UINT64_C(1000);
    uv_tcp_init(&frontend->loop, &client->tcp);
    client->tcp.data = client;
    if (!client_open(client)) {
        uv_close((uv_handle_t *)&client->tcp, client_free);
        return;
    }
    unauthenticated_evict(frontend);
    client->next = frontend->clients;
    frontend->clients = client;
    tls_relay_run(&client->relay);
}

static bool is_revoked_or_idle(struct client *client, uint64_t now)
{
    const struct frontend_options *options = &client->frontend->options;
    struct connection_state state = connections_state(options->connections, &client->connection);
    struct error revoked;
    if (!token_check(options->tokens, state.secret, &(struct principal){0}, &revoked))
        return true;
    if (client->relay.has_moved || state.is_waiting)
        client->idle_since = now;
    client->relay.has_moved = false;
    return now - client->idle_since >= options->idle_timeout_s * UINT64_C(1000);
}

/* Closes a connection that is late or idle, or whose token is no longer valid. */
static void client_review(struct client *client, uint64_t now)
{
    struct tls_relay *relay = &client->relay;
    struct error error;
    if (!client->deadline && relay->outward.has_passed_end)
        client->deadline = now + LINGER_MS;
    bool is_late = client->deadline && now >= client->deadline;
    if (is_late && !is_authenticated(client) && !relay->outward.has_ended && relay->inward.end) {
        error_set(&error, ERR_TIMED_OUT, "a request's headers have to arrive within %u s",
                  client->frontend->options.head_timeout_s);
        client_refuse(client, &error);
        tls_relay_run(relay);
    } else if (is_late || (is_authenticated(client) && is_revoked_or_idle(client, now))) {
        tls_relay_close(relay);
    }
}

static void on_sweep(uv_timer_t *sweep)
{
    struct frontend *frontend = sweep->data;
    for (struct client *client = frontend->clients; client; client = client->next) {
        if (!client->relay.is_closing)
            client_review(client, uv_now(&frontend->loop));
    }
}

static void frontend_thread(void *frontend)
{
    uv_run(&((struct frontend *)frontend)->loop, UV_RUN_DEFAULT);
}

bool frontend_open(const struct frontend_options *options, int *port, struct error *error)
{
    struct frontend *frontend = calloc(1, sizeof *frontend);
    if (!frontend || uv_loop_init(&frontend->loop) != 0) {
        free(frontend);
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot create an event loop");
    }
    frontend->options = *options;
    uv_tcp_init(&frontend->loop, &frontend->listener);
    uv_timer_init(&frontend->loop, &frontend->sweep);
    frontend->listener.data = frontend->sweep.data = frontend;
    uv_timer_start(&frontend->sweep, on_sweep, SWEEP_PERIOD_MS, SWEEP_PERIOD_MS);
    union {
        struct sockaddr any;
        struct sockaddr_in6 in6; /* the port is where IPv4 has it */
    } bound = {.in6 = {0}};
    int size = sizeof bound;
    int result = uv_tcp_bind(&frontend->listener, (const struct sockaddr *)&options->address, 0)
                     ?: uv_listen((uv_stream_t *)&frontend->listener, BACKLOG, on_connection)
                     ?: uv_tcp_getsockname(&frontend->listener, &bound.any, &size)
                     ?: uv_thread_create(&frontend->thread, frontend_thread, frontend);
    *port = ntohs(bound.in6.sin6_port);
    return result == 0 || error_set(error, ERR_PORT_UNAVAILABLE, "%s", uv_strerror(result));
}
