/* The MSRs that live in the registers. The model has the constant ones, the engine the rest. */
#include "vmm/x86/emulate.h"

enum {
    MSR_SPEC_CTRL = 0x48,
    MSR_SYSENTER_CS = 0x174,
    MSR_SYSENTER_ESP,
    MSR_SYSENTER_EIP,
    MSR_MISC_ENABLE = 0x1a0,
    MSR_MTRR_VARIABLE = 0x200,
    MSR_MTRR_FIXED_64K = 0x250,
    MSR_MTRR_FIXED_16K = 0x258,
    MSR_MTRR_FIXED_4K = 0x268,
    MSR_PAT = 0x277,
    MSR_MTRR_DEFAULT = 0x2ff,
};

#define MSR_EFER 0xc0000080
#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_CSTAR 0xc0000083
#define MSR_SYSCALL_MASK 0xc0000084
#define MSR_FS_BASE 0xc0000100
#define MSR_GS_BASE 0xc0000101
#define MSR_KERNEL_GS_BASE 0xc0000102
#define MSR_TSC_AUX 0xc0000103

static __attribute__((nonnull)) uint64_t *find(struct x86_cpu *cpu, uint32_t msr)
{
    struct x86_msrs *msrs = &cpu->r.msr;
    switch (msr) {
    case MSR_SPEC_CTRL: return &msrs->spec_ctrl;
    case MSR_SYSENTER_CS: return &msrs->sysenter_cs;
    case MSR_SYSENTER_ESP: return &msrs->sysenter_esp;
    case MSR_SYSENTER_EIP: return &msrs->sysenter_eip;
    case MSR_MISC_ENABLE: return &msrs->misc_enable;
    case MSR_MTRR_VARIABLE ... MSR_MTRR_VARIABLE + 2 * X86_VARIABLE_MTRRS - 1:
        return &msrs->mtrr_variable[msr - MSR_MTRR_VARIABLE];
    case MSR_MTRR_FIXED_64K: return &msrs->mtrr_fixed[0];
    case MSR_MTRR_FIXED_16K ... MSR_MTRR_FIXED_16K + 1:
        return &msrs->mtrr_fixed[1 + msr - MSR_MTRR_FIXED_16K];
    case MSR_MTRR_FIXED_4K ... MSR_MTRR_FIXED_4K + 7:
        return &msrs->mtrr_fixed[3 + msr - MSR_MTRR_FIXED_4K];
    case MSR_PAT: return &msrs->pat;
    case MSR_MTRR_DEFAULT: return &msrs->mtrr_default;
    case MSR_EFER: return &cpu->r.efer;
    case MSR_STAR: return &msrs->star;
    case MSR_LSTAR: return &msrs->lstar;
    case MSR_CSTAR: return &msrs->cstar;
    case MSR_SYSCALL_MASK: return &msrs->syscall_mask;
    case MSR_FS_BASE: return &cpu->r.segment[X86_FS].base;
    case MSR_GS_BASE: return &cpu->r.segment[X86_GS].base;
    case MSR_KERNEL_GS_BASE: return &msrs->kernel_gs_base;
    case MSR_TSC_AUX: return x86_model_has(cpu->model, X86_FEATURE_RDTSCP) ? &msrs->tsc_aux : NULL;
    default: return NULL;
    }
}

static bool is_valid(const struct x86_cpu *cpu, uint32_t msr, uint64_t value)
{
    switch (msr) {
    case MSR_SYSENTER_ESP ... MSR_SYSENTER_EIP:
    case MSR_LSTAR ... MSR_CSTAR:
    case MSR_FS_BASE ... MSR_KERNEL_GS_BASE: return x86_is_canonical(value);
    case MSR_TSC_AUX: return value >> 32 == 0;
    case MSR_PAT: return x86_pat_valid(value);
    case MSR_EFER:
        return !(value & ~x86_model_efer(cpu->model) & ~X86_EFER_LMA) &&
               !(cpu->r.cr0 & X86_CR0_PG && (value ^ cpu->r.efer) & X86_EFER_LME);
    default: return msr >> 8 != 2 || x86_model_mtrr_valid(cpu->model, msr, value);
    }
}

uint64_t x86_read_msr(struct x86_cpu *cpu, uint32_t msr)
{
    uint64_t value, *kept = find(cpu, msr);
    if (kept)
        return *kept;
    x86_require(cpu,
                cpu->ops->read_msr(cpu, msr, &value) || x86_model_read_msr(cpu->model, msr, &value),
                X86_VECTOR_GP, 0);
    return value;
}

void x86_write_msr(struct x86_cpu *cpu, uint32_t msr, uint64_t value)
{
    uint64_t *kept = find(cpu, msr);
    if (!kept) {
        x86_require(cpu,
                    cpu->ops->write_msr(cpu, msr, value) || x86_model_write_msr(cpu->model, msr),
                    X86_VECTOR_GP, 0);
        return;
    }
    x86_require(cpu, is_valid(cpu, msr, value), X86_VECTOR_GP, 0);
    if (msr == MSR_EFER) {
        value = (value & ~X86_EFER_LMA) | (*kept & X86_EFER_LMA);
        if ((value ^ *kept) & X86_EFER_NXE)
            cpu->ops->flush_tlb(cpu, true);
    }
    *kept = value;
}
