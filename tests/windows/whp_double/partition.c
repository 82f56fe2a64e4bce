/* The life of a partition and its processors, and its time. */
#include "host/pages.h"
#include "tests/windows/whp_double/double.h"

#define MAGIC 0x656c62756f64ull

bool partition_exists(const struct partition *partition)
{
    return partition && partition->magic == MAGIC;
}

static bool any_runs(const struct partition *partition)
{
    for (unsigned i = 0; i < partition->processor_count; i++)
        if (__atomic_load_n(&partition->processors[i].running, __ATOMIC_ACQUIRE))
            return true;
    return false;
}

HRESULT WINAPI WHvCreatePartition(WHV_PARTITION_HANDLE *handle)
{
    REQUIRE(handle, E_POINTER, "there is no place for the handle");
    REQUIRE(!double_quirks().absent, E_FAIL, "no hypervisor is present");
    struct partition *partition = host_pages_allocate(sizeof *partition);
    if (!partition)
        return E_OUTOFMEMORY;
    partition->magic = MAGIC;
    partition->frequency = host_frequency();
    partition->quirks = double_quirks();
    partition->features = offered_features();
    process_watch_discards();
    *handle = partition;
    return S_OK;
}

static bool has_extras(const struct partition *partition)
{
    return partition->exits.HypercallExit || partition->exits.GpaAccessFaultExit ||
           partition->msr_action_count || partition->cpuid_result_count;
}

/* A feature that the client has left out of its banks is gone from the CPU. */
static bool model_choose(struct partition *partition, struct error *error)
{
    const WHV_PROCESSOR_FEATURES *chosen = &partition->features.Bank0;
    const struct x86_switch all[] = {
        {"x2apic", false},
        {"tsc-deadline", false},
        {"kvmclock", false},
        {"pv-eoi", false},
        {"aes", chosen->AesSupport},
        {"pclmul", chosen->PclmulqdqSupport},
        {"sha", chosen->ShaSupport},
        {"rdrand", chosen->RdRandSupport},
        {"rdseed", chosen->RdSeedSupport},
        {"rdtscp", chosen->RdtscpSupport},
        {"rdpid", chosen->RdPidSupport},
        {"fsgsbase", chosen->RdWrFsGsSupport},
        {"smep", chosen->SmepSupport},
        {"smap", chosen->SmapSupport},
        {"pcid", chosen->PcidSupport},
        {"invpcid", chosen->InvpcidSupport},
    };
    struct x86_switch off[sizeof all / sizeof *all];
    size_t count = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (!all[i].on)
            off[count++] = all[i];
    return x86_model_init(&partition->model, partition->processor_count, off, count, error);
}

HRESULT WINAPI WHvSetupPartition(WHV_PARTITION_HANDLE handle)
{
    struct partition *partition = handle;
    struct error error;
    REQUIRE(partition_exists(partition) && !partition->engine, E_INVALIDARG,
            "no partition, or one that is set up");
    REQUIRE(partition->processor_count, WHV_E_INVALID_PARTITION_CONFIG,
            "ProcessorCount has not been set");
    REQUIRE(!partition->was_refused, E_INVALIDARG, "its set-up has failed before");
    if (partition->quirks.refuses_restricted_token && process_is_restricted())
        return E_ACCESSDENIED;
    partition->was_refused = partition->quirks.rejects_extras && has_extras(partition);
    if (partition->was_refused)
        return WHV_E_INVALID_PARTITION_CONFIG;
    struct engine_config config = {.cpus = partition->processor_count, .model = &partition->model};
    if (!model_choose(partition, &error) ||
        !(partition->engine = soft_engine.create(&config, &error)))
        return E_OUTOFMEMORY;
    partition->cpu_ops = soft_cpu_ops;
    intercepts_install(&partition->cpu_ops);

    /* The TSC has no agreed starting point. */
    struct x86_clock clock = {.tsc = 0x123456789a, .tsc_khz = partition->frequency / 1000};
    soft_of(partition->engine)->platform.host_khz = host_frequency() / 1000;
    soft_engine.set_clock(partition->engine, &clock, &error);
    soft_engine.resume(partition->engine, &error);
    return S_OK;
}

HRESULT WINAPI WHvDeletePartition(WHV_PARTITION_HANDLE handle)
{
    struct partition *partition = handle;
    REQUIRE(partition_exists(partition), E_INVALIDARG, "there is no such partition");
    REQUIRE(!any_runs(partition), WHV_E_INVALID_VP_STATE, "a processor is running");
    if (partition->engine) {
        memory_release(partition);
        double_report(partition);
        soft_engine.destroy(partition->engine);
    }
    host_pages_free(partition, sizeof *partition);
    return S_OK;
}

HRESULT WINAPI WHvCreateVirtualProcessor(WHV_PARTITION_HANDLE handle, UINT32 index, UINT32 flags)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(index < partition->processor_count && !flags, E_INVALIDARG, "bad index or flags");
    struct processor *processor = &partition->processors[index];
    REQUIRE(!processor->created, WHV_E_VP_ALREADY_EXISTS, "the processor exists");
    *processor = (struct processor){.partition = partition,
                                    .cpu = soft_of(partition->engine)->cpus[index],
                                    .created = true,
                                    .apic_base = index ? 0xfee00800 : 0xfee00900};
    processor_attach(processor);
    /* Not the architecture's reset state, and no processor waits for a SIPI. */
    processor->cpu->x86.r.segment[X86_CS].base = 0xf0000;
    processor->cpu->x86.r.gpr[X86_RDX] = 0;
    processor->cpu->x86.activity = X86_RUNNING;
    return S_OK;
}

HRESULT WINAPI WHvDeleteVirtualProcessor(WHV_PARTITION_HANDLE handle, UINT32 index)
{
    struct partition *partition = handle;
    REQUIRE_STOPPED(partition, index);
    partition->processors[index].created = false;
    return S_OK;
}

HRESULT WINAPI WHvSuspendPartitionTime(WHV_PARTITION_HANDLE handle)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    REQUIRE(!any_runs(partition), WHV_E_INVALID_VP_STATE, "a processor is running");
    soft_engine.pause(partition->engine);
    partition->suspended = true;
    /* The calls that follow serve no exit. */
    for (unsigned i = 0; i < partition->processor_count; i++)
        partition->processors[i].exit.ExitReason = WHvRunVpExitReasonNone;
    return S_OK;
}

void partition_resume_time(struct partition *partition)
{
    struct error error;
    if (!__atomic_load_n(&partition->suspended, __ATOMIC_ACQUIRE))
        return;
    AcquireSRWLockExclusive(&partition->time_lock);
    if (partition->suspended)
        soft_engine.resume(partition->engine, &error);
    __atomic_store_n(&partition->suspended, false, __ATOMIC_RELEASE);
    ReleaseSRWLockExclusive(&partition->time_lock);
}

HRESULT WINAPI WHvResumePartitionTime(WHV_PARTITION_HANDLE handle)
{
    struct partition *partition = handle;
    REQUIRE_SET_UP(partition);
    partition_resume_time(partition);
    return S_OK;
}
