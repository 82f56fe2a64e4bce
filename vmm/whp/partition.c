/* Making and ending the partition. */
#include "vmm/whp/whp.h"

bool whp_check(HRESULT result, const char *what, struct error *error)
{
    return SUCCEEDED(result) ||
           error_set(error, ERR_ENGINE_FAILED,
                     "the Windows hypervisor would not %s (error %#lx); try the soft engine", what,
                     (unsigned long)result);
}

/* The value is zero for a capability that the host does not know. */
bool whp_capability(const struct host_whp *api, WHV_CAPABILITY_CODE code, WHV_CAPABILITY *value)
{
    UINT32 size;
    *value = (WHV_CAPABILITY){.ProcessorFeaturesBanks = {0}};
    if (code == WHvCapabilityCodeProcessorFeaturesBanks)
        value->ProcessorFeaturesBanks.BanksCount = WHV_PROCESSOR_FEATURES_BANKS_COUNT;
    return SUCCEEDED(api->GetCapability(code, value, sizeof *value, &size));
}

bool whp_load(struct host_whp *api, struct error *error)
{
    WHV_CAPABILITY hypervisor, features, exits;
    if (!host_whp_load(api, error))
        return false;
    whp_capability(api, WHvCapabilityCodeHypervisorPresent, &hypervisor);
    if (!hypervisor.HypervisorPresent)
        return error_set(error, ERR_ENGINE_UNAVAILABLE,
                         "the Windows hypervisor is not running; turn on virtualization in the "
                         "firmware and the HypervisorPlatform feature in Windows, and restart");
    whp_capability(api, WHvCapabilityCodeFeatures, &features);
    whp_capability(api, WHvCapabilityCodeExtendedVmExits, &exits);
    return (features.Features.Xsave && exits.ExtendedVmExits.X64CpuidExit &&
            exits.ExtendedVmExits.X64MsrExit && exits.ExtendedVmExits.ExceptionExit) ||
           error_set(error, ERR_ENGINE_UNAVAILABLE,
                     "the Windows hypervisor here offers no XSAVE, or no exits for CPUID, MSRs or "
                     "exceptions");
}

#define PROPERTY_SET(whp, code, ...)                                                               \
    (whp)->api.SetPartitionProperty((whp)->partition, WHvPartitionPropertyCode##code,              \
                                    &(__VA_ARGS__), sizeof(__VA_ARGS__))

static bool exits_choose(struct whp *whp, struct error *error)
{
    WHV_CAPABILITY offered;
    whp_capability(&whp->api, WHvCapabilityCodeExtendedVmExits, &offered);
    whp->exits = (WHV_EXTENDED_VM_EXITS){.X64CpuidExit = 1, .X64MsrExit = 1, .ExceptionExit = 1};
    if (whp->has_extras) {
        whp->exits.HypercallExit = offered.ExtendedVmExits.HypercallExit;
        whp->exits.GpaAccessFaultExit = offered.ExtendedVmExits.GpaAccessFaultExit;
    }
    WHV_X64_MSR_EXIT_BITMAP msrs = {.UnhandledMsrs = 1, .TscMsrWrite = 1, .ApicBaseMsrWrite = 1};

    /* Without its own APIC, the hypervisor raises #GP for some MSRs instead of reporting them as
     * unhandled. An action entry gives the TSC deadline a direct exit where that is supported, and
     * the #GP exit catches the rest. The #UD exit does the same for hypercalls. */
    WHV_MSR_ACTION_ENTRY deadline = {X86_MSR_TSC_DEADLINE, WHvMsrActionExit, WHvMsrActionExit, 0};
    UINT64 exceptions = 1 << X86_VECTOR_GP | 1 << X86_VECTOR_UD;
    if (!whp_check(PROPERTY_SET(whp, ExtendedVmExits, whp->exits), "report exits", error) ||
        !whp_check(PROPERTY_SET(whp, X64MsrExitBitmap, msrs), "report MSRs", error))
        return false;
    if (whp->has_extras)
        PROPERTY_SET(whp, MsrActionList, deadline);
    return whp_check(PROPERTY_SET(whp, ExceptionExitBitmap, exceptions), "report exceptions",
                     error);
}

void whp_fault_exits_stop(struct whp *whp)
{
    const WHV_EXTENDED_VM_EXITS faults = {.GpaAccessFaultExit = 1};
    UINT64 before = __atomic_fetch_and(&whp->exits.AsUINT64, ~faults.AsUINT64, __ATOMIC_RELAXED);
    if (before & faults.AsUINT64)
        PROPERTY_SET(whp, ExtendedVmExits, (UINT64){before & ~faults.AsUINT64});
}

static bool frequency_set(struct whp *whp, uint32_t tsc_khz, struct error *error)
{
    return !tsc_khz ||
           SUCCEEDED(PROPERTY_SET(whp, ProcessorClockFrequency, (UINT64){tsc_khz * 1000ull})) ||
           error_set(error, ERR_CPU_FEATURE_MISSING,
                     "the VM's TSC runs at %u kHz and this host's at %u, which it cannot scale; "
                     "restore on a like host, or on the soft engine",
                     tsc_khz, whp->platform.host_khz);
}

/* One name that the hypervisor lacks would fail a whole batch. */
static void optional_registers_find(struct whp *whp)
{
    const whp_registers groups[] = {WHP_ONE(WHP_XCR0), WHP_ONE(WHP_TSC_AUX), WHP_ONE(WHP_SPEC_CTRL),
                                    WHP_RANGE(WHP_MTRR_DEFAULT, WHP_TSC - 1)};
    struct whp_cpu *cpu = &whp->cpus[0];
    struct error ignored;
    cpu->cache.present = whp->optional = 0;
    for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
        whp_fetch(cpu, groups[i]);
        whp->optional |= whp_take_failure(cpu, &ignored) ? 0 : groups[i];
    }
}

static bool set_up(struct whp *whp, uint32_t tsc_khz, struct error *error)
{
    WHV_X64_LOCAL_APIC_EMULATION_MODE no_apic = WHvX64LocalApicEmulationModeNone;
    if (!whp_check(whp->api.CreatePartition(&whp->partition), "create a partition", error))
        return false;
    if (!whp_check(PROPERTY_SET(whp, ProcessorCount, (UINT32){whp->config.cpus}),
                   "take that many vCPUs", error))
        return false;
    if (!whp_check(PROPERTY_SET(whp, LocalApicEmulationMode, no_apic), "leave the APIC to Berth",
                   error))
        return false;
    if (!exits_choose(whp, error))
        return false;
    if (!whp_features_set(whp, error))
        return false;
    if (!frequency_set(whp, tsc_khz, error))
        return false;
    return whp_check(whp->api.SetupPartition(whp->partition), "set up a partition", error);
}

/* The hypervisor may accept a property and later refuse the partition without saying why. So a
 * failed set-up is tried again without the optional properties. */
static bool set_up_with_fallback(struct whp *whp, uint32_t tsc_khz, struct error *error)
{
    if (set_up(whp, tsc_khz, error))
        return true;
    if (!whp->has_extras)
        return false;
    struct error refusal = *error;
    whp_partition_close(whp);
    whp->has_extras = false;
    if (!set_up(whp, tsc_khz, error))
        return false;
    error_log(&refusal, "the whp engine does without its extras");
    return true;
}

bool whp_partition_open(struct whp *whp, uint32_t tsc_khz, struct error *error)
{
    const struct host_whp *api = &whp->api;
    WHV_CAPABILITY offered;
    whp_capability(api, WHvCapabilityCodeFeatures, &offered);
    whp->can_track = offered.Features.DirtyPageTracking;
    if (!set_up_with_fallback(whp, tsc_khz, error))
        return false;
    for (; whp->processors < whp->config.cpus; whp->processors++)
        if (!whp_check(api->CreateVirtualProcessor(whp->partition, whp->processors, 0),
                       "create a vCPU", error))
            return false;
    optional_registers_find(whp);
    if (!whp_check(api->SuspendPartitionTime(whp->partition), "stop the clock", error))
        return false;
    if (!whp_xsave_prepare(whp, error))
        return false;
    return whp_reset_cpus(whp, error);
}

void whp_partition_close(struct whp *whp)
{
    while (whp->processors > 0)
        whp->api.DeleteVirtualProcessor(whp->partition, --whp->processors);
    if (whp->partition)
        whp->api.DeletePartition(whp->partition);
    whp->partition = NULL;
}
