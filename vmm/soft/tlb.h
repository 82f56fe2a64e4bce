/* A vCPU's TLBs and jump caches: one of each per privilege. */
#pragma once

#include "vmm/soft/cpu.h"

void soft_tlb_init(struct soft_cpu *cpu);

struct x86_span soft_tlb_map(struct x86_cpu *x86, uint64_t linear, bool write,
                             enum x86_privilege privilege);
void soft_tlb_flush(struct x86_cpu *x86, bool global_too);
void soft_tlb_flush_page(struct x86_cpu *x86, uint64_t linear);

/* From any thread. */
void soft_tlb_forbid_writes(struct soft_cpu *cpu, uint64_t frame);

struct soft_fetched {
    const uint8_t *page; /* NULL where there is no memory */
    uint64_t frame;
    bool global;
};

/* Finds a page of code, or raises the fault. */
struct soft_fetched soft_tlb_fetch(struct soft_cpu *cpu, uint64_t linear);

/* What translated code asks when its lookup fails. */
enum {
    SOFT_LOOKUP_SIZE = 0xfff,
    SOFT_LOOKUP_WRITE = 1 << 12,
    SOFT_LOOKUP_GROUP = 1 << 13,
    SOFT_LOOKUP_PRIVILEGE_SHIFT = 14,
};

/* `distance` is the address less the tag at `entry_offset`. Returns where to make the access, or
 * NULL if translated code cannot make it. Never raises a fault. */
__attribute__((sysv_abi)) uint8_t *soft_tlb_miss(struct x86_cpu *x86, uint64_t distance,
                                                 uint32_t entry_offset, uint32_t request);

static inline struct soft_jump *soft_jump_for(struct soft_jumps *jumps, uint64_t rip)
{
    return &jumps->entries[(uint32_t)rip * SOFT_JUMP_HASH >> (32 - SOFT_JUMP_BITS)];
}

void soft_jumps_init(struct soft_cpu *cpu);
void soft_jumps_flush(struct soft_cpu *cpu, bool global_too);
void soft_jumps_flush_page(struct soft_cpu *cpu, uint64_t linear);
void soft_jumps_forget(struct soft_cpu *cpu, uint64_t rip);
