#include "vmm/x86/debug.h"

enum { ON_EXECUTE = 1 << 0, ON_WRITE = 1 << 1, ON_PORT = 1 << 2, ON_ACCESS = 1 << 3 };

static unsigned hits(const struct x86_cpu *cpu, uint64_t address, unsigned size, unsigned kinds)
{
    static const uint8_t lengths[] = {1, 2, 8, 4};
    unsigned found = 0;
    for (unsigned i = 0; i < 4; i++) {
        unsigned control = cpu->r.dr7 >> (16 + 4 * i) & 15;
        uint64_t length = lengths[control >> 2], start = cpu->r.dr[i] & -length;
        if (cpu->r.dr7 >> 2 * i & 3 && kinds >> (control & 3) & 1 &&
            (start - address < size || address - start < length))
            found |= 1 << i;
    }
    return found;
}

unsigned x86_debug_data_hits(const struct x86_cpu *cpu, uint64_t linear, unsigned size, bool write)
{
    return hits(cpu, linear, size, write ? ON_ACCESS | ON_WRITE : ON_ACCESS);
}

unsigned x86_debug_code_hits(const struct x86_cpu *cpu, uint64_t linear, unsigned size)
{
    return hits(cpu, linear, size, ON_EXECUTE);
}

unsigned x86_debug_port_hits(const struct x86_cpu *cpu, uint16_t port, unsigned size)
{
    return cpu->r.cr4 & X86_CR4_DE ? hits(cpu, port, size, ON_PORT) : 0;
}

struct x86_event x86_debug_exception(struct x86_cpu *cpu, uint64_t causes)
{
    cpu->r.dr6 = (cpu->r.dr6 & ~X86_DR6_HITS) | causes;
    cpu->r.dr7 &= ~X86_DR7_GD;
    return (struct x86_event){.vector = X86_VECTOR_DB, .kind = X86_TRAP};
}

static uint64_t *find_register(struct x86_cpu *cpu, unsigned number)
{
    bool alias = number == 4 || number == 5;
    x86_require(cpu, number < 8 && !(alias && cpu->r.cr4 & X86_CR4_DE), X86_VECTOR_UD, 0);
    if (cpu->r.dr7 & X86_DR7_GD)
        x86_raise(cpu, x86_debug_exception(cpu, X86_DR6_ACCESS).vector, 0);
    x86_require(cpu, x86_cpl(cpu) == 0, X86_VECTOR_GP, 0);
    return number < 4 ? &cpu->r.dr[number] : number & 1 ? &cpu->r.dr7 : &cpu->r.dr6;
}

uint64_t x86_read_dr(struct x86_cpu *cpu, unsigned number)
{
    return *find_register(cpu, number);
}

void x86_write_dr(struct x86_cpu *cpu, unsigned number, uint64_t value)
{
    uint64_t *target = find_register(cpu, number);
    x86_require(cpu, number < 4 || value >> 32 == 0, X86_VECTOR_GP, 0);
    if (target == &cpu->r.dr6)
        value = (value & 0xe00f) | X86_DR6_ALWAYS_SET;
    else if (target == &cpu->r.dr7)
        value = (value & 0xffff23ff) | X86_DR7_ALWAYS_SET;
    bool changed = *target != value;
    *target = value;
    /* Engines watch for breakpoints by keeping their pages out of the TLB. */
    if (changed && target != &cpu->r.dr6 && x86_debug_armed(cpu))
        cpu->ops->flush_tlb(cpu, true);
}
