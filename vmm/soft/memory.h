/* The guest's physical memory: a short list of RAM and ROM, and a table of devices' windows. */
#pragma once

#include <uv.h>

#include "vmm/soft/cpu.h"

enum { SOFT_WINDOW_TABLES = 1 << 14 };

struct soft_memory {
    uv_mutex_t lock; /* for changes; vCPUs read without it */
    struct soft_slots slots;
    struct soft_window_table *windows[SOFT_WINDOW_TABLES];
};

void soft_memory_destroy(struct soft_memory *memory);

/* The host address of RAM or ROM, or NULL. With `write`, ROM gives NULL too, and the page counts as
 * written until the vCPU next answers SOFT_ASK_FLUSH. */
uint8_t *soft_ram(struct soft_cpu *cpu, uint64_t physical, bool write);

/* The same, for windows too. */
uint8_t *soft_memory(struct soft_cpu *cpu, uint64_t physical, bool write);

/* For vmm/engine.h. */
bool soft_map(struct engine *engine, const struct engine_slot *slot, struct error *error);
void soft_unmap(struct engine *engine, uint64_t address);
void soft_settle(struct engine *engine);
bool soft_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error);
bool soft_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                         struct error *error);

static inline const struct soft_slot *soft_slot_holding(const struct soft_slots *slots,
                                                        uint64_t physical)
{
    for (const struct soft_slot *slot = slots->slots; slot < slots->slots + slots->count; slot++)
        if (physical - slot->range.address < slot->range.size)
            return slot;
    return NULL;
}
