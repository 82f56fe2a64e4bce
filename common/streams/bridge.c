#include "common/streams/bridge.h"

#include <openssl/err.h>
#include <stdio.h>

#include "host/service.h"

/* A read has room for a whole TLS record, so that none waits inside OpenSSL, unseen by polling. */
enum { RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH };

static bool end_open(struct bridge *bridge, struct bridge_end *end, uv_loop_t *loop,
                     uv_os_sock_t socket, BIO *stream)
{
    if (!stream || uv_poll_init_socket(loop, &end->poll, socket) != 0) {
        BIO_free_all(stream);
        return false;
    }
    end->poll.data = bridge;
    end->socket = socket;
    end->stream = stream;
    bridge->open_polls++;
    return true;
}

bool bridge_open(struct bridge *bridge, uv_loop_t *loop, uv_os_sock_t socket, SSL *tls)
{
    BIO *stream = tls ? BIO_new(BIO_f_ssl()) : BIO_new_socket((int)socket, BIO_NOCLOSE);
    if (tls && !(stream && SSL_set_fd(tls, (int)socket))) {
        BIO_free(stream);
        SSL_free(tls);
        return false;
    }
    if (tls) {
        SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE);
        BIO_set_ssl(stream, tls, BIO_CLOSE);
    }
    bridge->tls = tls;
    return end_open(bridge, &bridge->outer, loop, socket, stream);
}

bool bridge_connect(struct bridge *bridge, uv_os_sock_t *other_end)
{
    uv_os_sock_t pair[2];
    if (host_socket_pair(pair) != 0)
        return false;
    *other_end = pair[1];
    if (end_open(bridge, &bridge->inner, bridge->outer.poll.loop, pair[0],
                 BIO_new_socket((int)pair[0], BIO_NOCLOSE)))
        return true;
    BIO_closesocket((int)pair[0]);
    BIO_closesocket((int)pair[1]);
    return false;
}

void bridge_answer(struct bridge *bridge, const char *text)
{
    struct bridge_flow *flow = &bridge->outward;
    flow->end = (size_t)snprintf(flow->bytes, sizeof flow->bytes, "%.*s", RECORD_SIZE, text);
    flow->has_ended = bridge->inner.is_broken = true;
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct bridge *bridge = handle->data;
    if (--bridge->open_polls)
        return;
    if (bridge->tls) /* or freeing it would tell the other side that nothing was cut off */
        SSL_set_quiet_shutdown(bridge->tls, 1);
    BIO_free_all(bridge->outer.stream);
    if (bridge->inner.stream)
        BIO_closesocket((int)bridge->inner.socket);
    BIO_free(bridge->inner.stream);
    bridge->on_closed(bridge);
}

void bridge_close(struct bridge *bridge)
{
    if (bridge->is_closing)
        return;
    bridge->is_closing = true;
    uv_close((uv_handle_t *)&bridge->outer.poll, on_poll_closed);
    if (bridge->inner.stream)
        uv_close((uv_handle_t *)&bridge->inner.poll, on_poll_closed);
}

/* After a call that moved nothing: false if it never will. */
static bool end_await(struct bridge_end *end)
{
    ERR_clear_error();
    if (BIO_should_retry(end->stream))
        end->events |= BIO_should_write(end->stream) ? UV_WRITABLE : UV_READABLE;
    return BIO_should_retry(end->stream);
}

static void flow_fill(struct bridge_flow *flow, struct bridge_end *from)
{
    while (from->stream && !flow->has_ended && sizeof flow->bytes - flow->end >= RECORD_SIZE) {
        int count =
            BIO_read(from->stream, flow->bytes + flow->end, (int)(sizeof flow->bytes - flow->end));
        if (count <= 0) {
            flow->has_ended = !end_await(from);
            return;
        }
        flow->end += (size_t)count;
    }
}

static void flow_drain(struct bridge_flow *flow, struct bridge_end *from, struct bridge_end *to)
{
    struct bridge *bridge = to->poll.data;
    while (to->stream && !to->is_broken && flow->start < flow->end) {
        int count =
            BIO_write(to->stream, flow->bytes + flow->start, (int)(flow->end - flow->start));
        bridge->has_moved |= count > 0;
        if (count > 0)
            flow->start += (size_t)count;
        else if (end_await(to))
            return;
        else
            to->is_broken = true;
    }
    if (to->is_broken || flow->start == flow->end)
        flow->start = flow->end = 0;
    if (!flow->end && !flow->has_ended)
        from->events |= UV_READABLE;
}

static bool flow_is_over(const struct bridge_flow *flow)
{
    return flow->has_ended && !flow->end;
}

static void outward_finish(struct bridge *bridge)
{
    SSL *tls = bridge->tls;
    int result = tls ? SSL_shutdown(tls) : 0;
    bool must_retry = result < 0 && SSL_get_error(tls, result) == SSL_ERROR_WANT_WRITE;
    ERR_clear_error();
    if (must_retry) {
        bridge->outer.events |= UV_WRITABLE;
        return;
    }
    bridge->outward.has_passed_end = true;
    if (bridge->is_server || !tls || host_socket_has_hung_up(bridge->inner.socket))
        host_socket_finish_sending(bridge->outer.socket);
}

/* Once the outer side has said its last: whether it may still be listening. */
static bool outer_lingers(struct bridge *bridge)
{
    if (!bridge->tls)
        return true;
    char byte;
    BIO *tcp = SSL_get_rbio(bridge->tls);
    bridge->outer.events |= UV_READABLE;
    return SSL_get_shutdown(bridge->tls) & SSL_RECEIVED_SHUTDOWN && BIO_read(tcp, &byte, 1) < 0 &&
           BIO_should_retry(tcp);
}

static bool is_done(struct bridge *bridge)
{
    if (bridge->is_server && bridge->outer.is_broken)
        return true;
    if (!bridge->inner.stream && !bridge->inner.is_broken)
        return bridge->inward.has_ended;
    return flow_is_over(&bridge->inward) &&
           (bridge->outward.has_passed_end || !outer_lingers(bridge));
}

/* A socket's error shows again in the next read or write. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    bridge_run(poll->data);
}

void bridge_run(struct bridge *bridge)
{
    struct bridge_end *outer = &bridge->outer, *inner = &bridge->inner;
    outer->events = inner->events = 0;
    flow_fill(&bridge->inward, outer);
    if (!inner->stream && !inner->is_broken)
        bridge->on_greeting(bridge);
    flow_fill(&bridge->outward, inner);
    flow_drain(&bridge->inward, outer, inner);
    flow_drain(&bridge->outward, inner, outer);
    if (flow_is_over(&bridge->outward) && !bridge->outward.has_passed_end)
        outward_finish(bridge);
    if (is_done(bridge)) {
        bridge_close(bridge);
        return;
    }
    if (flow_is_over(&bridge->inward) && !bridge->inward.has_passed_end && inner->stream) {
        bridge->inward.has_passed_end = true;
        host_socket_finish_sending(inner->socket);
    }
    uv_poll_start(&outer->poll, outer->events, on_ready);
    if (inner->stream)
        uv_poll_start(&inner->poll, inner->events, on_ready);
}
