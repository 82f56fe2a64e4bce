/* Sleeping and waking with finer timing than libuv's milliseconds. Times are uv_hrtime()'s. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HOST_NEVER UINT64_MAX

/* Wakes one thread. A signal sent while nobody waits ends the next wait at once. */
struct host_event;

struct host_event *host_event_create(void);        /* NULL when out of resources */
void host_event_destroy(struct host_event *event); /* ignores NULL */
void host_event_signal(struct host_event *event);

/* Returns false if the deadline came first. */
bool host_event_wait(struct host_event *event, uint64_t deadline_ns);

/* Asks the system not to delay the calling thread's deadlines to save power. */
void host_thread_want_precise_timers(void);
void host_thread_lower_priority(void); /* permanently */
void host_thread_yield(void);
