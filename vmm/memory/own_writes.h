/* Tracks the pages that an engine writes itself, which the hypervisor's dirty log misses. A page
 * is marked before it is written, so marks may be cleared only while the engine is paused. */
#pragma once

#include "vmm/engine.h"
#include "vmm/x86/arch.h"

static inline size_t own_writes_words(const struct engine_slot *slot)
{
    return (slot->size / X86_PAGE_SIZE + 63) / 64;
}

/* The host address of a byte of the slot, or NULL if it is ROM and to be written. `written` is NULL
 * unless writes are tracked. */
static inline uint8_t *own_writes_access(const struct engine_slot *slot, uint64_t *written,
                                         uint64_t physical, bool write)
{
    uint64_t offset = physical - slot->address, page = offset / X86_PAGE_SIZE;
    if (write && slot->read_only)
        return NULL;
    if (write && written)
        __atomic_fetch_or(&written[page / 64], 1ull << page % 64, __ATOMIC_SEQ_CST);
    return slot->host + offset;
}

static inline void own_writes_collect(const struct engine_slot *slot, uint64_t *written,
                                      uint64_t *pages, bool is_paused)
{
    for (size_t i = 0; i < own_writes_words(slot); i++) {
        pages[i] |= __atomic_load_n(&written[i], __ATOMIC_SEQ_CST);
        if (is_paused)
            written[i] = 0;
    }
}
