/* Which pages have been written since each of a machine's latest saved states, by its vCPUs and by
 * its devices. */
#pragma once

#include "vmm/engine.h"
#include "vmm/memory/memory.h"
#include "vmm/memory/page_set.h"

/* Several states are tracked, since the daemon may remove the newest or fail to record it. */
enum { MEMORY_HISTORY_DEPTH = 8 };

/* A zeroed history is off, and ignores writes. */
struct memory_history {
    struct engine *engine;
    const struct memory *memory;
    struct page_set by_devices, latest;
    unsigned mark_count;
    struct memory_mark {
        struct memory_id id;
        struct page_set written;
    } marks[MEMORY_HISTORY_DEPTH]; /* oldest first */
};

/* Call it while the machine is paused. It does nothing if the history is on already. */
bool memory_history_start(struct memory_history *history, struct engine *engine,
                          const struct memory *memory, struct error *error);
void memory_history_free(struct memory_history *history);

/* Records that a device has written to these guest addresses. Any thread may call it. */
void memory_history_note(struct memory_history *history, uint64_t address, uint64_t size);

/* Only one thread at a time may call the functions below. The guest may run meanwhile. */

/* Adds to `pages` those written since the last call. */
bool memory_history_collect(struct memory_history *history, struct page_set *pages,
                            struct error *error);

/* Notes that the memory, as it was at the last collection, has been saved as `id`. */
bool memory_history_mark(struct memory_history *history, struct memory_id id, struct error *error);

/* The pages written between that state and the last collection; NULL if it is unknown. */
const struct page_set *memory_history_since(const struct memory_history *history,
                                            struct memory_id id);
