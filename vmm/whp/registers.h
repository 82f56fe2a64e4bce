/* A stopped vCPU's registers are fetched only when they are needed, and those that have changed go
 * back in one call before it runs. A call that fails marks the vCPU as failed. */
#pragma once

#include "host/whp.h"
#include "vmm/x86/cpu_state.h"

enum whp_register {
    WHP_GPR,
    WHP_RIP = WHP_GPR + 16,
    WHP_RFLAGS,
    WHP_INTERRUPTION,
    WHP_NOTIFICATIONS,
    WHP_CR8,
    WHP_APIC_BASE,
    WHP_SEGMENT,
    WHP_CR0 = WHP_SEGMENT + X86_SEGMENTS,
    WHP_CR3,
    WHP_CR4,
    WHP_EFER,
    WHP_CR2,
    WHP_LDT,
    WHP_TASK,
    WHP_GDT,
    WHP_IDT,
    WHP_DR,
    WHP_DR6 = WHP_DR + 4,
    WHP_DR7,
    WHP_INTERRUPT_STATE,
    WHP_EXCEPTION,
    WHP_SYSCALL,
    WHP_KERNEL_GS_BASE = WHP_SYSCALL + 4,
    WHP_SYSENTER_CS,
    WHP_SYSENTER_ESP,
    WHP_SYSENTER_EIP,
    WHP_PAT,
    WHP_XCR0,
    WHP_TSC_AUX,
    WHP_SPEC_CTRL,
    WHP_MTRR_DEFAULT,
    WHP_MTRR_FIXED,
    WHP_MTRR_BASE = WHP_MTRR_FIXED + X86_FIXED_MTRRS,
    WHP_MTRR_MASK = WHP_MTRR_BASE + X86_VARIABLE_MTRRS,
    WHP_TSC = WHP_MTRR_MASK + X86_VARIABLE_MTRRS,
    WHP_REGISTERS,
};

typedef unsigned __int128 whp_registers; /* a set of them */

#define WHP_ONE(number) ((whp_registers)1 << (number))
#define WHP_RANGE(first, last) (WHP_ONE((last) + 1) - WHP_ONE(first))

#define WHP_GPRS WHP_RANGE(WHP_GPR, WHP_GPR + 15)
#define WHP_ADDRESSING WHP_RANGE(WHP_SEGMENT, WHP_EFER)
#define WHP_TABLES WHP_RANGE(WHP_LDT, WHP_IDT)
#define WHP_DEBUG WHP_RANGE(WHP_DR, WHP_DR7)
#define WHP_RESET_BY_INIT WHP_RANGE(WHP_GPR, WHP_EXCEPTION)
#define WHP_ALWAYS_SAVED WHP_RANGE(WHP_GPR, WHP_PAT)

struct whp_cache {
    whp_registers present; /* ours are good, and stay so until the vCPU runs */
    whp_registers forced;  /* those of them whose value in the hypervisor is not known */
    WHV_REGISTER_VALUE theirs[WHP_REGISTERS];
};

struct whp_cpu;

/* Each makes at most one call to the hypervisor, unless that refuses the batch. */
void whp_fetch(struct whp_cpu *cpu, whp_registers wanted);
void whp_flush(struct whp_cpu *cpu);

/* For registers that the exit has supplied, and for those that we set without having read them. */
void whp_supply(struct whp_cpu *cpu, whp_registers supplied);
void whp_overwrite(struct whp_cpu *cpu, whp_registers written);

/* Returns whether a call has failed since the last time, and then why. */
bool whp_take_failure(struct whp_cpu *cpu, struct error *error);
void whp_note_result(struct whp_cpu *cpu, HRESULT result, const char *what);

static inline struct x86_segment whp_segment(const WHV_X64_SEGMENT_REGISTER *segment)
{
    enum { RESERVED = 0xf00 };
    return (struct x86_segment){segment->Base, segment->Limit, segment->Selector,
                                segment->Attributes & ~RESERVED};
}
