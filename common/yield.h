/* Long work in the background gives way to callers who wait for it. */
#pragma once

#include <stdint.h>

#include "common/error.h"

/* The number of callers that wait. Work that is given NULL instead never yields. */
typedef const _Atomic unsigned yield_count;

/* Work of up to this size never yields, so that a steady stream of callers cannot starve it. */
enum { YIELD_AFTER_SIZE = 16 << 20 };

/* Fails if work that has handled `done` bytes is to stop. */
static inline bool yield_check(yield_count *waiters, uint64_t done, struct error *error)
{
    return !waiters || !*waiters || done <= YIELD_AFTER_SIZE ||
           error_set(error, ERR_TIMED_OUT, "it gave way to another call");
}
