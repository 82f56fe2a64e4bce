/* Time that setting the host's clock does not change. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "common/error.h"

enum { HOST_BOOT_ID_SIZE = 40 };

/* Text that is the same for all processes until the host restarts, and differs afterwards. */
bool host_boot_id(char id[static HOST_BOOT_ID_SIZE], struct error *error);

/* Milliseconds since the host booted, without the time that it slept. */
int64_t host_awake_ms(void);

/* Milliseconds since the host booted, with the time that it slept. */
int64_t host_uptime_ms(void);

/* When a file or its attributes last changed, in nanoseconds. Unlike the time of modification, no
 * program can put it back. It is 0 on a host that has no such time. */
int64_t host_file_change_time(const uv_stat_t *status);

/* When a file was made, in nanoseconds, or 0 on a host where that does not tell files apart. */
int64_t host_file_birth_time(const uv_stat_t *status);
