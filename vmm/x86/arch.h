/* Numbers that the x86 architecture fixes. */
#pragma once

#include <stdint.h>

enum { X86_PAGE_SIZE = 4096, X86_PAGE_OFFSET = X86_PAGE_SIZE - 1, X86_MAX_INSN_LENGTH = 15 };

enum {
    X86_CF = 1 << 0,
    X86_FLAGS_ALWAYS_SET = 1 << 1,
    X86_PF = 1 << 2,
    X86_AF = 1 << 4,
    X86_ZF = 1 << 6,
    X86_SF = 1 << 7,
    X86_TF = 1 << 8,
    X86_IF = 1 << 9,
    X86_DF = 1 << 10,
    X86_OF = 1 << 11,
    X86_IOPL = 3 << 12,
    X86_NT = 1 << 14,
    X86_RF = 1 << 16,
    X86_VM = 1 << 17,
    X86_AC = 1 << 18,
    X86_VIF = 1 << 19,
    X86_VIP = 1 << 20,
    X86_ID = 1 << 21,
    X86_ARITHMETIC_FLAGS = X86_CF | X86_PF | X86_AF | X86_ZF | X86_SF | X86_OF,
};

#define X86_CR0_PE (1ull << 0)
#define X86_CR0_MP (1ull << 1)
#define X86_CR0_EM (1ull << 2)
#define X86_CR0_TS (1ull << 3)
#define X86_CR0_ET (1ull << 4)
#define X86_CR0_NE (1ull << 5)
#define X86_CR0_WP (1ull << 16)
#define X86_CR0_AM (1ull << 18)
#define X86_CR0_NW (1ull << 29)
#define X86_CR0_CD (1ull << 30)
#define X86_CR0_PG (1ull << 31)

#define X86_CR4_TSD (1ull << 2)
#define X86_CR4_DE (1ull << 3)
#define X86_CR4_PSE (1ull << 4)
#define X86_CR4_PAE (1ull << 5)
#define X86_CR4_PGE (1ull << 7)
#define X86_CR4_OSFXSR (1ull << 9)
#define X86_CR4_OSXMMEXCPT (1ull << 10)
#define X86_CR4_FSGSBASE (1ull << 16)
#define X86_CR4_PCIDE (1ull << 17)
#define X86_CR4_OSXSAVE (1ull << 18)
#define X86_CR4_SMEP (1ull << 20)
#define X86_CR4_SMAP (1ull << 21)

#define X86_EFER_SCE (1ull << 0)
#define X86_EFER_LME (1ull << 8)
#define X86_EFER_LMA (1ull << 10)
#define X86_EFER_NXE (1ull << 11)
#define X86_EFER_AUTO_IBRS (1ull << 21)

#define X86_DR6_HITS 0xfull
#define X86_DR6_ACCESS (1ull << 13)
#define X86_DR6_STEP (1ull << 14)
#define X86_DR6_TASK (1ull << 15)
#define X86_DR6_ALWAYS_SET 0xffff0ff0ull
#define X86_DR7_ENABLES 0xffull
#define X86_DR7_ALWAYS_SET (1ull << 10)
#define X86_DR7_GD (1ull << 13)

enum {
    X86_XCR0_X87 = 1 << 0,
    X86_XCR0_SSE = 1 << 1,
    X86_XCR0_AVX = 1 << 2,
    X86_XCR0_AVX512 = 7 << 5,
};

enum { X86_MSR_TSC = 0x10, X86_MSR_APIC_BASE = 0x1b, X86_MSR_TSC_DEADLINE = 0x6e0 };

enum x86_vector {
    X86_VECTOR_DE = 0,
    X86_VECTOR_DB = 1,
    X86_VECTOR_NMI = 2,
    X86_VECTOR_BP = 3,
    X86_VECTOR_OF = 4,
    X86_VECTOR_BR = 5,
    X86_VECTOR_UD = 6,
    X86_VECTOR_NM = 7,
    X86_VECTOR_DF = 8,
    X86_VECTOR_TS = 10,
    X86_VECTOR_NP = 11,
    X86_VECTOR_SS = 12,
    X86_VECTOR_GP = 13,
    X86_VECTOR_PF = 14,
    X86_VECTOR_MF = 16,
    X86_VECTOR_AC = 17,
    X86_VECTOR_XM = 19,
};

/* A descriptor's type field. */
enum {
    X86_TYPE_ACCESSED = 1,
    X86_TYPE_WRITABLE = 2, /* for code: readable */
    X86_TYPE_CONFORMING = 4,
    X86_TYPE_CODE = 8,

    X86_TYPE_TSS16 = 1,
    X86_TYPE_LDT = 2,
    X86_TYPE_TSS_BUSY = 2,
    X86_TYPE_TASK_GATE = 5,
    X86_TYPE_TSS = 9,
    X86_TYPE_CALL_GATE = 12,
};

static inline int x86_is_canonical(uint64_t address)
{
    return (int64_t)(address << 16) >> 16 == (int64_t)address;
}

/* `size` is 1 to 8 bytes. */
static inline uint64_t x86_truncate(uint64_t value, unsigned size)
{
    return value & UINT64_MAX >> (64 - 8 * size);
}

static inline int64_t x86_sign_extend(uint64_t value, unsigned size)
{
    return (int64_t)(value << (64 - 8 * size)) >> (64 - 8 * size);
}
