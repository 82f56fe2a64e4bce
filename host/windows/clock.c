#include "host/clock.h"

#include <stdio.h>
#include <windows.h>
#include <winternl.h>

/* SYSTEM_TIMEOFDAY_INFORMATION, most of whose members winternl.h leaves unnamed. */
struct time_of_day {
    int64_t boot_time, current_time, time_zone_bias;
    uint32_t time_zone_id, reserved;
    int64_t boot_time_bias, sleep_time_bias;
};

/* Setting the clock moves the boot time, and the bias is the sum of those moves. */
bool host_boot_id(char id[static HOST_BOOT_ID_SIZE], struct error *error)
{
    struct time_of_day times = {0};
    if (NtQuerySystemInformation(SystemTimeOfDayInformation, &times, sizeof times, NULL) < 0)
        return error_set(error, ERR_HOST_REFUSED, "cannot find out when the host booted");
    snprintf(id, HOST_BOOT_ID_SIZE, "%lld", (long long)(times.boot_time - times.boot_time_bias));
    return true;
}

int64_t host_awake_ms(void)
{
    enum { UNITS_PER_MS = 10000 };
    ULONGLONG units = 0;
    QueryUnbiasedInterruptTime(&units);
    return (int64_t)(units / UNITS_PER_MS);
}

int64_t host_uptime_ms(void)
{
    return (int64_t)GetTickCount64();
}

/* Programs may set NTFS's change time, and it moves when the last handle is closed. */
int64_t host_file_change_time(const uv_stat_t *status)
{
    (void)status;
    return 0;
}

/* A file that takes another's name inherits its creation time, which Windows calls tunneling. */
int64_t host_file_birth_time(const uv_stat_t *status)
{
    (void)status;
    return 0;
}
