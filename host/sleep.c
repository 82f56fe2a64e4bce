#include "host/sleep.h"

#include <stdlib.h>

#include "host/clock.h"

enum { LEAST_JUMP_MS = 1000 };

bool host_clock_has_jumped(int64_t *offset_ms)
{
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    int64_t before = *offset_ms;
    *offset_ms = now.tv_sec * 1000 + now.tv_usec / 1000 - host_awake_ms();
    return before && llabs(*offset_ms - before) >= LEAST_JUMP_MS;
}
