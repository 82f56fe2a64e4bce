/* The TLB for code: from a linear page to its id. */
#include "vmm/soft/tlb.h"

enum { LOGGED_LOCAL = 1, LOGGED_GLOBAL = 2, GLOBAL = 4 };

static unsigned slot_of(uint64_t linear)
{
    return linear / X86_PAGE_SIZE % SOFT_PAGE_IDS;
}

static void forget(struct soft_code_tlb *tlb, unsigned slot)
{
    tlb->deltas[slot] = (uint64_t)slot * X86_PAGE_SIZE;
}

void soft_code_tlb_init(struct soft_cpu *cpu)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        for (unsigned slot = 0; slot < SOFT_PAGE_IDS; slot++)
            forget(&cpu->code_tlbs[privilege], slot);
}

void soft_code_tlb_fill(struct soft_cpu *cpu, unsigned mode, uint64_t linear, unsigned id,
                        bool global)
{
    struct soft_code_tlb *tlb = &cpu->code_tlbs[soft_mode_privilege(mode)];
    unsigned slot = slot_of(linear), log_flag = global ? LOGGED_GLOBAL : LOGGED_LOCAL;
    if (!(tlb->flags[slot] & log_flag))
        tlb->logs[global].slots[tlb->logs[global].count++] = slot;
    tlb->flags[slot] = (tlb->flags[slot] & ~GLOBAL) | log_flag | global * GLOBAL;
    tlb->deltas[slot] = (linear / X86_PAGE_SIZE - id) * X86_PAGE_SIZE;
}

static void flush_log(struct soft_code_tlb *tlb, bool global)
{
    struct soft_log *log = &tlb->logs[global];
    for (unsigned i = 0; i < log->count; i++) {
        unsigned slot = log->slots[i];
        tlb->flags[slot] &= ~(global ? LOGGED_GLOBAL : LOGGED_LOCAL);
        if (global || !(tlb->flags[slot] & GLOBAL))
            forget(tlb, slot);
    }
    log->count = 0;
}

void soft_code_tlb_flush(struct soft_cpu *cpu, bool global_too)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        for (unsigned global = 0; global <= global_too; global++)
            flush_log(&cpu->code_tlbs[privilege], global);
}

void soft_code_tlb_flush_page(struct soft_cpu *cpu, uint64_t linear)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++)
        if (soft_code_key(&cpu->code_tlbs[privilege], linear) / X86_PAGE_SIZE < SOFT_PAGE_IDS)
            forget(&cpu->code_tlbs[privilege], slot_of(linear));
}

/* STAC and CLAC move between the kernel's two TLBs without leaving translated code. */
void soft_code_tlb_set_mode(struct soft_cpu *cpu, unsigned mode)
{
    for (unsigned privilege = 0; privilege < X86_PRIVILEGES; privilege++) {
        if ((privilege == X86_USER) != (soft_mode_privilege(mode) == X86_USER))
            continue;
        flush_log(&cpu->code_tlbs[privilege], false);
        flush_log(&cpu->code_tlbs[privilege], true);
        cpu->code_tlbs[privilege].mode = mode & ~SOFT_MODE_PRIVILEGE;
    }
}

static void forget_retired(struct soft_code_tlb *tlb, const struct soft_log *log,
                           const bool *retired)
{
    for (unsigned i = 0; i < log->count; i++) {
        unsigned slot = log->slots[i];
        unsigned id = (slot - tlb->deltas[slot] / X86_PAGE_SIZE) % SOFT_PAGE_IDS;
        if (__atomic_load_n(&retired[id], __ATOMIC_RELAXED))
            forget(tlb, slot);
    }
}

void soft_code_tlb_forget_retired(struct soft_cpu *cpu)
{
    for (struct soft_code_tlb *tlb = cpu->code_tlbs; tlb < cpu->code_tlbs + X86_PRIVILEGES; tlb++)
        for (unsigned global = 0; global < 2; global++)
            forget_retired(tlb, &tlb->logs[global], cpu->soft->cache.retired);
}
