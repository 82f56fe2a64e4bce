/* The hypervisor's answers to CPUID, and the results that a client registers over them. */
#include <cpuid.h>

#include "tests/windows/whp_double/double.h"
#include "vmm/x86/cpuid.h"

enum { EAX, EBX, ECX, EDX };

/* With the host's offsets, or with none between the components. */
static uint32_t host_xsave_size(uint64_t xcr0, bool compacted)
{
    uint32_t size = offsetof(struct x86_xsave, ymm_high);
    for (unsigned number = 2; number < 8; number++) {
        struct x86_xsave_component component = x86_host_xsave_component(number);
        if (xcr0 >> number & 1)
            size = (compacted ? size : component.offset) + component.size;
    }
    return size;
}

/* The real CPU's answer, but for what follows the guest's registers. */
static void host_answer(const struct x86_registers *r, uint32_t leaf, uint32_t subleaf,
                        uint32_t out[4])
{
    __cpuid_count(leaf, subleaf, out[EAX], out[EBX], out[ECX], out[EDX]);
    if (leaf == 1 && !(r->cr4 & X86_CR4_OSXSAVE))
        out[ECX] &= ~X86_CPUID_OSXSAVE;
    if (leaf == 0xd && subleaf < 2)
        out[EBX] = host_xsave_size(r->xcr0, subleaf == 1);
}

static bool result_applies(const WHV_X64_CPUID_RESULT2 *result, unsigned index, uint32_t leaf,
                           uint32_t subleaf)
{
    return result->Function == leaf &&
           (!(result->Flags & WHvX64CpuidResult2FlagSubleafSpecific) || result->Index == subleaf) &&
           (!(result->Flags & WHvX64CpuidResult2FlagVpSpecific) || result->VpIndex == index);
}

/* Every processor gets the first one's topology. The hypervisor has no name, and takes no results
 * for its own leaves. */
void cpuid_answer(struct x86_cpu *x86, uint32_t out[4])
{
    const struct processor *processor = processor_of(x86);
    const struct partition *partition = processor->partition;
    uint32_t leaf = x86->r.gpr[X86_RAX], subleaf = x86->r.gpr[X86_RCX];
    out[EAX] = out[EBX] = out[ECX] = out[EDX] = 0;
    if (leaf >> 28 == HYPER_V >> 28)
        return;
    if (partition->quirks.host_cpuid)
        host_answer(&x86->r, leaf, subleaf, out);
    else
        x86_model_cpuid(x86->model, 0, &x86->r, processor->apic_base, leaf, subleaf, out);
    for (unsigned i = 0; i < partition->cpuid_result_count; i++) {
        const WHV_X64_CPUID_RESULT2 *result = &partition->cpuid_results[i];
        if (!result_applies(result, x86->index, leaf, subleaf))
            continue;
        out[EAX] ^= (out[EAX] ^ result->Output.Eax) & result->Mask.Eax;
        out[EBX] ^= (out[EBX] ^ result->Output.Ebx) & result->Mask.Ebx;
        out[ECX] ^= (out[ECX] ^ result->Output.Ecx) & result->Mask.Ecx;
        out[EDX] ^= (out[EDX] ^ result->Output.Edx) & result->Mask.Edx;
    }
}

void cpuid_check(struct processor *processor, struct x86_cpu *x86)
{
    const struct partition *partition = processor->partition;
    const uint64_t *gpr = x86->r.gpr;
    uint32_t out[4];
    for (unsigned i = 0; i < partition->cpuid_exit_count && partition->exits.X64CpuidExit; i++) {
        if (partition->cpuid_exits[i] != (uint32_t)gpr[X86_RAX])
            continue;
        cpuid_answer(x86, out);
        processor->exit.CpuidAccess =
            (WHV_X64_CPUID_ACCESS_CONTEXT){gpr[X86_RAX], gpr[X86_RCX], gpr[X86_RDX], gpr[X86_RBX],
                                           out[EAX],     out[ECX],     out[EDX],     out[EBX]};
        intercepts_abandon(processor, WHvRunVpExitReasonX64Cpuid, processor->insn.length);
    }
}
