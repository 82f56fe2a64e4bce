#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Drops all of this thread's capabilities but those in `mask`, which has the first 32. */
bool capabilities_keep_only(uint32_t mask);
