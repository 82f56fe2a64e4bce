/* What the Windows Hypervisor Platform says of itself. */
#include <stdio.h>
#include <string.h>

#include "host/facts.h"
#include "host/pages.h"
#include "host/whp.h"

enum { PAGE = 4096, RESET_OFFSET = 0xff0, MOST_CANCELS = 100 };

#define LAST_PAGE UINT64_C(0xfffff000)

/* Its bytes as 64-bit words, or NULL. */
static json_t *capability_read(const struct host_whp *api, unsigned code)
{
    union {
        WHV_CAPABILITY value;
        unsigned long long words[32];
    } answer = {.words = {0}};
    if (code == WHvCapabilityCodeProcessorFeaturesBanks)
        answer.value.ProcessorFeaturesBanks.BanksCount = WHV_PROCESSOR_FEATURES_BANKS_COUNT;
    UINT32 size = 0;
    if (FAILED(api->GetCapability(code, &answer, sizeof answer.value, &size)))
        return NULL;
    json_t *words = json_array();
    for (size_t i = 0; i < ARRAYSIZE(answer.words) && i * sizeof *answer.words < size; i++)
        json_array_append_new(words, json_sprintf("%016llx", answer.words[i]));
    return words;
}

json_t *host_hypervisor_capabilities(void)
{
    /* All but the clocks' frequencies, which are measured anew at each boot. */
    static const unsigned codes[] = {0,      1,      2,      3,      4,      5,      6,     0x1000,
                                     0x1001, 0x1002, 0x1003, 0x1006, 0x1008, 0x1009, 0x100a};
    struct host_whp api;
    struct error absent;
    if (!host_whp_load(&api, &absent))
        return json_object();
    json_t *capabilities = json_object();
    for (size_t i = 0; i < ARRAYSIZE(codes); i++) {
        char name[8];
        snprintf(name, sizeof name, "0x%04x", codes[i]);
        json_object_set_new(capabilities, name, capability_read(&api, codes[i]));
    }
    return json_pack("{so}", "capabilities", capabilities);
}

/* One vCPU, which starts at a CPUID instruction each time. */
struct probe {
    struct host_whp api;
    WHV_PARTITION_HANDLE partition;
    uint8_t *code;
};

static bool property_set(const struct probe *probe, WHV_PARTITION_PROPERTY_CODE code,
                         const void *value, UINT32 size)
{
    return SUCCEEDED(probe->api.SetPartitionProperty(probe->partition, code, value, size));
}

static bool probe_prepare(struct probe *probe)
{
    static const WHV_EXTENDED_VM_EXITS exits = {.X64CpuidExit = 1};
    static const UINT32 cpus = 1,
                        leaves[] = {0,          1,          2,          4,          5,
                                    6,          7,          0xa,        0xb,        0xd,
                                    0x40000000, 0x40000001, 0x80000000, 0x80000001, 0x80000007,
                                    0x80000008, 0x8000000a, 0x8000001f, 0x80000021};
    memcpy(probe->code + RESET_OFFSET, (uint8_t[]){0x0f, 0xa2, 0xf4}, 3); /* CPUID, HLT */
    if (!property_set(probe, WHvPartitionPropertyCodeProcessorCount, &cpus, sizeof cpus) ||
        !property_set(probe, WHvPartitionPropertyCodeExtendedVmExits, &exits, sizeof exits) ||
        !property_set(probe, WHvPartitionPropertyCodeCpuidExitList, leaves, sizeof leaves))
        return false;
    if (FAILED(probe->api.SetupPartition(probe->partition)))
        return false;
    if (FAILED(probe->api.MapGpaRange(probe->partition, probe->code, LAST_PAGE, PAGE,
                                      WHvMapGpaRangeFlagRead | WHvMapGpaRangeFlagExecute)))
        return false;
    return SUCCEEDED(probe->api.CreateVirtualProcessor(probe->partition, 0, 0));
}

/* A leaf that does not exit leaves its answer in the registers. */
static void vcpu_ask(void *context, uint32_t leaf, uint32_t subleaf, uint32_t answer[4])
{
    static const WHV_REGISTER_NAME names[] = {WHvX64RegisterRax, WHvX64RegisterRbx,
                                              WHvX64RegisterRcx, WHvX64RegisterRdx,
                                              WHvX64RegisterRip, WHvX64RegisterCs};
    const struct probe *probe = context;
    _Alignas(16) WHV_REGISTER_VALUE values[ARRAYSIZE(names)] = {
        [0].Reg64 = leaf,
        [2].Reg64 = subleaf,
        [4].Reg64 = 0xfff0,
        [5].Segment = {.Base = 0xffff0000, .Limit = 0xffff, .Selector = 0xf000, .Attributes = 0x9b},
    };
    WHV_RUN_VP_EXIT_CONTEXT exit = {.ExitReason = WHvRunVpExitReasonCanceled};
    memset(answer, 0, 4 * sizeof *answer);
    if (FAILED(probe->api.SetVirtualProcessorRegisters(probe->partition, 0, names, ARRAYSIZE(names),
                                                       values)))
        return;
    for (unsigned runs = 0; exit.ExitReason == WHvRunVpExitReasonCanceled; runs++)
        if (runs == MOST_CANCELS ||
            FAILED(probe->api.RunVirtualProcessor(probe->partition, 0, &exit, sizeof exit)))
            return;
    if (exit.ExitReason == WHvRunVpExitReasonX64Cpuid) {
        answer[0] = (uint32_t)exit.CpuidAccess.DefaultResultRax;
        answer[1] = (uint32_t)exit.CpuidAccess.DefaultResultRbx;
        answer[2] = (uint32_t)exit.CpuidAccess.DefaultResultRcx;
        answer[3] = (uint32_t)exit.CpuidAccess.DefaultResultRdx;
    } else if (exit.ExitReason == WHvRunVpExitReasonX64Halt &&
               SUCCEEDED(probe->api.GetVirtualProcessorRegisters(probe->partition, 0, names, 4,
                                                                 values))) {
        for (unsigned i = 0; i < 4; i++)
            answer[i] = (uint32_t)values[i].Reg64;
    }
}

json_t *host_hypervisor_cpuid(void)
{
    struct probe probe;
    struct error absent;
    if (!host_whp_load(&probe.api, &absent) || FAILED(probe.api.CreatePartition(&probe.partition)))
        return NULL;
    probe.code = host_pages_allocate(PAGE);
    json_t *list = NULL;
    if (probe.code && probe_prepare(&probe)) {
        list = host_cpuid_list(vcpu_ask, &probe);
        probe.api.DeleteVirtualProcessor(probe.partition, 0);
    }
    probe.api.DeletePartition(probe.partition);
    host_pages_free(probe.code, PAGE);
    return list;
}
