#include "host/windows/volume.h"

#include <winioctl.h>
#include <winternl.h>

#define TICKS_PER_S 10000000
#define SECONDS_TO_1970 INT64_C(11644473600)

int64_t ticks_seconds(int64_t ticks)
{
    return ticks / TICKS_PER_S - SECONDS_TO_1970;
}

uint32_t ticks_nanoseconds(int64_t ticks)
{
    return (uint32_t)(ticks % TICKS_PER_S * 100);
}

/* The result is at least 1, as Windows takes 0 and less for special values such as "no change". */
int64_t ticks_from(int64_t seconds, uint64_t nanoseconds)
{
    const int64_t last = INT64_MAX / TICKS_PER_S - SECONDS_TO_1970 - 1;
    if (seconds <= -SECONDS_TO_1970)
        return 1;
    return ((seconds < last ? seconds : last) + SECONDS_TO_1970) * TICKS_PER_S +
           (int64_t)(nanoseconds / 100 % TICKS_PER_S);
}

bool file_data_find(HANDLE file, int64_t offset, int64_t size, int64_t *start, int64_t *end)
{
    FILE_ALLOCATED_RANGE_BUFFER asked = {.FileOffset.QuadPart = offset,
                                         .Length.QuadPart = size - offset};
    FILE_ALLOCATED_RANGE_BUFFER found = asked; /* filled in even where there are more than fit */
    IO_STATUS_BLOCK io = {0};
    NTSTATUS status = NtFsControlFile(file, NULL, NULL, NULL, &io, FSCTL_QUERY_ALLOCATED_RANGES,
                                      &asked, sizeof asked, &found, sizeof found);
    int64_t found_end = found.FileOffset.QuadPart + found.Length.QuadPart;
    *start = found.FileOffset.QuadPart > offset ? found.FileOffset.QuadPart : offset;
    *end = found_end < size ? found_end : size;
    return (status < 0 || io.Information) && *start < *end;
}
