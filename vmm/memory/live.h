/* Copies a running guest's memory until so little is left that a short pause can take it. */
#pragma once

#include "host/event.h"
#include "vmm/disks.h"
#include "vmm/memory/history.h"
#include "vmm/memory/save.h"
#include "vmm/vcpus.h"

/* What is left for the pause: a few milliseconds of copying. */
enum { MEMORY_LIVE_LAST_PAGES = 4096 };

/* Zero it and fill in the first four. */
struct memory_live {
    struct memory_save *save;
    struct memory_history *history;
    struct vcpus *vcpus;
    struct block **disks;

    _Atomic uint64_t pages_wanted; /* in all rounds so far */
    _Atomic unsigned brake;        /* the vCPUs get a quarter of the time for each step */
    struct host_event *release;
    uv_thread_t braker;
};

/* Blocks. Afterwards the save wants what is left, and copies it to its stage. */
bool memory_live_copy(struct memory_live *live, struct error *error);

/* Lets the vCPUs run at full speed again. Call it once the machine is paused, or on failure. */
void memory_live_end(struct memory_live *live);
