#include "host/poller.h"

#include <stdlib.h>
#include <uv.h>

struct host_poller {
    uv_os_sock_t waker[2];
    WSAPOLLFD *set;
    unsigned capacity;
};

struct host_poller *host_poller_create(void)
{
    struct host_poller *poller = calloc(1, sizeof *poller);
    if (poller &&
        uv_socketpair(SOCK_STREAM, 0, poller->waker, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE)) {
        free(poller);
        return NULL;
    }
    for (unsigned i = 0; poller && i < 2; i++) {
        ioctlsocket(poller->waker[i], (long)FIONBIO, &(u_long){1});
        setsockopt(poller->waker[i], IPPROTO_TCP, TCP_NODELAY, (char *)&(BOOL){TRUE}, sizeof(BOOL));
    }
    return poller;
}

void host_poller_destroy(struct host_poller *poller)
{
    closesocket(poller->waker[0]);
    closesocket(poller->waker[1]);
    free(poller->set);
    free(poller);
}

/* WSAPoll refuses POLLPRI. */
static short events_to_host(int wanted)
{
    return (short)((wanted & HOST_POLL_IN ? POLLRDNORM : 0) |
                   (wanted & HOST_POLL_OUT ? POLLWRNORM : 0));
}

static int events_from_host(int events)
{
    return (events & POLLRDNORM ? HOST_POLL_IN : 0) | (events & POLLWRNORM ? HOST_POLL_OUT : 0) |
           (events & POLLERR ? HOST_POLL_ERROR : 0) | (events & POLLHUP ? HOST_POLL_HANGUP : 0);
}

bool host_poller_wait(struct host_poller *poller, struct host_poll *set, unsigned count,
                      int timeout_ms)
{
    for (unsigned i = 0; i < count; i++)
        set[i].ready = 0;
    if (count >= poller->capacity) {
        WSAPOLLFD *larger = realloc(poller->set, (2 * (size_t)count + 1) * sizeof *larger);
        if (!larger)
            return false;
        poller->set = larger;
        poller->capacity = 2 * count + 1;
    }
    for (unsigned i = 0; i < count; i++)
        poller->set[i] = (WSAPOLLFD){(SOCKET)set[i].socket, events_to_host(set[i].wanted), 0};
    poller->set[count] = (WSAPOLLFD){poller->waker[0], POLLRDNORM, 0};
    if (WSAPoll(poller->set, count + 1, timeout_ms) <= 0)
        return false;
    for (unsigned i = 0; i < count; i++)
        set[i].ready = events_from_host(poller->set[i].revents);
    char wakes[256];
    if (poller->set[count].revents)
        recv(poller->waker[0], wakes, sizeof wakes, 0);
    return poller->set[count].revents;
}

void host_poller_wake(struct host_poller *poller)
{
    send(poller->waker[1], "", 1, 0);
}

int host_poller_bell(const struct host_poller *poller)
{
    (void)poller;
    return -1;
}
