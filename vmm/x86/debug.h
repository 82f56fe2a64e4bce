/* Breakpoints in the debug registers. Results are DR6's bits. */
#pragma once

#include "vmm/x86/cpu.h"

static inline bool x86_debug_armed(const struct x86_cpu *cpu)
{
    return cpu->r.dr7 & X86_DR7_ENABLES;
}

unsigned x86_debug_data_hits(const struct x86_cpu *cpu, uint64_t linear, unsigned size, bool write);
unsigned x86_debug_code_hits(const struct x86_cpu *cpu, uint64_t linear, unsigned size);
unsigned x86_debug_port_hits(const struct x86_cpu *cpu, uint16_t port, unsigned size);

/* Puts the causes in DR6 and returns the #DB to deliver. */
struct x86_event x86_debug_exception(struct x86_cpu *cpu, uint64_t causes);

uint64_t x86_read_dr(struct x86_cpu *cpu, unsigned number);
void x86_write_dr(struct x86_cpu *cpu, unsigned number, uint64_t value);
