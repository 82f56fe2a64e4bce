/* Guest time, and the thread that runs devices' timers. */
#pragma once

#include "devices/device.h"

enum { TIMERS_MAX = 256 };

struct board_timer {
    _Atomic uint64_t deadline;
    struct timers *timers;
    void (*expired)(void *device);
    void *device;
};

struct timers {
    _Atomic uint64_t frozen_at; /* BOARD_NEVER while the clock runs */
    _Atomic uint64_t origin;    /* the host's time at guest time 0 */

    uv_thread_t thread;
    struct host_event *wake;
    _Atomic uint64_t wake_at; /* an earlier deadline has to wake the thread */
    uv_mutex_t lock;          /* held while timers run */
    bool enabled, ending;

    unsigned count;
    struct board_timer list[TIMERS_MAX];
};

/* `timers` starts zeroed, and is then disabled with its clock frozen at 0. Stopping suits timers
 * that never started. */
bool timers_start(struct timers *timers, struct error *error);
void timers_stop(struct timers *timers);

struct board_timer *timers_add(struct timers *timers, void (*expired)(void *device), void *device);
void timers_set(struct board_timer *timer, uint64_t deadline_ns);

/* Once disabling returns, no timer is running. */
void timers_enable(struct timers *timers, bool enabled);

uint64_t timers_now(struct timers *timers);
void timers_freeze_clock(struct timers *timers, uint64_t now_ns);
void timers_run_clock(struct timers *timers);
