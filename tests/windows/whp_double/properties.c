/* The host's capabilities, and the properties that a partition takes from them. */
#include <string.h>

#include "tests/windows/whp_double/double.h"
#include "vmm/x86/pvclock.h"

static const WHV_EXTENDED_VM_EXITS offered_exits = {.X64CpuidExit = 1,
                                                    .X64MsrExit = 1,
                                                    .ExceptionExit = 1,
                                                    .HypercallExit = 1,
                                                    .GpaAccessFaultExit = 1};
static const WHV_X64_MSR_EXIT_BITMAP offered_msr_exits = {
    .UnhandledMsrs = 1, .TscMsrWrite = 1, .TscMsrRead = 1, .ApicBaseMsrWrite = 1};
enum { OFFERED_EXCEPTION_EXITS = 0xf7dfb };

uint64_t host_frequency(void)
{
    static uint64_t hz;
    if (!hz)
        hz = x86_host_tsc_khz() * 1000ull;
    return hz;
}

/* The features are claimed wholesale: a guest still gets no more than the soft engine has. */
WHV_PROCESSOR_FEATURES_BANKS offered_features(void)
{
    WHV_PROCESSOR_FEATURES_BANKS banks = {.BanksCount = 2, .AsUINT64 = {UINT64_MAX, 0}};
    banks.Bank0.AesSupport = !double_quirks().no_aes;
    banks.Bank1.TscInvariantSupport = banks.Bank1.TscDeadlineTmrSupport = 1;
    banks.Bank1.TscAdjustSupport = 1;
    return banks;
}

static UINT32 address_width(WHV_CAPABILITY *out)
{
    enum { NARROW = 32 };
    struct x86_model model;
    struct error error;
    bool known = x86_model_init(&model, 1, NULL, 0, &error);
    UINT32 bits = double_quirks().narrow_addresses ? NARROW : model.physical_bits;
    memcpy(out, &bits, sizeof bits);
    return known ? sizeof bits : 0;
}

/* Returns the value's size, or 0 for a capability that is not known. */
static UINT32 capability_find(WHV_CAPABILITY_CODE code, WHV_CAPABILITY *out)
{
#define ANSWER(name, ...)                                                                          \
    case WHvCapabilityCode##name: out->name = __VA_ARGS__; return sizeof out->name
    switch (code) {
        ANSWER(HypervisorPresent, !double_quirks().absent);
        ANSWER(Features,
               (WHV_CAPABILITY_FEATURES){.PartialUnmap = 1,
                                         .Xsave = 1,
                                         .DirtyPageTracking = !double_quirks().no_tracking});
        ANSWER(ExtendedVmExits, offered_exits);
        ANSWER(ExceptionExitBitmap, OFFERED_EXCEPTION_EXITS);
        ANSWER(X64MsrExitBitmap, offered_msr_exits);
        ANSWER(ProcessorFeatures, offered_features().Bank0);
        ANSWER(ProcessorFeaturesBanks, offered_features());
        ANSWER(ProcessorXsaveFeatures,
               (WHV_PROCESSOR_XSAVE_FEATURES){.AsUINT64 = (1ull << 33) - 1});
        ANSWER(ProcessorClockFrequency, host_frequency());
    default: return code == ADDRESS_WIDTH ? address_width(out) : 0;
    }
}

HRESULT WINAPI WHvGetCapability(WHV_CAPABILITY_CODE code, VOID *buffer, UINT32 size,
                                UINT32 *written)
{
    WHV_CAPABILITY value;
    UINT32 needed = capability_find(code, &value);
    if (!needed)
        return WHV_E_UNKNOWN_CAPABILITY;
    REQUIRE(buffer, E_POINTER, "there is no buffer");
    REQUIRE(size >= needed, WHV_E_INSUFFICIENT_BUFFER, "the buffer is too small");
    memcpy(buffer, &value, needed);
    if (written)
        *written = needed;
    return S_OK;
}

static bool may_change_later(WHV_PARTITION_PROPERTY_CODE code)
{
    return code == WHvPartitionPropertyCodeExtendedVmExits ||
           code == WHvPartitionPropertyCodeExceptionExitBitmap ||
           code == WHvPartitionPropertyCodeX64MsrExitBitmap ||
           code == WHvPartitionPropertyCodeCpuidExitList;
}

static HRESULT list_set(void *list, UINT32 *count, UINT32 item_size, const void *buffer,
                        UINT32 size)
{
    REQUIRE(size % item_size == 0 && size / item_size <= MAX_LISTED, E_INVALIDARG,
            "the list has an odd size, or is too long");
    memcpy(list, buffer, size);
    *count = size / item_size;
    return S_OK;
}

static HRESULT bits_set(UINT64 *bits, UINT64 offered, const UINT64 *buffer, UINT32 size)
{
    REQUIRE(size >= sizeof *bits, WHV_E_INSUFFICIENT_BUFFER, "the buffer is too small");
    REQUIRE(!(*buffer & ~offered), E_INVALIDARG, "a bit is not among the capabilities");
    *bits = *buffer;
    return S_OK;
}

static HRESULT features_set(struct partition *partition, const WHV_PROCESSOR_FEATURES_BANKS *banks,
                            UINT32 size)
{
    WHV_PROCESSOR_FEATURES_BANKS offered = offered_features();
    REQUIRE(size >= sizeof *banks && banks->BanksCount == 2, E_INVALIDARG, "there are two banks");
    REQUIRE(!(banks->AsUINT64[0] & ~offered.AsUINT64[0]) &&
                !(banks->AsUINT64[1] & ~offered.AsUINT64[1]),
            E_INVALIDARG, "a feature is not among the capabilities");
    partition->features = *banks;
    return S_OK;
}

HRESULT WINAPI WHvSetPartitionProperty(WHV_PARTITION_HANDLE handle,
                                       WHV_PARTITION_PROPERTY_CODE code, const VOID *buffer,
                                       UINT32 size)
{
    struct partition *partition = handle;
    const WHV_PARTITION_PROPERTY *value = buffer;
    REQUIRE(partition_exists(partition) && buffer, E_INVALIDARG, "no partition, or no buffer");
    REQUIRE(!partition->engine || may_change_later(code), E_INVALIDARG,
            "this property is fixed once the partition is set up");
    switch (code) {
    case WHvPartitionPropertyCodeProcessorCount:
        REQUIRE(size >= 4 && value->ProcessorCount - 1 < ENGINE_MAX_CPUS, E_INVALIDARG,
                "not a number of processors");
        partition->processor_count = value->ProcessorCount;
        return S_OK;
    case WHvPartitionPropertyCodeLocalApicEmulationMode:
        REQUIRE(size >= 4 && value->LocalApicEmulationMode == WHvX64LocalApicEmulationModeNone,
                E_INVALIDARG, "LocalApicEmulation is not among the capabilities");
        return S_OK;
    case WHvPartitionPropertyCodeExtendedVmExits:
        return bits_set(&partition->exits.AsUINT64, offered_exits.AsUINT64, buffer, size);
    case WHvPartitionPropertyCodeX64MsrExitBitmap:
        return bits_set(&partition->msr_exits.AsUINT64, offered_msr_exits.AsUINT64, buffer, size);
    case WHvPartitionPropertyCodeExceptionExitBitmap:
        return bits_set(&partition->exception_exits, OFFERED_EXCEPTION_EXITS, buffer, size);
    case WHvPartitionPropertyCodeProcessorFeaturesBanks:
        return features_set(partition, buffer, size);
    case WHvPartitionPropertyCodeCpuidExitList:
        return list_set(partition->cpuid_exits, &partition->cpuid_exit_count,
                        sizeof *partition->cpuid_exits, buffer, size);
    case WHvPartitionPropertyCodeCpuidResultList2:
        if (partition->quirks.no_cpuid_results)
            return WHV_E_UNKNOWN_PROPERTY;
        return list_set(partition->cpuid_results, &partition->cpuid_result_count,
                        sizeof *partition->cpuid_results, buffer, size);
    case WHvPartitionPropertyCodeMsrActionList:
        if (partition->quirks.no_msr_actions)
            return WHV_E_UNKNOWN_PROPERTY;
        return list_set(partition->msr_actions, &partition->msr_action_count,
                        sizeof *partition->msr_actions, buffer, size);
    case WHvPartitionPropertyCodeProcessorClockFrequency:
        if (partition->quirks.no_tsc_scaling)
            return HRESULT_FROM_WIN32(ERROR_NOT_SUPPORTED);
        return bits_set(&partition->frequency, UINT64_MAX, buffer, size);
    default: return WHV_E_UNKNOWN_PROPERTY;
    }
}
