#include "host/event.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { IDLE, SLEEPING, SIGNALLED };

/* Signalling costs a system call only when the other thread really sleeps. */
struct host_event {
    atomic_uint state;
};

struct host_event *host_event_create(void)
{
    return calloc(1, sizeof(struct host_event));
}

void host_event_destroy(struct host_event *event)
{
    free(event);
}

void host_event_signal(struct host_event *event)
{
    if (atomic_exchange(&event->state, SIGNALLED) == SLEEPING)
        syscall(SYS_futex, &event->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

bool host_event_wait(struct host_event *event, uint64_t deadline_ns)
{
    struct timespec deadline = {deadline_ns / 1000000000, deadline_ns % 1000000000};
    unsigned idle = IDLE;
    atomic_compare_exchange_strong(&event->state, &idle, SLEEPING);
    while (atomic_load(&event->state) == SLEEPING) {
        if (syscall(SYS_futex, &event->state, FUTEX_WAIT_BITSET_PRIVATE, SLEEPING,
                    deadline_ns == HOST_NEVER ? NULL : &deadline, NULL,
                    FUTEX_BITSET_MATCH_ANY) < 0 &&
            errno == ETIMEDOUT)
            break;
    }
    return atomic_exchange(&event->state, IDLE) == SIGNALLED;
}

void host_thread_want_precise_timers(void)
{
    prctl(PR_SET_TIMERSLACK, 1);
}

void host_thread_lower_priority(void)
{
    enum { STEPS = 10 };
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + STEPS);
}

void host_thread_yield(void)
{
    sched_yield();
}
