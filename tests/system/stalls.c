/* Holds up a worker's writes of saved memory, and meanwhile speeds up the daemon's wait for it. */
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>

#include "preload.h"

enum { OFF, ASLEEP, BUSY, UNTIL_CANCELLED };
enum { LAYER_HEADER_SIZE = 64 << 10 };

static struct {
    _Atomic int mode, is_stalled;
    _Atomic int seconds; /* that the daemon believes to have waited */
} * shared;

__attribute__((constructor)) static void start(void)
{
    shared = shared_map();
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    if (offset >= LAYER_HEADER_SIZE && shared->mode != OFF) {
        shared->is_stalled = true;
        while (shared->mode != OFF)
            if (shared->mode != BUSY)
                usleep(100000);
        shared->is_stalled = false;
    }
    return REAL(pwrite64)(fd, buf, n, offset);
}

/* A worker cancels a snapshot, and then waits for the thread that writes it. */
int pthread_join(pthread_t th, void **thread_return)
{
    if (shared && shared->mode == UNTIL_CANCELLED)
        shared->mode = OFF;
    return REAL(pthread_join)(th, thread_return);
}

int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    if (timeout != 1000 || !shared->is_stalled)
        return REAL(poll)(fds, nfds, timeout);
    shared->seconds++;
    return REAL(poll)(fds, nfds, 10);
}
