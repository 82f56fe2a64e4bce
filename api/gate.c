#include "api/gate.h"

#include <stdlib.h>
#include <string.h>

#include "api/greeting.h"
#include "common/streams/bridge.h"

enum { BACKLOG = 1024, SWEEP_PERIOD_MS = 500, LINGER_MS = 2000, KEEP_ALIVE_S = 60 };

struct gate {
    struct gate_options options;
    uv_loop_t loop;
    uv_tcp_t listener;
    uv_timer_t sweep;
    uv_thread_t thread;
    struct visitor *visitors; /* the newest first */
};

struct visitor {
    struct bridge bridge;
    struct gate *gate;
    struct visitor *next;
    uv_tcp_t tcp;
    struct sockaddr_storage address;
    char host[INET6_ADDRSTRLEN];
    struct greeting greeting;
    uint64_t deadline;   /* 0 for none */
    uv_os_sock_t served; /* the HTTP server's end */
    uint64_t idle_since;
};

static bool is_admitted(const struct visitor *visitor)
{
    return visitor->bridge.inner.stream != NULL;
}

static void visitor_free(uv_handle_t *tcp)
{
    free(tcp->data);
}

static void on_closed(struct bridge *bridge)
{
    struct visitor *visitor = (struct visitor *)bridge, **link = &visitor->gate->visitors;
    while (*link != visitor)
        link = &(*link)->next;
    *link = visitor->next;
    uv_close((uv_handle_t *)&visitor->tcp, visitor_free);
}

static void visitor_refuse(struct visitor *visitor, const struct error *error)
{
    json_t *reply = greeting_refusal(error);
    bridge_answer(&visitor->bridge, reply ? json_string_value(reply) : "");
    json_decref(reply);
    visitor->deadline = uv_now(&visitor->gate->loop) + LINGER_MS;
    ++*visitor->gate->options.refusals;
}

static bool room_check(const struct visitor *visitor, struct error *error)
{
    unsigned all = 0, own = 0;
    for (const struct visitor *other = visitor->gate->visitors; other; other = other->next) {
        all += is_admitted(other);
        own += is_admitted(other) && strcmp(other->greeting.secret, visitor->greeting.secret) == 0;
    }
    return (all < GATE_CONNECTION_LIMIT && own < GATE_TOKEN_LIMIT) ||
           error_set(error, ERR_TOO_MANY_CONNECTIONS,
                     "a token may have %d connections, and all together %d; close some",
                     GATE_TOKEN_LIMIT, GATE_CONNECTION_LIMIT);
}

static bool token_is_good(struct visitor *visitor, struct error *error)
{
    return token_check(visitor->gate->options.tokens, visitor->greeting.secret,
                       &(struct principal){0}, error);
}

static bool visitor_admit(struct visitor *visitor, struct error *error)
{
    if (!token_is_good(visitor, error) || !room_check(visitor, error))
        return false;
    if (!bridge_connect(&visitor->bridge, &visitor->served))
        return error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of sockets");
    visitor->deadline = 0;
    visitor->idle_since = uv_now(&visitor->gate->loop);
    MHD_add_connection(visitor->gate->options.http, visitor->served,
                       (struct sockaddr *)&visitor->address,
                       sizeof visitor->address); /* which owns the socket */
    return true;
}

static void on_greeting(struct bridge *bridge)
{
    struct visitor *visitor = (struct visitor *)bridge;
    struct error error;
    size_t size = bridge->inward.end < GATE_HEAD_LIMIT ? bridge->inward.end : GATE_HEAD_LIMIT;
    if (greeting_read(&visitor->greeting, bridge->inward.bytes, size)) {
        if (!visitor_admit(visitor, &error))
            visitor_refuse(visitor, &error);
    } else if (size == GATE_HEAD_LIMIT) {
        greeting_too_large(&error);
        visitor_refuse(visitor, &error);
    }
}

/* When strangers fill the hall, the host that has most of them loses its oldest. */
static void strangers_thin(struct gate *gate)
{
    struct visitor *strangers[GATE_STRANGER_LIMIT], *victim = NULL;
    unsigned count = 0, most = 0;
    for (struct visitor *at = gate->visitors; at && count < GATE_STRANGER_LIMIT; at = at->next) {
        if (!is_admitted(at) && !at->bridge.is_closing)
            strangers[count++] = at;
    }
    if (count < GATE_STRANGER_LIMIT)
        return;
    while (count > most) {
        struct visitor *oldest = strangers[count - 1];
        unsigned others = 0;
        for (unsigned i = 0; i < count; i++) {
            if (strcmp(strangers[i]->host, oldest->host) != 0)
                strangers[others++] = strangers[i];
        }
        if (count - others > most) {
            most = count - others;
            victim = oldest;
        }
        count = others;
    }
    bridge_close(&victim->bridge);
    ++*gate->options.refusals;
}

static bool visitor_open(struct visitor *visitor)
{
    struct gate *gate = visitor->gate;
    uv_os_fd_t socket;
    int size = sizeof visitor->address;
    if (uv_accept((uv_stream_t *)&gate->listener, (uv_stream_t *)&visitor->tcp) != 0 ||
        uv_tcp_getpeername(&visitor->tcp, (struct sockaddr *)&visitor->address, &size) != 0 ||
        uv_fileno((uv_handle_t *)&visitor->tcp, &socket) != 0)
        return false;
    uv_ip_name((struct sockaddr *)&visitor->address, visitor->host, sizeof visitor->host);
    uv_tcp_nodelay(&visitor->tcp, 1);
    uv_tcp_keepalive(&visitor->tcp, 1, KEEP_ALIVE_S);
    SSL *tls = gate->options.tls ? SSL_new(gate->options.tls) : NULL;
    if (tls)
        SSL_set_accept_state(tls);
    return (tls || !gate->options.tls) &&
           bridge_open(&visitor->bridge, &gate->loop, (uv_os_sock_t)socket, tls);
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct gate *gate = listener->data;
    struct visitor *visitor = status == 0 ? calloc(1, sizeof *visitor) : NULL;
    if (!visitor)
        return;
    visitor->bridge.is_server = true;
    visitor->bridge.on_greeting = on_greeting;
    visitor->bridge.on_closed = on_closed;
    visitor->gate = gate;
    visitor->deadline = uv_now(&gate->loop) + gate->options.greeting_timeout_s * UINT64_C(1000);
    uv_tcp_init(&gate->loop, &visitor->tcp);
    visitor->tcp.data = visitor;
    if (!visitor_open(visitor)) {
        uv_close((uv_handle_t *)&visitor->tcp, visitor_free);
        return;
    }
    strangers_thin(gate);
    visitor->next = gate->visitors;
    gate->visitors = visitor;
    bridge_run(&visitor->bridge);
}

static bool has_idled_out(struct visitor *visitor, uint64_t now)
{
    const struct gate_options *options = &visitor->gate->options;
    if (visitor->bridge.has_moved || waiting_includes(options->waiting, visitor->served))
        visitor->idle_since = now;
    visitor->bridge.has_moved = false;
    return now - visitor->idle_since >= options->idle_timeout_s * UINT64_C(1000);
}

/* Also ends the consoles and streams of a token that has been revoked. */
static void visitor_review(struct visitor *visitor, uint64_t now)
{
    struct bridge *bridge = &visitor->bridge;
    struct error error;
    if (!visitor->deadline && bridge->outward.has_passed_end)
        visitor->deadline = now + LINGER_MS;
    bool is_late = visitor->deadline && now >= visitor->deadline;
    if (is_late && !is_admitted(visitor) && !bridge->outward.has_ended && bridge->inward.end) {
        error_set(&error, ERR_TIMED_OUT, "a request's headers have to arrive within %u s",
                  visitor->gate->options.greeting_timeout_s);
        visitor_refuse(visitor, &error);
        bridge_run(bridge);
    } else if (is_late || (is_admitted(visitor) &&
                           (!token_is_good(visitor, &error) || has_idled_out(visitor, now)))) {
        bridge_close(bridge);
    }
}

static void on_sweep(uv_timer_t *sweep)
{
    struct gate *gate = sweep->data;
    for (struct visitor *visitor = gate->visitors; visitor; visitor = visitor->next) {
        if (!visitor->bridge.is_closing)
            visitor_review(visitor, uv_now(&gate->loop));
    }
}

static void gate_thread(void *gate)
{
    uv_run(&((struct gate *)gate)->loop, UV_RUN_DEFAULT);
}

bool gate_open(const struct gate_options *options, int *port, struct error *error)
{
    struct gate *gate = calloc(1, sizeof *gate);
    if (!gate || uv_loop_init(&gate->loop) != 0) {
        free(gate);
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot create an event loop");
    }
    gate->options = *options;
    uv_tcp_init(&gate->loop, &gate->listener);
    uv_timer_init(&gate->loop, &gate->sweep);
    gate->listener.data = gate->sweep.data = gate;
    uv_timer_start(&gate->sweep, on_sweep, SWEEP_PERIOD_MS, SWEEP_PERIOD_MS);
    union {
        struct sockaddr any;
        struct sockaddr_in6 in6; /* the port is where IPv4 has it */
    } bound = {.in6 = {0}};
    int size = sizeof bound;
    int result = uv_tcp_bind(&gate->listener, (const struct sockaddr *)&options->address, 0)
                     ?: uv_listen((uv_stream_t *)&gate->listener, BACKLOG, on_connection)
                     ?: uv_tcp_getsockname(&gate->listener, &bound.any, &size)
                     ?: uv_thread_create(&gate->thread, gate_thread, gate);
    *port = ntohs(bound.in6.sin6_port);
    return result == 0 || error_set(error, ERR_PORT_UNAVAILABLE, "%s", uv_strerror(result));
}
