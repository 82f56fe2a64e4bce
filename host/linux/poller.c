#include "host/poller.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct host_poller {
    int waker;
    struct pollfd *set;
    unsigned capacity;
};

struct host_poller *host_poller_create(void)
{
    struct host_poller *poller = calloc(1, sizeof *poller);
    if (poller && (poller->waker = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
        free(poller);
        return NULL;
    }
    return poller;
}

void host_poller_destroy(struct host_poller *poller)
{
    close(poller->waker);
    free(poller->set);
    free(poller);
}

static short events_to_host(int wanted)
{
    return (short)((wanted & HOST_POLL_IN ? POLLIN : 0) | (wanted & HOST_POLL_OUT ? POLLOUT : 0) |
                   (wanted & HOST_POLL_URGENT ? POLLPRI : 0));
}

static int events_from_host(int events)
{
    return (events & POLLIN ? HOST_POLL_IN : 0) | (events & POLLOUT ? HOST_POLL_OUT : 0) |
           (events & POLLPRI ? HOST_POLL_URGENT : 0) | (events & POLLERR ? HOST_POLL_ERROR : 0) |
           (events & POLLHUP ? HOST_POLL_HANGUP : 0);
}

bool host_poller_wait(struct host_poller *poller, struct host_poll *set, unsigned count,
                      int timeout_ms)
{
    for (unsigned i = 0; i < count; i++)
        set[i].ready = 0;
    if (count >= poller->capacity) {
        struct pollfd *larger = reallocarray(poller->set, 2 * (size_t)count + 1, sizeof *larger);
        if (!larger)
            return false;
        poller->set = larger;
        poller->capacity = 2 * count + 1;
    }
    for (unsigned i = 0; i < count; i++)
        poller->set[i] = (struct pollfd){set[i].socket, events_to_host(set[i].wanted), 0};
    poller->set[count] = (struct pollfd){poller->waker, POLLIN, 0};
    if (poll(poller->set, count + 1, timeout_ms) <= 0)
        return false;
    for (unsigned i = 0; i < count; i++)
        set[i].ready = events_from_host(poller->set[i].revents);
    eventfd_t wakes;
    if (poller->set[count].revents)
        eventfd_read(poller->waker, &wakes);
    return poller->set[count].revents;
}

void host_poller_wake(struct host_poller *poller)
{
    eventfd_write(poller->waker, 1);
}

int host_poller_bell(const struct host_poller *poller)
{
    return poller->waker;
}
