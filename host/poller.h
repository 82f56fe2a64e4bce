/* Waiting on a set of sockets that changes from one wait to the next, as libslirp's does. */
#pragma once

#include <stdbool.h>

enum {
    HOST_POLL_IN = 1,
    HOST_POLL_OUT = 2,
    HOST_POLL_URGENT = 4,
    HOST_POLL_ERROR = 8,
    HOST_POLL_HANGUP = 16,
};

struct host_poll {
    int socket;
    int wanted;
    int ready;
};

struct host_poller;

struct host_poller *host_poller_create(void); /* NULL when out of resources */
void host_poller_destroy(struct host_poller *poller);

/* Fills in every `ready`, and returns whether it was woken. One thread at a time may wait. */
bool host_poller_wait(struct host_poller *poller, struct host_poll *set, unsigned count,
                      int timeout_ms);

/* Ends the current wait, or else the next one. From any thread. */
void host_poller_wake(struct host_poller *poller);

/* An eventfd that does the same, for a hypervisor to signal. Negative on Windows. */
int host_poller_bell(const struct host_poller *poller);
