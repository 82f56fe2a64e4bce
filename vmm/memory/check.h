/* Verifies restored memory on a thread of its own while the guest runs. */
#pragma once

#include "host/event.h"
#include "vmm/memory/memory.h"

/* Starts zeroed. */
struct memory_check {
    const struct memory *memory; /* NULL while there is no thread */
    uv_async_t *wake;
    uint64_t start_time;
    uv_thread_t thread;
    struct host_event *skip_delay;
    _Atomic bool cancel, finished;
    bool intact;
    struct error error;
};

/* Sends `wake` once `finished` is set. */
bool memory_check_start(struct memory_check *check, const struct memory *memory, unsigned later_ms,
                        uv_async_t *wake, struct error *error);
bool memory_check_wait(struct memory_check *check, struct error *error);
void memory_check_cancel(struct memory_check *check);

/* The check normally begins half a second plus `later_ms` after memory_check_start(). This call
 * makes it begin at once, as memory_check_wait() does. */
void memory_check_skip_delay(struct memory_check *check);
