/* One vCPU in the form that every engine saves and loads. */
#pragma once

#include "devices/state.h"

enum x86_gpr { X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP, X86_RSI, X86_RDI };
enum x86_segment_name { X86_ES, X86_CS, X86_SS, X86_DS, X86_FS, X86_GS, X86_SEGMENTS };

/* Bits 40 to 55 of a descriptor, without the limit's bits. A null segment is not present. */
enum {
    X86_SEGMENT_TYPE = 0xf,
    X86_SEGMENT_CODE_OR_DATA = 1 << 4,
    X86_SEGMENT_DPL_SHIFT = 5,
    X86_SEGMENT_PRESENT = 1 << 7,
    X86_SEGMENT_AVAILABLE = 1 << 12,
    X86_SEGMENT_LONG = 1 << 13,
    X86_SEGMENT_BIG = 1 << 14,
    X86_SEGMENT_GRANULAR = 1 << 15,
};

struct x86_segment {
    uint64_t base;
    uint32_t limit; /* in bytes */
    uint16_t selector;
    uint16_t attributes;
};

struct x86_table {
    uint64_t base;
    uint16_t limit;
};

enum { X86_VARIABLE_MTRRS = 8, X86_FIXED_MTRRS = 11 };

struct x86_msrs {
    uint64_t star, lstar, cstar, syscall_mask, kernel_gs_base;
    uint64_t sysenter_cs, sysenter_esp, sysenter_eip;
    uint64_t pat, tsc_aux, misc_enable, spec_ctrl;
    uint64_t tsc_adjust; /* this vCPU's TSC less the machine's */
    uint64_t mtrr_default, mtrr_fixed[X86_FIXED_MTRRS], mtrr_variable[2 * X86_VARIABLE_MTRRS];
    uint64_t kvm_system_time, kvm_wall_clock, kvm_pv_eoi;
    uint64_t kvm_steal_time, kvm_async_pf, kvm_async_pf_vector;
};

/* The privilege level is SS's DPL. */
struct x86_registers {
    uint64_t gpr[16];
    uint64_t rip, rflags;
    struct x86_segment segment[X86_SEGMENTS], ldt, task;
    struct x86_table gdt, idt;
    uint64_t cr0, cr2, cr3, cr4, efer, xcr0;
    uint64_t dr[4], dr6, dr7;
    struct x86_msrs msr;
};

/* XSAVE's standard form with Intel's offsets, whatever the host's are. */
struct x86_xsave {
    uint8_t legacy[512];
    uint64_t in_use; /* XSTATE_BV */
    uint8_t header_rest[56];
    uint8_t ymm_high[256];
    uint8_t unused[256];
    uint8_t opmask[64];
    uint8_t zmm_high[512];
    uint8_t zmm_upper16[1024];
};

struct x86_apic_state {
    uint64_t base;          /* IA32_APIC_BASE */
    uint32_t registers[64]; /* by xAPIC offset / 16 */
    uint64_t tsc_deadline;
};

enum x86_activity { X86_RUNNING, X86_HALTED, X86_WAITING_FOR_SIPI };

/* An exception or interrupt that was accepted and has not reached its handler yet. */
struct x86_pending_event {
    bool valid, is_exception, has_error_code;
    uint8_t vector;
    uint32_t error_code;
};

struct x86_cpu_state {
    struct x86_registers registers;
    struct x86_xsave xsave;
    struct x86_apic_state apic;
    struct x86_pending_event event;
    uint8_t activity; /* enum x86_activity */
    bool interrupt_shadow, nmi_pending, nmi_masked;
    bool unhalted; /* another vCPU has ended this one's next halt in advance */
};

/* The machine's time, one for all vCPUs. */
struct x86_clock {
    uint64_t tsc;
    uint64_t ns; /* kvmclock */
    uint32_t tsc_khz;
};

struct x86_model;

/* The power-on state of vCPU `index`; vCPU 0 runs and the others wait for a SIPI. */
void x86_cpu_state_reset(struct x86_cpu_state *cpu, const struct x86_model *model, unsigned index);

/* Saves or loads; a load refuses what no guest of that model could have reached. */
void x86_cpu_state_fields(struct x86_cpu_state *cpu, const struct x86_model *model,
                          struct state *state);
void x86_clock_fields(struct x86_clock *clock, struct state *state);
