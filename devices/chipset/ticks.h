/* Between nanoseconds and the ticks of a crystal, without overflow. */
#pragma once

#include <stdint.h>

#define NS_PER_SECOND 1000000000ull

static inline uint64_t ticks_from_ns(uint64_t ns, uint64_t hertz)
{
    return ns / NS_PER_SECOND * hertz + ns % NS_PER_SECOND * hertz / NS_PER_SECOND;
}

/* The first nanosecond by which that many ticks have passed. */
static inline uint64_t ticks_to_ns(uint64_t ticks, uint64_t hertz)
{
    return ticks / hertz * NS_PER_SECOND + (ticks % hertz * NS_PER_SECOND + hertz - 1) / hertz;
}
