/* What a CPU model allows in control registers and MSRs. */
#include "vmm/x86/cpuid.h"
#include "vmm/x86/model_profile.h"

static uint64_t bit_if(const struct x86_model *model, enum x86_feature feature, unsigned bit)
{
    return (uint64_t)x86_model_has(model, feature) << bit;
}

uint64_t x86_model_xcr0(const struct x86_model *model)
{
    return X86_XCR0_X87 | X86_XCR0_SSE | bit_if(model, X86_FEATURE_AVX, 2) |
           (x86_model_has(model, X86_FEATURE_AVX512F) ? X86_XCR0_AVX512 : 0);
}

uint64_t x86_model_cr4(const struct x86_model *model)
{
    enum { TSD_TO_OSXMMEXCPT = 0x7fc };
    return TSD_TO_OSXMMEXCPT | bit_if(model, X86_FEATURE_FSGSBASE, 16) |
           bit_if(model, X86_FEATURE_PCID, 17) | bit_if(model, X86_FEATURE_XSAVE, 18) |
           bit_if(model, X86_FEATURE_SMEP, 20) | bit_if(model, X86_FEATURE_SMAP, 21);
}

uint64_t x86_model_efer(const struct x86_model *model)
{
    enum { LME_AND_LMA = 0x500 };
    return bit_if(model, X86_FEATURE_SYSCALL, 0) | LME_AND_LMA | bit_if(model, X86_FEATURE_NX, 11) |
           (x86_model_is_amd(model) ? X86_EFER_AUTO_IBRS : 0);
}

bool x86_model_xcr0_valid(const struct x86_model *model, uint64_t xcr0)
{
    if (xcr0 & ~x86_model_xcr0(model))
        return false;
    return xcr0 == 1 || xcr0 == 3 || xcr0 == 7 || xcr0 == (7 | X86_XCR0_AVX512);
}

enum { MTRR_TYPES = 0x73, PAT_TYPES = 0xf3 }; /* a bit for each memory type that exists */

static bool types_valid(uint64_t bytes, unsigned types)
{
    for (; bytes; bytes >>= 8)
        if ((bytes & 0xff) > 7 || !(types >> (bytes & 7) & 1))
            return false;
    return true;
}

bool x86_pat_valid(uint64_t pat)
{
    return types_valid(pat, PAT_TYPES);
}

bool x86_model_mtrr_valid(const struct x86_model *model, uint32_t msr, uint64_t value)
{
    switch (msr) {
    case 0x200 ... 0x200 + 2 * X86_VARIABLE_MTRRS - 1:
        if (value >> model->physical_bits)
            return false;
        return msr & 1 ? !(value & 0x7ff)
                       : !(value & 0xf00) && types_valid(value & 0xff, MTRR_TYPES);
    case 0x250:
    case 0x258 ... 0x259:
    case 0x268 ... 0x26f: return types_valid(value, MTRR_TYPES);
    case 0x2ff: return !(value & ~0xcffull) && types_valid(value & 0xff, MTRR_TYPES);
    default: return false;
    }
}

enum { READ = 1, WRITE = 2, INTEL = 4, AMD = 8, ANY = INTEL | AMD };

/* RDCL_NO, IBRS_ALL, SKIP_L1DFL_VMENTRY, SSB_NO, MDS_NO, PSCHANGE_MC_NO, TAA_NO, SBDR_SSDP_NO,
 * FBSDP_NO, PSDP_NO, BHI_NO, PBRSB_NO, GDS_NO, RFDS_NO and ITS_NO. */
#define NO_SPECULATION_FLAWS 0x400000000d10e17bull

static const struct constant_msr {
    uint32_t msr;
    unsigned flags;
    uint64_t value;
} constants[] = {
    {0x49, ANY | WRITE, 0},                         /* PRED_CMD */
    {0x10b, ANY | WRITE, 0},                        /* FLUSH_CMD */
    {0x1d9, ANY | READ | WRITE, 0},                 /* DEBUGCTL */
    {0x17, INTEL | READ, 0},                        /* PLATFORM_ID */
    {0x34, INTEL | READ, 0},                        /* SMI_COUNT */
    {0x3a, INTEL | READ, 1},                        /* FEATURE_CONTROL, locked */
    {0x79, INTEL | WRITE, 0},                       /* BIOS_UPDT_TRIG */
    {0x8b, INTEL | READ | WRITE, 1ull << 32},       /* the microcode's revision */
    {0x8b, AMD | READ, 0x01000065},                 /* the same */
    {0xce, INTEL | READ, 0},                        /* PLATFORM_INFO */
    {0xfe, ANY | READ, 0x500 | X86_VARIABLE_MTRRS}, /* MTRRCAP: fixed ranges, write combining */
    {0x10a, ANY | READ, NO_SPECULATION_FLAWS},      /* ARCH_CAPABILITIES */
    {0x140, INTEL | READ | WRITE, 0},               /* MISC_FEATURES_ENABLES */
    {0x179, ANY | READ, 0},                         /* MCG_CAP: no banks */
    {0x17a, ANY | READ | WRITE, 0},                 /* MCG_STATUS */
    {0xc0010000, AMD | READ | WRITE, 0},            /* PERF_CTL0: no CPUID bit denies these 8 */
    {0xc0010001, AMD | READ | WRITE, 0},            /* PERF_CTL1 */
    {0xc0010002, AMD | READ | WRITE, 0},            /* PERF_CTL2 */
    {0xc0010003, AMD | READ | WRITE, 0},            /* PERF_CTL3 */
    {0xc0010004, AMD | READ | WRITE, 0},            /* PERF_CTR0 */
    {0xc0010005, AMD | READ | WRITE, 0},            /* PERF_CTR1 */
    {0xc0010006, AMD | READ | WRITE, 0},            /* PERF_CTR2 */
    {0xc0010007, AMD | READ | WRITE, 0},            /* PERF_CTR3 */
    {0xc0010010, AMD | READ | WRITE, 0},            /* SYSCFG */
    {0xc0010015, AMD | READ | WRITE, 1 << 24},      /* HWCR: the TSC counts at P0's rate */
    {0xc001001f, AMD | READ | WRITE, 0},            /* NB_CFG */
    {0xc0010055, AMD | READ, 0},                    /* INT_PENDING */
    {0xc0010058, AMD | READ | WRITE, 0},            /* MMIO_CONF_BASE */
    {0xc0010112, AMD | READ, 0},                    /* TSEG_ADDR */
    {0xc0010113, AMD | READ, 0},                    /* TSEG_MASK */
    {0xc0011020, AMD | READ | WRITE, 0},            /* LS_CFG */
    {0xc0011022, AMD | READ | WRITE, 0},            /* DC_CFG */
    {0xc0011029, AMD | READ | WRITE, 2},            /* DE_CFG: LFENCE serialises */
    {0xc001102a, AMD | READ | WRITE, 0},            /* BU_CFG2 */
    {0xc001102c, AMD | READ | WRITE, 0},            /* EX_CFG */
};

static const struct constant_msr *constant_find(const struct x86_model *model, uint32_t msr,
                                                unsigned access)
{
    unsigned flags = access | (x86_model_is_amd(model) ? AMD : INTEL);
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (constants[i].msr == msr && (constants[i].flags & flags) == flags)
            return &constants[i];
    return NULL;
}

/* A guest that has seen KVM's own MCG_CAP polls 32 banks, and Linux panics if that faults. */
static bool is_machine_check_bank(uint32_t msr)
{
    return msr >= 0x400 && msr < 0x480;
}

bool x86_model_read_msr(const struct x86_model *model, uint32_t msr, uint64_t *value)
{
    if (x86_profile_msr(model, msr, value))
        return true;
    const struct constant_msr *constant = constant_find(model, msr, READ);
    *value = constant ? constant->value : 0;
    return constant || is_machine_check_bank(msr);
}

bool x86_model_write_msr(const struct x86_model *model, uint32_t msr)
{
    return constant_find(model, msr, WRITE) || is_machine_check_bank(msr) ||
           x86_profile_msr(model, msr, &(uint64_t){0});
}
