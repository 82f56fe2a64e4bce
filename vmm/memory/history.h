/* Which pages have been written since each of a machine's latest saved states, by its vCPUs and by
 * its devices. The vCPUs' writes come from the engine's log or, while that is off, from a scan. */
#pragma once

#include "vmm/engine.h"
#include "vmm/memory/scan.h"

/* Several states are tracked, since the daemon may remove the newest or fail to record it. */
enum { MEMORY_HISTORY_DEPTH = 8 };

/* A zeroed history is off, and ignores writes. */
struct memory_history {
    struct engine *engine;
    const struct memory *memory;
    bool may_log, is_logging;
    bool needs_scan; /* the log has been off since the last collection */
    struct memory_scan scan;
    struct page_set by_devices, latest;
    struct page_set ever; /* all that was collected; empty unless the log has always been on */
    unsigned mark_count;
    struct memory_mark {
        struct memory_id id;
        struct page_set written;
    } marks[MEMORY_HISTORY_DEPTH]; /* oldest first */
};

struct memory_history_options {
    bool may_log;   /* the engine's log can be trusted */
    bool is_unused; /* nothing has written to the memory since it was opened */
};

/* Call it while the machine is paused. It does nothing if the history is on already. */
bool memory_history_start(struct memory_history *history, struct engine *engine,
                          const struct memory *memory, struct memory_history_options options,
                          struct error *error);
void memory_history_free(struct memory_history *history);

/* Records that a device has written to these guest addresses. Any thread may call it. */
void memory_history_note(struct memory_history *history, uint64_t address, uint64_t size);

/* Only one thread at a time may call the functions below. The guest may run meanwhile. */

/* These two keep the engine's log on for a live snapshot. Holding returns false if there is no log,
 * and the guest must then pause for the copy. */
bool memory_history_hold_log(struct memory_history *history);
void memory_history_release_log(struct memory_history *history);

/* Adds to `pages` those written since the last call. Without a log, the guest must be paused. */
bool memory_history_collect(struct memory_history *history, struct page_set *pages,
                            struct error *error);

/* Notes that the memory, as it was at the last collection, has been saved as `id`. */
bool memory_history_mark(struct memory_history *history, struct memory_id id, struct error *error);

/* The pages written between that state and the last collection; NULL if it is unknown. */
const struct page_set *memory_history_since(const struct memory_history *history,
                                            struct memory_id id);

/* The pages written since the memory was opened; NULL if unknown. Later collections add to it. */
const struct page_set *memory_history_ever(const struct memory_history *history);

/* Whether the page may have been written since the memory was opened. It does not see the vCPUs'
 * writes since the last collection. */
bool memory_history_has_seen(const struct memory_history *history, uint64_t address);
