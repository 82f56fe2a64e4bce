#include "host/relay.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "host/socket.h"

/* One direction. Nothing more is read until what was read has been passed on. */
struct flow {
    struct pollfd *from, *to;
    uv_buf_t unsent;
    bool has_source_ended, is_finished;
    char bytes[HOST_RELAY_PIECE_SIZE];
};

void host_socket_finish_sending(uv_os_sock_t socket)
{
    shutdown(socket, SHUT_WR);
}

static bool is_fatal(ssize_t result)
{
    return result < 0 && errno != EAGAIN && errno != EINTR;
}

static bool becomes_ready(uv_file connection, short event)
{
    return poll(&(struct pollfd){.fd = connection, .events = event}, 1, HOST_STALL_MS) > 0;
}

static int64_t read_now(uv_file connection, void *data, size_t size)
{
    ssize_t count = recv(connection, data, size, MSG_DONTWAIT);
    if (is_fatal(count))
        return 0;
    return count < 0 ? UV_ETIMEDOUT : count;
}

int64_t host_channel_read_some(uv_file connection, void *data, size_t size)
{
    return becomes_ready(connection, POLLIN) ? read_now(connection, data, size) : UV_ETIMEDOUT;
}

int host_channel_send_patiently(uv_file connection, const void *data, size_t size,
                                bool (*keeps_waiting)(void *context), void *context)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            send(connection, (const char *)data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (is_fatal(count))
            return UV_EPIPE;
        if (count > 0)
            done += (size_t)count;
        else if (!becomes_ready(connection, POLLOUT) && !keeps_waiting(context))
            return UV_ECANCELED;
    }
    return 0;
}

bool host_channel_finish_patiently(uv_file connection, bool (*keeps_waiting)(void *context),
                                   void *context)
{
    (void)keeps_waiting, (void)context;
    host_socket_finish_sending(connection);
    return true;
}

/* Returns the count, as host_channel_read_some() does. */
static int64_t flow_read(struct flow *flow)
{
    int64_t count = read_now(flow->from->fd, flow->bytes, sizeof flow->bytes);
    flow->unsent = uv_buf_init(flow->bytes, count > 0 ? (unsigned)count : 0);
    flow->has_source_ended = count == 0;
    return count;
}

static void flow_send(struct flow *flow)
{
    if (flow->unsent.len) {
        ssize_t count =
            send(flow->to->fd, flow->unsent.base, flow->unsent.len, MSG_DONTWAIT | MSG_NOSIGNAL);
        flow->is_finished = is_fatal(count);
        flow->unsent.base += count > 0 ? count : 0;
        flow->unsent.len -= count > 0 ? (size_t)count : 0;
    }
    flow->is_finished |= flow->has_source_ended && !flow->unsent.len;
    if (flow->is_finished)
        host_socket_finish_sending(flow->to->fd);
    else if (flow->unsent.len)
        flow->to->events |= POLLOUT;
    else
        flow->from->events |= POLLIN;
}

static void up_advance(struct flow *up, struct host_relay_filter *filter)
{
    if (!up->unsent.len && flow_read(up) > 0 && filter)
        filter->observe(filter, up->unsent.base, up->unsent.len);
    flow_send(up);
}

/* If `far` stays silent until `stall_time`, the filter is called with UV_ETIMEDOUT. */
static void down_advance(struct flow *down, struct host_relay_filter *filter, uint64_t *stall_time)
{
    bool restarts_timer = true;
    if (!down->unsent.len) {
        int64_t count = flow_read(down);
        restarts_timer = count != UV_ETIMEDOUT || uv_hrtime() >= *stall_time;
        if (filter && restarts_timer)
            down->unsent = filter->pass(filter, down->bytes, count, &down->has_source_ended);
    }
    if (restarts_timer)
        *stall_time = uv_hrtime() + HOST_STALL_MS * UINT64_C(1000000);
    flow_send(down);
}

void host_sockets_relay(uv_os_sock_t near, uv_file far, struct host_relay_filter *filter)
{
    struct pollfd ends[2] = {{.fd = near}, {.fd = far}};
    struct flow up = {.from = &ends[0], .to = &ends[1]}, down = {.from = &ends[1], .to = &ends[0]};
    for (uint64_t stall_time = 0;;) {
        bool near_has_gone = ends[0].revents & (POLLHUP | POLLERR);
        ends[0].events = ends[1].events = 0;
        if (!up.is_finished)
            up_advance(&up, filter);
        down_advance(&down, filter, &stall_time);
        /* What `near` sent before it hung up is still passed on, if that needs no waiting. */
        if (down.is_finished || (near_has_gone && !(ends[0].events & POLLIN)))
            return;
        /* A hung-up socket is always ready, so leave it out while nothing is wanted of it. */
        if (poll(ends, ends[1].events ? 2 : 1, filter ? HOST_STALL_MS : -1) < 0 && errno != EINTR)
            return;
    }
}
