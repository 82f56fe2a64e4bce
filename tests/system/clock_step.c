/* Moves the wall clock by the number of seconds that the test shares. */
#include <sys/time.h>
#include <time.h>

#include "preload.h"

static _Atomic int *shared;

__attribute__((constructor)) static void start(void)
{
    shared = shared_map();
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = REAL(clock_gettime)(clock_id, tp);
    if (shared && (clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE))
        tp->tv_sec += *shared;
    return result;
}

int gettimeofday(struct timeval *restrict tv, void *restrict tz)
{
    int result = REAL(gettimeofday)(tv, tz);
    tv->tv_sec += shared ? *shared : 0;
    return result;
}

time_t time(time_t *timer)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (timer)
        *timer = now.tv_sec;
    return now.tv_sec;
}
