/* Small conveniences over system calls. */
#include "guest/agent/agent.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static int64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t clock_monotonic_ms(void)
{
    return clock_read_ns(CLOCK_MONOTONIC) / 1000000;
}

int64_t clock_real_ns(void)
{
    return clock_read_ns(CLOCK_REALTIME);
}

void folders_make(const char *path)
{
    char partial[PATH_MAX];
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        (void)snprintf(partial, sizeof partial, "%.*s", (int)(end - path), path);
        mkdir(partial, 0755);
    }
}
