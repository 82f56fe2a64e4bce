/* A vCPU's TLBs, for data and for code: one of each per privilege. */
#pragma once

#include "vmm/soft/soft.h"

void soft_tlb_init(struct soft_cpu *cpu);

struct x86_span soft_tlb_map(struct x86_cpu *x86, uint64_t linear, bool write,
                             enum x86_privilege privilege);
void soft_tlb_flush(struct x86_cpu *x86, bool global_too);
void soft_tlb_flush_page(struct x86_cpu *x86, uint64_t linear);

/* From any thread. Returns whether the vCPU could write to the frame until now. */
bool soft_tlb_forbid_writes(struct soft_cpu *cpu, uint64_t frame);

/* Finds a page of code, or raises the fault. */
struct soft_source_page soft_tlb_fetch(struct soft_cpu *cpu, uint64_t linear);
/* The same without a fault, and unseen by a monitor. */
bool soft_tlb_try_fetch(struct soft_cpu *cpu, uint64_t linear, enum x86_privilege privilege,
                        struct soft_source_page *page);

/* Reads an aligned value if the TLB has its page, with no effect on the guest. */
bool soft_tlb_peek(struct soft_cpu *cpu, uint64_t linear, enum x86_privilege privilege,
                   uint64_t *value);

/* What translated code asks when its lookup fails. */
enum {
    SOFT_LOOKUP_SIZE = 0x1fff,
    SOFT_LOOKUP_STAGED = 1 << 13, /* the bytes to be written are in the vCPU's `bounce` */
    SOFT_LOOKUP_WRITE = 1 << 14,
    SOFT_LOOKUP_GROUP = 1 << 15,
    SOFT_LOOKUP_PRIVILEGE_SHIFT = 16,
};

/* `distance` is the address less the tag for `page_number`. Returns where to make the access, or
 * NULL if translated code cannot make it. Never raises a fault. */
__attribute__((sysv_abi)) uint8_t *soft_tlb_miss(struct x86_cpu *x86, uint32_t request,
                                                 uint64_t distance, uint32_t page_number);

/* Runs a whole MOVS or STOS if that is simple, or else returns false and changes nothing. */
enum { SOFT_STRING_SHIFT = 3, SOFT_STRING_REPEATS = 4, SOFT_STRING_MOVES = 8, SOFT_STRING_32 = 16 };
__attribute__((sysv_abi)) uintptr_t soft_tlb_string(struct x86_cpu *x86, uint32_t request);

void soft_code_tlb_init(struct soft_cpu *cpu);
void soft_code_tlb_set_mode(struct soft_cpu *cpu, unsigned mode, uint64_t segment_base);

/* The id that the address's page is bound to, or 0. */
unsigned soft_code_tlb_find(const struct soft_code_tlb *tlb, uint64_t linear);
/* False if the page at the RIP `base`, or the id, is bound to something else. */
bool soft_code_tlb_bind(struct soft_cpu *cpu, unsigned mode, uint64_t base, unsigned id,
                        bool global);

/* For a block whose page is bound. Returns its executable code. */
const uint8_t *soft_code_tlb_add_jump(struct soft_cpu *cpu, unsigned mode, uint64_t rip,
                                      const struct soft_block *block);
void soft_code_tlb_forget_jump(struct soft_cpu *cpu, unsigned mode, uint64_t rip);

/* Not while translated code runs. */
void soft_code_tlb_empty(struct soft_cpu *cpu, enum x86_privilege privilege);
void soft_code_tlb_flush(struct soft_cpu *cpu, bool global_too);
void soft_code_tlb_flush_page(struct soft_cpu *cpu, uint64_t linear);
void soft_code_tlb_forget_retired(struct soft_cpu *cpu);
