#include "vmm/x86/paging.h"

#define ENTRY_PRESENT (1ull << 0)
#define ENTRY_WRITABLE (1ull << 1)
#define ENTRY_USER (1ull << 2)
#define ENTRY_ACCESSED (1ull << 5)
#define ENTRY_DIRTY (1ull << 6)
#define ENTRY_LARGE (1ull << 7)
#define ENTRY_GLOBAL (1ull << 8)
#define ENTRY_NO_EXECUTE (1ull << 63)
#define ENTRY_ADDRESS 0x000ffffffffff000ull

/* Between the PAT bit and the address of a large page. */
#define LARGE_RESERVED(shift) ((1ull << (shift)) - (1 << 13))
#define PDPTE_RESERVED 0xfff00000000001c6ull

enum {
    FAULT_PROTECTION = 1,
    FAULT_WRITE = 2,
    FAULT_USER = 4,
    FAULT_RESERVED = 8,
    FAULT_FETCH = 16,
};

struct walk {
    bool wide;        /* entries have eight bytes */
    uint8_t *slot;    /* of the last entry */
    uint64_t entry;   /* as it was read */
    uint64_t allowed; /* the writable and user bits that all levels have */
    uint64_t denied;  /* the no-execute bit, if any level has it */
    unsigned shift;   /* of the page's size */
    uint32_t cause;
};

static void read_entry(struct x86_cpu *cpu, struct walk *walk, uint64_t physical)
{
    walk->slot = cpu->ops->page_table(cpu, physical);
    if (!walk->slot)
        walk->entry = 0;
    else if (walk->wide)
        walk->entry = __atomic_load_n((uint64_t *)walk->slot, __ATOMIC_RELAXED);
    else
        walk->entry = __atomic_load_n((uint32_t *)walk->slot, __ATOMIC_RELAXED);
}

static bool check_entry(struct walk *walk, uint64_t reserved)
{
    walk->cause = walk->entry & ENTRY_PRESENT ? FAULT_PROTECTION | FAULT_RESERVED : 0;
    return walk->entry & ENTRY_PRESENT && !(walk->entry & reserved);
}

/* Fails if another CPU changed the entry since it was read. */
static bool mark_entry(struct walk *walk, uint64_t bits)
{
    uint64_t wide = walk->entry;
    uint32_t narrow = walk->entry;
    if ((walk->entry & bits) == bits)
        return true;
    walk->entry |= bits;
    if (walk->wide)
        return __atomic_compare_exchange_n((uint64_t *)walk->slot, &wide, walk->entry, false,
                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return __atomic_compare_exchange_n((uint32_t *)walk->slot, &narrow, (uint32_t)walk->entry,
                                       false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static bool find_leaf(struct x86_cpu *cpu, struct walk *walk, uint64_t linear)
{
    const struct x86_registers *r = &cpu->r;
    uint64_t reserved = ENTRY_ADDRESS & UINT64_MAX << cpu->model->physical_bits;
    uint64_t table = r->cr3 & ENTRY_ADDRESS;
    if (!(r->efer & X86_EFER_NXE))
        reserved |= ENTRY_NO_EXECUTE;
    *walk = (struct walk){.wide = r->cr4 & X86_CR4_PAE, .allowed = UINT64_MAX};
    walk->shift = x86_is_long(cpu) ? 39 : walk->wide ? 21 : 22;

    if (walk->wide && !x86_is_long(cpu)) {
        read_entry(cpu, walk, (r->cr3 & 0xffffffe0) + (linear >> 30 & 3) * 8);
        if (!check_entry(walk, reserved | PDPTE_RESERVED))
            return false;
        table = walk->entry & ENTRY_ADDRESS;
        reserved |= PDPTE_RESERVED & ~ENTRY_NO_EXECUTE & ~0xfffull;
    }
    for (;;) {
        uint64_t index = linear >> walk->shift;
        read_entry(cpu, walk, table + (walk->wide ? (index & 511) * 8 : (index & 1023) * 4));
        bool large =
            walk->shift > 12 && walk->entry & ENTRY_LARGE && (walk->wide || r->cr4 & X86_CR4_PSE);
        uint64_t here = walk->shift > 22 ? ENTRY_LARGE : large ? LARGE_RESERVED(walk->shift) : 0;
        if (!check_entry(walk, reserved | here))
            return false;
        bool leaf = large || walk->shift == 12;
        if (!leaf && !mark_entry(walk, ENTRY_ACCESSED))
            continue;
        walk->allowed &= walk->entry;
        walk->denied |= walk->entry & ENTRY_NO_EXECUTE;
        if (leaf)
            return true;
        table = walk->entry & ENTRY_ADDRESS;
        walk->shift -= walk->wide ? 9 : 10;
    }
}

static void grant_rights(const struct x86_registers *r, const struct walk *walk,
                         enum x86_privilege privilege, struct x86_translation *translation)
{
    bool user_page = walk->allowed & ENTRY_USER, writable = walk->allowed & ENTRY_WRITABLE;
    if (privilege == X86_USER) {
        translation->readable = user_page;
        translation->executable = user_page && !walk->denied;
    } else {
        translation->readable = !(user_page && privilege == X86_KERNEL && r->cr4 & X86_CR4_SMAP);
        translation->executable = !walk->denied && !(user_page && r->cr4 & X86_CR4_SMEP);
        writable |= !(r->cr0 & X86_CR0_WP);
    }
    translation->writable = translation->readable && writable;
}

static bool fail(const struct x86_registers *r, uint32_t cause, enum x86_access access,
                 enum x86_privilege privilege, struct x86_translation *translation)
{
    bool tells_fetch = r->cr4 & X86_CR4_SMEP || (r->cr4 & X86_CR4_PAE && r->efer & X86_EFER_NXE);
    translation->error_code = cause | (access == X86_WRITE ? FAULT_WRITE : 0) |
                              (privilege == X86_USER ? FAULT_USER : 0) |
                              (access == X86_FETCH && tells_fetch ? FAULT_FETCH : 0);
    return false;
}

bool x86_walk(struct x86_cpu *cpu, uint64_t linear, enum x86_access access,
              enum x86_privilege privilege, struct x86_translation *translation)
{
    const struct x86_registers *r = &cpu->r;
    if (!(r->cr0 & X86_CR0_PG)) {
        *translation = (struct x86_translation){.frame = (uint32_t)linear & ENTRY_ADDRESS,
                                                .readable = true,
                                                .writable = true,
                                                .executable = true};
        return true;
    }
    struct walk walk;
    do {
        if (!find_leaf(cpu, &walk, linear))
            return fail(r, walk.cause, access, privilege, translation);
        grant_rights(r, &walk, privilege, translation);
        if (!(access == X86_READ    ? translation->readable
              : access == X86_WRITE ? translation->writable
                                    : translation->executable))
            return fail(r, FAULT_PROTECTION, access, privilege, translation);
    } while (!mark_entry(&walk, ENTRY_ACCESSED | (access == X86_WRITE ? ENTRY_DIRTY : 0)));

    uint64_t within = (1ull << walk.shift) - 1;
    translation->frame = ((walk.entry & ~within) | (linear & within)) & ENTRY_ADDRESS;
    translation->writable &= (walk.entry & ENTRY_DIRTY) != 0;
    translation->global = walk.entry & ENTRY_GLOBAL && r->cr4 & X86_CR4_PGE;
    translation->large = walk.shift > 12;
    return true;
}

void x86_translate(struct x86_cpu *cpu, uint64_t linear, enum x86_access access,
                   enum x86_privilege privilege, struct x86_translation *translation)
{
    x86_require(cpu, x86_is_canonical(linear), X86_VECTOR_GP, 0);
    if (x86_walk(cpu, linear, access, privilege, translation))
        return;
    cpu->r.cr2 = linear;
    x86_raise(cpu, X86_VECTOR_PF, translation->error_code);
}
