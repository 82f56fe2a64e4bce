/* The TLB for code: from a linear page to its id, and from a RIP to its block. */
#include "vmm/soft/tlb.h"

/* The same as the ANDN in translated code. */
static unsigned jump_slot(uint64_t rip)
{
    return (~rip & SOFT_JUMP_MASK) / 4;
}

/* Marks a slot as empty, with a RIP that hashes to another slot. It is zero wherever possible, so
 * that untouched memory is an empty table. */
static uint64_t no_rip(unsigned slot)
{
    return slot < jump_slot(0) ? 0 : UINT64_MAX;
}

void soft_code_tlb_init(struct soft_cpu *cpu)
{
    cpu->jump_mask = SOFT_JUMP_MASK;
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        for (unsigned slot = jump_slot(0); slot <= SOFT_JUMP_SLOTS; slot++)
            cpu->code_tlbs[privilege].jumps[slot].rip = no_rip(slot);
}

static unsigned bucket_of(uint64_t linear)
{
    return linear / X86_PAGE_SIZE % SOFT_BINDING_BUCKETS;
}

unsigned soft_code_tlb_find(const struct soft_code_tlb *tlb, uint64_t linear)
{
    for (unsigned i = tlb->buckets[bucket_of(linear)]; i; i = tlb->bindings[i - 1].next)
        if (linear - tlb->bindings[i - 1].linear < X86_PAGE_SIZE)
            return tlb->bindings[i - 1].id;
    return 0;
}

bool soft_code_tlb_bind(struct soft_cpu *cpu, unsigned mode, uint64_t base, unsigned id,
                        bool global)
{
    struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    uint64_t linear = soft_code_address(cpu, mode, base);
    if (cpu->bases[id])
        return soft_page_base(cpu, id) == base;
    if (soft_code_tlb_find(tlb, linear))
        return false;
    uint16_t *first = &tlb->buckets[bucket_of(linear)];
    tlb->bindings[tlb->binding_count++] = (struct soft_binding){linear, id, *first};
    *first = tlb->binding_count;
    tlb->has_local |= !global;
    cpu->bases[id] = base + SOFT_BASE_BIAS;
    return true;
}

void soft_code_tlb_forget_jump(struct soft_cpu *cpu, unsigned mode, uint64_t rip)
{
    struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    for (unsigned slot = jump_slot(rip); slot <= jump_slot(rip) + 1; slot++)
        if (tlb->jumps[slot].rip == rip)
            tlb->jumps[slot].rip = no_rip(slot);
}

static bool is_taken(const struct soft_code_tlb *tlb, unsigned slot)
{
    return tlb->jumps[slot].rip != no_rip(slot);
}

const uint8_t *soft_code_tlb_add_jump(struct soft_cpu *cpu, unsigned mode, uint64_t rip,
                                      const struct soft_block *block)
{
    struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    const struct soft_block *best = soft_best_code(block);
    unsigned slot = jump_slot(rip);
    soft_code_tlb_forget_jump(cpu, mode, rip);
    /* A trace checks the first slot inline, without saving the flags. So a block that reads them
     * goes in the second, which only the dispatcher checks. */
    slot += best->reads_flags || (is_taken(tlb, slot) && !is_taken(tlb, slot + 1));
    if (!tlb->jumps[slot].code)
        tlb->filled[tlb->filled_count++] = slot;
    tlb->jumps[slot] = (struct soft_jump){rip, soft_executable(&cpu->soft->cache, best->code)};
    return tlb->jumps[slot].code;
}

void soft_code_tlb_empty(struct soft_cpu *cpu, enum x86_privilege privilege)
{
    struct soft_code_tlb *tlb = &cpu->code_tlbs[privilege];
    for (unsigned i = 0; i < tlb->binding_count; i++) {
        cpu->bases[tlb->bindings[i].id] = 0;
        tlb->buckets[bucket_of(tlb->bindings[i].linear)] = 0;
    }
    for (unsigned i = 0; i < tlb->filled_count; i++)
        tlb->jumps[tlb->filled[i]] = (struct soft_jump){no_rip(tlb->filled[i]), NULL};
    tlb->binding_count = tlb->filled_count = 0;
    tlb->has_local = false;
    cpu->returns_stale[privilege] = true;
}

void soft_code_tlb_flush(struct soft_cpu *cpu, bool global_too)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        if (global_too || cpu->code_tlbs[privilege].has_local)
            soft_code_tlb_empty(cpu, privilege);
}

void soft_code_tlb_flush_page(struct soft_cpu *cpu, uint64_t linear)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        if (soft_code_tlb_find(&cpu->code_tlbs[privilege], linear))
            soft_code_tlb_empty(cpu, privilege);
}

/* STAC and CLAC move between the kernel's two TLBs without leaving translated code. */
void soft_code_tlb_set_mode(struct soft_cpu *cpu, unsigned mode, uint64_t segment_base)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        struct soft_code_tlb *tlb = &cpu->code_tlbs[privilege];
        if ((privilege == X86_USER) != (soft_mode_privilege(mode) == X86_USER))
            continue;
        soft_code_tlb_empty(cpu, privilege);
        tlb->mode = soft_mode_with_privilege(mode, privilege);
        tlb->segment_base = segment_base;
    }
}

void soft_code_tlb_forget_retired(struct soft_cpu *cpu)
{
    const bool *retired = cpu->soft->cache.retired;
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        const struct soft_code_tlb *tlb = &cpu->code_tlbs[privilege];
        for (unsigned i = 0; i < tlb->binding_count; i++)
            if (__atomic_load_n(&retired[tlb->bindings[i].id], __ATOMIC_RELAXED))
                soft_code_tlb_empty(cpu, privilege);
    }
}
