/* What a program can see of a CPU, and the segments that the host and the guest both have. */
#pragma once

#include "tests/unit/oracle/dice.h"
#include "vmm/x86/arch.h"
#include "vmm/x86/model.h"

/* Where the tests' programs live. Segments that are not flat start at the first two. */
enum { CODE_START = 0x08000000, DATA_START = 0x10000000, STACK_START = 0x18000000 };

/* Linux's own selectors, then those of the local table. */
enum selector {
    KERNEL_CODE_32 = 0x08,
    KERNEL_CODE_64 = 0x10,
    KERNEL_DATA = 0x18,
    USER_CODE_32 = 0x23,
    USER_DATA = 0x2b,
    USER_CODE_64 = 0x33,
    BASED_CODE_32 = 0x07,
    BASED_CODE_16 = 0x0f,
    BASED_DATA_32 = 0x17,
    BASED_DATA_16 = 0x1f,
    SHIFTED_DATA = 0x27,
};
enum { GLOBAL_SEGMENTS = 7, LOCAL_SEGMENTS = 5, SELECTOR_IS_LOCAL = 4 };

enum { FSW_AT = 2, FTW_AT = 4, FOP_AT = 6, MXCSR_AT = 24, X87_AT = 32, XMM_AT = 160 };
enum { STOPPED_BY_KICK = 256, STOPPED_FOR_GOOD };

struct snapshot {
    uint64_t gpr[16], rip, rflags, fs_base, gs_base;
    uint16_t selectors[X86_SEGMENTS];
    unsigned vector; /* why it stopped */
    uint64_t error_code, fault_address;
    struct x86_xsave xsave;
};

struct x86_segment segment_of(uint16_t selector);
unsigned snapshot_code_size(const struct snapshot *cpu);
uint64_t snapshot_base(const struct snapshot *cpu, enum x86_segment_name name);

/* Zeroed registers in user mode. `based` segments are a must for 16-bit code. */
void snapshot_init(struct snapshot *cpu, unsigned code_size, bool based);

/* Moves a program with flat segments to ring 0. */
void snapshot_promote(struct snapshot *cpu);

void snapshot_randomize(struct snapshot *cpu, const struct x86_model *model, struct dice *dice);
void snapshot_randomize_xsave(struct x86_xsave *xsave, uint64_t components, struct dice *dice);
void snapshot_set_vector(struct snapshot *cpu, unsigned number, const uint8_t value[64]);

/* Gives unused components their first values, and clears what is no register's content. */
void snapshot_normalize(struct x86_xsave *xsave);
