/* Reports the bytes done to a caller, a few times a second, and ends a job whose caller has gone.
 */
#pragma once

#include "daemon/service/service.h"
#include "devices/block/format.h"

struct meter {
    struct block_watcher watcher;
    struct caller *caller;
    const char *message;
    uint64_t before, total; /* `before` is added to what the watcher hears */
    uint64_t next_time;
};

struct meter meter_start(struct caller *caller, const char *message, uint64_t total);
bool meter_show(struct meter *meter, uint64_t done, struct error *error);
