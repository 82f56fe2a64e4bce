/* A CPU as the emulator sees it. Faults unwind, so that handlers read straight through; a handler
 * changes registers only once nothing can fault. The emulator calls no library and touches no
 * vector register, as the guest's own may be live. */
#pragma once

#include "vmm/x86/arch.h"
#include "vmm/x86/model.h"

/* Whose rights an access has. */
enum x86_privilege {
    X86_KERNEL,
    X86_KERNEL_AC, /* SMAP is on, and lifted by RFLAGS.AC */
    X86_USER,
    X86_PRIVILEGES,
};

/* The part of an access that lies in one page. `host` is NULL unless plain memory will do. */
struct x86_span {
    uint8_t *host;
    uint64_t physical;
};

struct x86_cpu;

/* What the engine provides. */
struct x86_cpu_ops {
    /* Translates, or raises the fault. */
    struct x86_span (*map)(struct x86_cpu *cpu, uint64_t linear, bool write,
                           enum x86_privilege privilege);
    /* The host address of writable memory that holds a page table, or NULL. */
    uint8_t *(*page_table)(struct x86_cpu *cpu, uint64_t physical);
    /* For spans with no host address. */
    void (*read_physical)(struct x86_cpu *cpu, uint64_t physical, void *data, unsigned size);
    void (*write_physical)(struct x86_cpu *cpu, uint64_t physical, const void *data, unsigned size);

    void (*flush_tlb)(struct x86_cpu *cpu, bool global_too);
    void (*flush_tlb_page)(struct x86_cpu *cpu, uint64_t linear);

    uint32_t (*port_read)(struct x86_cpu *cpu, uint16_t port, unsigned size);
    void (*port_write)(struct x86_cpu *cpu, uint16_t port, unsigned size, uint32_t value);

    /* The MSRs of the APIC, the TSC and kvmclock, and any unknown ones. False raises #GP. */
    bool (*read_msr)(struct x86_cpu *cpu, uint32_t msr, uint64_t *value);
    bool (*write_msr)(struct x86_cpu *cpu, uint32_t msr, uint64_t value);
    uint64_t (*tsc)(struct x86_cpu *cpu);
    uint8_t (*read_cr8)(struct x86_cpu *cpu);
    void (*write_cr8)(struct x86_cpu *cpu, uint8_t value);

    /* The result of ring 0's VMCALL. It reads RAX, RBX, RCX, RDX and RSI, of `size` bytes each. */
    uint64_t (*hypercall)(struct x86_cpu *cpu, unsigned size);

    /* Answers CPUID in the model's place. May be NULL. */
    void (*cpuid)(struct x86_cpu *cpu, uint32_t out[4]);
};

enum x86_event_kind {
    X86_FAULT,
    X86_TRAP,      /* an exception that follows its instruction */
    X86_INTERRUPT, /* from outside, NMI included */
    X86_SOFTWARE,  /* INT n, INT3 and INTO, which must pass the gate's privilege check */
};

struct x86_event {
    uint8_t vector;
    uint8_t kind; /* enum x86_event_kind */
    uint32_t error_code;
};

typedef void *x86_unwind_point[5]; /* for __builtin_setjmp */

struct x86_cpu {
    struct x86_registers r;
    uint64_t next_rip; /* where the instruction in hand goes on */
    const struct x86_cpu_ops *ops;
    const struct x86_model *model;
    unsigned index;
    uint8_t activity; /* enum x86_activity */
    bool interrupt_shadow, nmi_masked;
    bool stack_shadow;       /* the last instruction loaded SS, which also holds back #DB */
    uint64_t pending_debug;  /* DR6 bits of the trap that follows this instruction */
    void **unwind;           /* an x86_unwind_point */
    struct x86_event raised; /* why it unwound */
};

_Noreturn void x86_raise(struct x86_cpu *cpu, enum x86_vector vector, uint32_t error_code);

/* Enters the event's handler, through a double fault if need be. Returns false on a triple fault.
 */
bool x86_deliver(struct x86_cpu *cpu, struct x86_event event);

static inline void x86_require(struct x86_cpu *cpu, bool valid, enum x86_vector vector,
                               uint32_t error_code)
{
    if (__builtin_expect(!valid, 0))
        x86_raise(cpu, vector, error_code);
}

static inline unsigned x86_segment_dpl(const struct x86_segment *segment)
{
    return segment->attributes >> X86_SEGMENT_DPL_SHIFT & 3;
}

static inline unsigned x86_cpl(const struct x86_cpu *cpu)
{
    return x86_segment_dpl(&cpu->r.segment[X86_SS]);
}

static inline bool x86_is_vm86(const struct x86_cpu *cpu)
{
    return cpu->r.rflags & X86_VM;
}

/* Whether selectors name descriptors: not in real or virtual-8086 mode. */
static inline bool x86_is_protected(const struct x86_cpu *cpu)
{
    return cpu->r.cr0 & X86_CR0_PE && !x86_is_vm86(cpu);
}

/* True in compatibility mode too. */
static inline bool x86_is_long(const struct x86_cpu *cpu)
{
    return cpu->r.efer & X86_EFER_LMA;
}

static inline unsigned x86_code_size(const struct x86_cpu *cpu)
{
    unsigned attributes = cpu->r.segment[X86_CS].attributes;
    if (x86_is_long(cpu) && attributes & X86_SEGMENT_LONG)
        return 8;
    return attributes & X86_SEGMENT_BIG ? 4 : 2;
}

static inline enum x86_privilege x86_privilege_at(const struct x86_cpu *cpu, unsigned cpl)
{
    if (cpl == 3)
        return X86_USER;
    return cpu->r.cr4 & X86_CR4_SMAP && cpu->r.rflags & X86_AC ? X86_KERNEL_AC : X86_KERNEL;
}

static inline enum x86_privilege x86_privilege(const struct x86_cpu *cpu)
{
    return x86_privilege_at(cpu, x86_cpl(cpu));
}

/* Writes the low 2, 4 or 8 bytes of a register, or AL to BL, as an instruction would. */
static inline void x86_set_gpr(struct x86_cpu *cpu, unsigned number, uint64_t value, unsigned size)
{
    uint64_t *gpr = &cpu->r.gpr[number];
    *gpr = x86_truncate(value, size) | (size < 4 ? *gpr - x86_truncate(*gpr, size) : 0);
}

static inline void x86_set_flag(struct x86_cpu *cpu, uint64_t flag, bool on)
{
    cpu->r.rflags = on ? cpu->r.rflags | flag : cpu->r.rflags & ~flag;
}
