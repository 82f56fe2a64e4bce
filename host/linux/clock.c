#include "host/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host/files.h"

bool host_boot_id(char id[static HOST_BOOT_ID_SIZE], struct error *error)
{
    size_t size;
    char *text = file_load("/proc/sys/kernel/random/boot_id", HOST_BOOT_ID_SIZE, &size, error);
    if (!text)
        return false;
    snprintf(id, HOST_BOOT_ID_SIZE, "%.*s", (int)strcspn(text, "\n"), text);
    free(text);
    return true;
}

static int64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t host_awake_ms(void)
{
    return clock_ms(CLOCK_MONOTONIC);
}

int64_t host_uptime_ms(void)
{
    return clock_ms(CLOCK_BOOTTIME);
}

int64_t host_file_change_time(const uv_stat_t *status)
{
    return (int64_t)status->st_ctim.tv_sec * 1000000000 + status->st_ctim.tv_nsec;
}

int64_t host_file_birth_time(const uv_stat_t *status)
{
    return (int64_t)status->st_birthtim.tv_sec * 1000000000 + status->st_birthtim.tv_nsec;
}
