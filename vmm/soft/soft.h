/* The soft engine as a whole. docs/internals/soft-engine.md describes its design.
 *
 * The guest's vector registers stay in the host's until soft_fpu_release(). Everything here is
 * built without them, so the one rule is to release before calling a library or the machine. */
#pragma once

#include "vmm/soft/cache.h"
#include "vmm/soft/memory.h"

enum { SOFT_XSAVE_COMPONENTS = 8 };

struct soft {
    struct engine engine;
    unsigned cpu_count;
    struct soft_cpu *cpus[ENGINE_MAX_CPUS];
    struct soft_memory memory;
    uint32_t host_xcr0; /* the part that guests may use */
    uint16_t host_xsave_offsets[SOFT_XSAVE_COMPONENTS];
    struct x86_platform platform;
    struct soft_cache cache;
    struct soft_list_header *unchecked_list; /* what was prepared, until a vCPU first runs */
    uint64_t blocks_prepared;
    bool split_lock; /* stands in for the bus lock */
};

/* Returns an engine of which only the cache is set up. The caller gives that its CPU model. */
struct soft *soft_allocate(struct error *error);
void soft_free(struct soft *soft);

/* Whether the instruction would lock the host's bus if its operand crossed a cache line. Hosts
 * punish that with long stalls, or a signal. CMPXCHG16B faults instead. */
static inline bool soft_may_lock_bus(const struct x86_insn *insn)
{
    return insn->has_memory && insn->form.memory_size > 1 && insn->form.memory_size <= 8 &&
           (insn->lock || insn->form.mnemonic == ZYDIS_MNEMONIC_XCHG);
}

static inline struct soft *soft_of(struct engine *engine)
{
    return (struct soft *)engine;
}

static inline uint64_t soft_code_address(const struct soft_cpu *cpu, unsigned mode, uint64_t rip)
{
    return (mode & SOFT_MODE_CODE_SIZE) == 8 ? rip
                                             : (uint32_t)(cpu->x86.r.segment[X86_CS].base + rip);
}

/* The RIP at the start of a bound page. */
static inline uint64_t soft_page_base(const struct soft_cpu *cpu, unsigned id)
{
    return cpu->bases[id] - SOFT_BASE_BIAS;
}

/* The block at RIP, translated if need be. These raise the fault if RIP cannot be fetched. */
struct soft_block *soft_block_at_rip(struct soft_cpu *cpu, unsigned mode);

/* The same, with its pages bound. NULL if it may only be stepped through. */
struct soft_block *soft_bind_block_at_rip(struct soft_cpu *cpu, unsigned mode);

/* Binds the page that starts at the RIP `base`, and returns its id. Returns 0 if that would take a
 * fault, a translation or a flush. */
unsigned soft_reach_page(struct soft_cpu *cpu, unsigned mode, uint64_t base);

/* Translated code asks these for the code at a RIP, and for the page that a guard expects. They
 * return zero to have the run loop see to it. */
__attribute__((sysv_abi)) const uint8_t *soft_jump_miss(struct x86_cpu *x86, uint32_t request,
                                                        uint64_t rip);
__attribute__((sysv_abi)) uintptr_t soft_guard_miss(struct x86_cpu *x86, uint32_t request,
                                                    uint64_t biased_base, uint32_t block);

/* links.c. The first needs the lock. The next two answer exits, and return the code to go on with
 * or NULL. */
void soft_attach_link(struct soft_cache *cache, struct soft_link *link, struct soft_block *target);
const uint8_t *soft_link(struct soft_cpu *cpu, struct soft_link *link, unsigned mode);
const uint8_t *soft_trace_if_hot(struct soft_cpu *cpu, struct soft_block *block, unsigned mode);
void soft_drop_trace(struct soft_cpu *cpu, struct soft_block *trace, unsigned mode);

/* With the lock: whatever led to `old` now leads to `block`. */
void soft_move_links(struct soft_cache *cache, struct soft_block *old, struct soft_block *block);

/* The page that RIP is in, and the next one once it is needed. */
struct soft_source {
    unsigned offset, page_count;
    struct soft_source_page {
        const uint8_t *bytes;
        uint64_t frame;
        bool global;
    } pages[2];
};

/* These need soft_cache_lock_for_block(). NULL if the first instruction does not end within the
 * pages at hand, or within the longest length allowed. */
struct soft_block *soft_translate_block(struct soft *soft, const struct soft_source *source,
                                        unsigned mode);
struct soft_block *soft_translate_trace(struct soft_cpu *cpu, struct soft_block *head,
                                        unsigned mode);
