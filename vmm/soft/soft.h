/* The soft engine as a whole. docs/soft-engine.md describes its design.
 *
 * The guest's vector registers stay in the host's until soft_fpu_release(). Everything here is
 * built without them, so the one rule is to release before calling a library or the machine. */
#pragma once

#include "vmm/soft/cache.h"
#include "vmm/soft/clock.h"

enum { SOFT_XSAVE_COMPONENTS = 8 };

struct soft {
    struct engine engine;
    struct engine_bus bus;
    unsigned cpu_count;
    struct soft_cpu *cpus[ENGINE_MAX_CPUS];
    uv_mutex_t slots_lock;
    struct soft_slots slots;
    uint32_t host_xcr0; /* the part that guests may use */
    uint16_t host_xsave_offsets[SOFT_XSAVE_COMPONENTS];
    struct soft_clock clock;
    struct x86_apic_bus apics;
    struct soft_cache cache;
};

/* The host address of guest memory, or NULL. With `write`, read-only memory gives NULL too. */
uint8_t *soft_memory(struct soft_cpu *cpu, uint64_t physical, bool write);

/* The block at RIP, translated if need be. Raises the fault if RIP cannot be fetched. */
const struct soft_block *soft_block_at_rip(struct soft_cpu *cpu, unsigned mode);

/* The code for RIP, by way of the jump cache. NULL if it may only be stepped through. */
const uint8_t *soft_code_at_rip(struct soft_cpu *cpu, unsigned mode);

void soft_link(struct soft_cpu *cpu, const struct soft_link *link);

/* The bytes from RIP to the end of its page, and those of the next page once they are needed. */
struct soft_source {
    uint64_t physical, second_frame;
    const uint8_t *page, *second;
};

/* Needs soft_cache_lock_for_block(). NULL if the first instruction does not end within the source
 * or within the longest length allowed. */
struct soft_block *soft_translate(struct soft *soft, const struct soft_source *source,
                                  unsigned mode);
