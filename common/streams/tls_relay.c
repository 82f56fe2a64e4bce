#include "common/streams/tls_relay.h"

#include <openssl/err.h>
#include <stdio.h>

#include "host/socket.h"

/* A read has room for a whole TLS record, so that none waits inside OpenSSL, unseen by polling. */
enum { RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH };

static bool end_open(struct tls_relay *relay, struct tls_relay_end *end, uv_loop_t *loop,
                     uv_os_sock_t socket, BIO *stream)
{
    if (!stream || uv_poll_init_socket(loop, &end->poll, socket) != 0) {
        BIO_free_all(stream);
        return false;
    }
    end->poll.data = relay;
    end->socket = socket;
    end->stream = stream;
    relay->open_polls++;
    return true;
}

bool tls_relay_open(struct tls_relay *relay, uv_loop_t *loop, uv_os_sock_t socket, SSL *tls)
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
    relay->tls = tls;
    return end_open(relay, &relay->outer, loop, socket, stream);
}

bool tls_relay_connect(struct tls_relay *relay, uv_os_sock_t *other_end)
{
    uv_os_sock_t pair[2];
    if (host_socket_pair(pair) != 0)
        return false;
    *other_end = pair[1];
    if (end_open(relay, &relay->inner, relay->outer.poll.loop, pair[0],
                 BIO_new_socket((int)pair[0], BIO_NOCLOSE)))
        return true;
    BIO_closesocket((int)pair[0]);
    BIO_closesocket((int)pair[1]);
    return false;
}

void tls_relay_answer(struct tls_relay *relay, const char *text)
{
    struct tls_relay_flow *flow = &relay->outward;
    flow->end = (size_t)snprintf(flow->bytes, sizeof flow->bytes, "%.*s", RECORD_SIZE, text);
    flow->has_ended = relay->inner.is_broken = true;
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct tls_relay *relay = handle->data;
    if (--relay->open_polls)
        return;
    if (relay->tls) /* A closing alert would tell the peer that nothing was cut off. */
        SSL_set_quiet_shutdown(relay->tls, 1);
    BIO_free_all(relay->outer.stream);
    if (relay->inner.stream)
        BIO_closesocket((int)relay->inner.socket);
    BIO_free(relay->inner.stream);
    relay->on_closed(relay);
}

void tls_relay_close(struct tls_relay *relay)
{
    if (relay->is_closing)
        return;
    relay->is_closing = true;
    uv_close((uv_handle_t *)&relay->outer.poll, on_poll_closed);
    if (relay->inner.stream)
        uv_close((uv_handle_t *)&relay->inner.poll, on_poll_closed);
}

/* Call this after a read or write that moved nothing. It returns false if none ever will. */
static bool end_await(struct tls_relay_end *end)
{
    ERR_clear_error();
    if (BIO_should_retry(end->stream))
        end->events |= BIO_should_write(end->stream) ? UV_WRITABLE : UV_READABLE;
    return BIO_should_retry(end->stream);
}

static void flow_fill(struct tls_relay_flow *flow, struct tls_relay_end *from)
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

static void flow_drain(struct tls_relay_flow *flow, struct tls_relay_end *from,
                       struct tls_relay_end *to)
{
    struct tls_relay *relay = to->poll.data;
    while (to->stream && !to->is_broken && flow->start < flow->end) {
        int count =
            BIO_write(to->stream, flow->bytes + flow->start, (int)(flow->end - flow->start));
        relay->has_moved |= count > 0;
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

static bool flow_is_over(const struct tls_relay_flow *flow)
{
    return flow->has_ended && !flow->end;
}

static void outward_finish(struct tls_relay *relay)
{
    SSL *tls = relay->tls;
    int result = tls ? SSL_shutdown(tls) : 0;
    bool must_retry = result < 0 && SSL_get_error(tls, result) == SSL_ERROR_WANT_WRITE;
    ERR_clear_error();
    if (must_retry) {
        relay->outer.events |= UV_WRITABLE;
        return;
    }
    relay->outward.has_passed_end = true;
    if (relay->is_server || !tls || host_socket_has_hung_up(relay->inner.socket))
        host_socket_finish_sending(relay->outer.socket);
}

/* Whether the outer peer, which has finished sending, may still be receiving. */
static bool outer_lingers(struct tls_relay *relay)
{
    if (!relay->tls)
        return true;
    char byte;
    BIO *tcp = SSL_get_rbio(relay->tls);
    relay->outer.events |= UV_READABLE;
    return SSL_get_shutdown(relay->tls) & SSL_RECEIVED_SHUTDOWN && BIO_read(tcp, &byte, 1) < 0 &&
           BIO_should_retry(tcp);
}

static bool is_done(struct tls_relay *relay)
{
    if (relay->is_server && relay->outer.is_broken)
        return true;
    if (!relay->inner.stream && !relay->inner.is_broken)
        return relay->inward.has_ended;
    return flow_is_over(&relay->inward) && (relay->outward.has_passed_end || !outer_lingers(relay));
}

/* A socket's error shows again in the next read or write. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    tls_relay_run(poll->data);
}

void tls_relay_run(struct tls_relay *relay)
{
    struct tls_relay_end *outer = &relay->outer, *inner = &relay->inner;
    outer->events = inner->events = 0;
    flow_fill(&relay->inward, outer);
    if (!inner->stream && !inner->is_broken)
        relay->on_early_data(relay);
    flow_fill(&relay->outward, inner);
    flow_drain(&relay->inward, outer, inner);
    flow_drain(&relay->outward, inner, outer);
    if (flow_is_over(&relay->outward) && !relay->outward.has_passed_end)
        outward_finish(relay);
    if (is_done(relay)) {
        tls_relay_close(relay);
        return;
    }
    if (flow_is_over(&relay->inward) && !relay->inward.has_passed_end && inner->stream) {
        relay->inward.has_passed_end = true;
        host_socket_finish_sending(inner->socket);
    }
    uv_poll_start(&outer->poll, outer->events, on_ready);
    if (inner->stream)
        uv_poll_start(&inner->poll, inner->events, on_ready);
}
