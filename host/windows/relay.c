/* A socket and a pipe cannot be waited for together, so each direction has a thread. */
#include "host/relay.h"

#include "host/channel.h"
#include "host/socket.h"
#include "host/windows/system.h"

enum { CHUNK = 64 << 10, CHECK_MS = 200, LINGER_MS = 2000, MAX_TRANSFER = 1 << 20 };

struct relay {
    SOCKET near;
    uv_file far;
    struct host_relay_filter *filter;
    _Atomic bool near_has_gone;
    _Atomic uint64_t deadline; /* set once `far` has no more to say */
};

void host_socket_finish_sending(uv_os_sock_t socket)
{
    shutdown(socket, SD_SEND);
}

static bool socket_await(SOCKET socket, SHORT event, int timeout_ms)
{
    return WSAPoll(&(WSAPOLLFD){.fd = socket, .events = event}, 1, timeout_ms) != 0;
}

/* TCP does not tell a client that has finished sending from one that has gone. */
bool host_socket_has_hung_up(uv_os_sock_t socket)
{
    char byte;
    if (!socket_await(socket, POLLRDNORM, 0))
        return false;
    int count = recv(socket, &byte, 1, MSG_PEEK);
    return count == 0 || (count < 0 && WSAGetLastError() != WSAEWOULDBLOCK);
}

int64_t host_channel_read_some(uv_file connection, void *data, size_t size)
{
    HANDLE handle = uv_get_osfhandle(connection);
    DWORD piece = size < MAX_TRANSFER ? (DWORD)size : MAX_TRANSFER;
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, 0) && ReadFile(handle, data, piece, NULL, &call);
    int64_t count = overlapped_finish(handle, &call, done, HOST_STALL_MS);
    return count < 0 && count != UV_ETIMEDOUT ? 0 : count;
}

/* A write that is cancelled may have sent a part, so it is left pending through a stall. */
int host_channel_send_patiently(uv_file connection, const void *data, size_t size,
                                bool (*keeps_waiting)(void *context), void *context)
{
    HANDLE handle = uv_get_osfhandle(connection);
    for (size_t sent = 0; sent < size;) {
        DWORD piece = size - sent < MAX_TRANSFER ? (DWORD)(size - sent) : MAX_TRANSFER;
        OVERLAPPED call;
        BOOL done = overlapped_init(&call, 0) &&
                    WriteFile(handle, (const char *)data + sent, piece, NULL, &call);
        DWORD status = done ? 0 : GetLastError();
        bool is_wanted = true;
        while (status == ERROR_IO_PENDING && is_wanted && !overlapped_await(&call, HOST_STALL_MS))
            is_wanted = keeps_waiting(context);
        SetLastError(status); /* which overlapped_finish() reads */
        int64_t count = overlapped_finish(handle, &call, done, 0);
        if (!is_wanted)
            return UV_ECANCELED;
        if (count <= 0)
            return UV_EPIPE;
        sent += (size_t)count;
    }
    return 0;
}

static void pipe_flush(void *handle)
{
    FlushFileBuffers(handle);
}

/* A flush has no timeout, so it gets a thread on which it can be cancelled. */
bool host_channel_finish_patiently(uv_file connection, bool (*keeps_waiting)(void *context),
                                   void *context)
{
    HANDLE handle = uv_get_osfhandle(connection);
    uv_thread_t flusher;
    bool is_wanted = true;
    if (uv_thread_create(&flusher, pipe_flush, handle) == 0) {
        while (WaitForSingleObject(flusher, HOST_STALL_MS) == WAIT_TIMEOUT) {
            is_wanted = is_wanted && keeps_waiting(context);
            if (!is_wanted) {
                CancelSynchronousIo(flusher);
                CancelIoEx(handle, NULL);
            }
        }
        uv_thread_join(&flusher);
    }
    if (is_wanted)
        host_channel_finish_sending(connection);
    return is_wanted;
}

static bool socket_send(struct relay *relay, const char *data, int size)
{
    while (size > 0 && !relay->near_has_gone) {
        int count = send(relay->near, data, size, 0);
        if (count < 0 && WSAGetLastError() != WSAEWOULDBLOCK)
            return false;
        if (count < 0) {
            socket_await(relay->near, POLLWRNORM, CHECK_MS);
        } else {
            data += count;
            size -= count;
        }
    }
    return true;
}

static void copy_down(void *argument)
{
    struct relay *relay = argument;
    char chunk[CHUNK];
    for (bool is_last = false; !is_last;) {
        int64_t count = host_channel_read_some(relay->far, chunk, sizeof chunk);
        if (relay->near_has_gone)
            break;
        uv_buf_t piece = uv_buf_init(chunk, count > 0 ? (unsigned)count : 0);
        is_last = count == 0;
        if (relay->filter)
            piece = relay->filter->pass(relay->filter, chunk, count, &is_last);
        if (!socket_send(relay, piece.base, (int)piece.len))
            break;
    }
    host_socket_finish_sending(relay->near);
    relay->deadline = GetTickCount64() + LINGER_MS;
    CancelIoEx(uv_get_osfhandle(relay->far), NULL);
}

static bool far_is_open(void *relay)
{
    return !((struct relay *)relay)->deadline;
}

/* It reads on for a while after `far` has ended: closing a socket with unread data resets it, and
 * the client would lose the end of its answer. */
static void copy_up(struct relay *relay)
{
    char chunk[CHUNK];
    while (!relay->deadline || GetTickCount64() < relay->deadline) {
        if (!socket_await(relay->near, POLLRDNORM, CHECK_MS))
            continue;
        int count = recv(relay->near, chunk, sizeof chunk, 0);
        if (count == 0 || (count < 0 && WSAGetLastError() != WSAEWOULDBLOCK))
            return;
        if (count < 0 || relay->deadline)
            continue;
        if (relay->filter)
            relay->filter->observe(relay->filter, chunk, (size_t)count);
        /* If this fails, `far` has gone, and copy_down() finds that out too. */
        host_channel_send_patiently(relay->far, chunk, (size_t)count, far_is_open, relay);
    }
}

void host_sockets_relay(uv_os_sock_t near, uv_file far, struct host_relay_filter *filter)
{
    struct relay relay = {.near = near, .far = far, .filter = filter};
    uv_thread_t down;
    ioctlsocket(near, FIONBIO, &(u_long){1});
    if (uv_thread_create(&down, copy_down, &relay) != 0)
        return;
    copy_up(&relay);
    relay.near_has_gone = true;
    do
        CancelIoEx(uv_get_osfhandle(far), NULL);
    while (WaitForSingleObject(down, 10) == WAIT_TIMEOUT);
    uv_thread_join(&down);
}
