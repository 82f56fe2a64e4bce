/* The host's sleep. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the host has slept, or had its clock set, since the last call with this `offset_ms`. */
bool host_clock_has_jumped(int64_t *offset_ms);

struct host_sleep_calls {
    void *context;
    void (*suspend)(void *context); /* the host waits for it, but only for two seconds */
    void (*resume)(void *context);
};

/* The calls come on another thread for as long as the process lives, on a host that announces its
 * sleep. Only Windows does. */
void host_sleep_subscribe(const struct host_sleep_calls *calls);
