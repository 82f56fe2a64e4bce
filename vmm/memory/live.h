/* Copies a running guest's memory until so little is left that a short pause can take it. */
#pragma once

#include "host/event.h"
#include "vmm/disks.h"
#include "vmm/memory/history.h"
#include "vmm/memory/save.h"
#include "vmm/vcpus.h"

/* The pause may be left this many pages, which take a few milliseconds to copy. */
enum { MEMORY_LIVE_LAST_PAGES = 4096 };

/* The caller zeroes it, and sets `save`, `history`, `vcpus` and `disks`. */
struct memory_live {
    struct memory_save *save;
    struct memory_history *history;
    struct vcpus *vcpus;
    struct block **disks;

    _Atomic uint64_t pages_wanted; /* in all rounds so far */
    _Atomic unsigned throttle;     /* each step quarters the vCPUs' running time */
    struct host_event *release;
    uv_thread_t throttler;
};

/* Blocks until little is left. The save's `wanted` then has the rest, and its next copy goes to
 * the staging buffer. */
bool memory_live_copy(struct memory_live *live, struct error *error);

/* Lets the vCPUs run at full speed again. Call it once the machine is paused, or on failure. */
void memory_live_end(struct memory_live *live);
