/* Which MSRs exit. Microsoft does not say which the hypervisor keeps, so there are three sets. */
#include "tests/windows/whp_double/double.h"

enum { MSR_X2APIC_EOI = 0x80b, MSR_MISC_ENABLE = 0x1a0 };
enum { MSR_MTRR_FIRST = 0x200, MSR_PAT = 0x277, MSR_MTRR_LAST = 0x2ff };

/* Returns if the partition has not asked for that exit. */
static void exit_for_msr(struct x86_cpu *x86, bool write, bool asked)
{
    struct processor *processor = processor_of(x86);
    if (!asked || !processor->partition->exits.X64MsrExit)
        return;
    processor->exit.MsrAccess = (WHV_X64_MSR_ACCESS_CONTEXT){
        {.IsWrite = write}, x86->r.gpr[X86_RCX], x86->r.gpr[X86_RAX], x86->r.gpr[X86_RDX]};
    if (write && processor->exit.MsrAccess.MsrNumber == MSR_X2APIC_EOI)
        COUNT(processor->partition, exits_eoi);
    intercepts_abandon(processor, WHvRunVpExitReasonX64MsrAccess, processor->insn.length);
}

/* These never count as unhandled: the model answers for them, or else they fault. */
static bool is_kept(const struct quirks *quirks, uint32_t msr)
{
    if (quirks->keeps_more_msrs)
        return true;
    if (quirks->keeps_fewer_msrs)
        return false;
    return msr == 0x49 || msr == 0x8b || msr == 0xfe || msr == 0x10a || msr == 0x10b ||
           msr == 0x1d9 || msr == X86_MSR_TSC_DEADLINE || msr >> 8 == HYPER_V >> 8;
}

static bool exit_if_unhandled(struct x86_cpu *x86, uint32_t msr, bool write)
{
    const struct partition *partition = processor_of(x86)->partition;
    bool kept = is_kept(&partition->quirks, msr);
    exit_for_msr(x86, write, !kept && partition->msr_exits.UnhandledMsrs);
    x86_require(x86, kept, X86_VECTOR_GP, 0);
    return false;
}

/* Such an MSR reads as zero and ignores writes. A partition that has been given the deadline timer
 * keeps its MSR, though it has no APIC to fire. */
static bool is_swallowed(const struct partition *partition, uint32_t msr)
{
    if (msr == X86_MSR_TSC_DEADLINE)
        return partition->quirks.drops_deadline_timer ||
               partition->features.Bank1.TscDeadlineTmrSupport;
    return partition->quirks.breaks_x2apic && msr >> 8 == MSR_X2APIC_EOI >> 8;
}

bool msrs_read(struct x86_cpu *x86, uint32_t msr, uint64_t *value)
{
    const struct processor *processor = processor_of(x86);
    *value = 0;
    if (is_swallowed(processor->partition, msr))
        return true;
    exit_for_msr(x86, false, msr == X86_MSR_TSC && processor->partition->msr_exits.TscMsrRead);
    *value = msr == X86_MSR_TSC ? x86->ops->tsc(x86) : processor->apic_base;
    return msr == X86_MSR_TSC || msr == X86_MSR_APIC_BASE || exit_if_unhandled(x86, msr, false);
}

bool msrs_write(struct x86_cpu *x86, uint32_t msr, uint64_t value)
{
    struct processor *processor = processor_of(x86);
    const WHV_X64_MSR_EXIT_BITMAP *exits = &processor->partition->msr_exits;
    if (is_swallowed(processor->partition, msr))
        return true;
    if (msr != X86_MSR_TSC && msr != X86_MSR_APIC_BASE)
        return exit_if_unhandled(x86, msr, true);
    exit_for_msr(x86, true, msr == X86_MSR_TSC ? exits->TscMsrWrite : exits->ApicBaseMsrWrite);
    if (msr == X86_MSR_TSC) {
        x86->r.msr.tsc_adjust += value - x86->ops->tsc(x86);
        x86_vcpu_update_clock(&processor->cpu->vcpu, false);
    } else {
        processor->apic_base = value;
    }
    return true;
}

void msrs_check(const struct partition *partition, struct x86_cpu *x86, bool write)
{
    uint32_t msr = x86->r.gpr[X86_RCX];
    if (x86_cpl(x86) != 0 || is_swallowed(partition, msr))
        return;
    for (unsigned i = 0; i < partition->msr_action_count; i++) {
        const WHV_MSR_ACTION_ENTRY *entry = &partition->msr_actions[i];
        UINT8 action = write ? entry->WriteAction : entry->ReadAction;
        exit_for_msr(x86, write, entry->Index == msr && action == WHvMsrActionExit);
    }
    bool is_mtrr = msr >= MSR_MTRR_FIRST && msr <= MSR_MTRR_LAST && msr != MSR_PAT;
    if (partition->quirks.keeps_fewer_msrs && (is_mtrr || msr == MSR_MISC_ENABLE))
        exit_if_unhandled(x86, msr, write);
}
