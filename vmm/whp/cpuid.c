/* The features that the hypervisor can give, and the answers to CPUID. */
#include <string.h>

#include "vmm/whp/whp.h"
#include "vmm/x86/cpuid.h"

enum { EAX, EBX, ECX, EDX };
#define EXTENDED_LEAF 0x80000000u

/* mingw-w64 10 has no names for these two of the XSAVE features. */
enum { AVX_IFMA_BIT = 31, AVX_NE_CONVERT_BIT = 32 };

static void features_limit(const struct host_whp *api, uint32_t *words)
{
    WHV_CAPABILITY banks, xsave;
    whp_capability(api, WHvCapabilityCodeProcessorFeaturesBanks, &banks);
    whp_capability(api, WHvCapabilityCodeProcessorXsaveFeatures, &xsave);
#define PLAIN(ours, theirs)                                                                        \
    {                                                                                              \
        X86_FEATURE_##ours, banks.ProcessorFeaturesBanks.Bank0.theirs##Support                     \
    }
#define XSAVE(ours, theirs)                                                                        \
    {                                                                                              \
        X86_FEATURE_##ours, xsave.ProcessorXsaveFeatures.theirs##Support                           \
    }
    const struct {
        enum x86_feature feature;
        bool offered;
    } features[] = {
        PLAIN(SSE3, Sse3),
        PLAIN(SSSE3, Ssse3),
        PLAIN(SSE4_1, Sse4_1),
        PLAIN(SSE4_2, Sse4_2),
        PLAIN(CX16, Cmpxchg16b),
        PLAIN(POPCNT, PopCnt),
        PLAIN(LAHF, LahfSahf),
        PLAIN(RDTSCP, Rdtscp),
        PLAIN(F16C, F16C),
        PLAIN(MOVBE, Movbe),
        PLAIN(BMI1, Bmi1),
        PLAIN(BMI2, Bmi2),
        PLAIN(LZCNT, Lzcnt),
        PLAIN(AES, Aes),
        PLAIN(PCLMUL, Pclmulqdq),
        PLAIN(SHA, Sha),
        PLAIN(ADX, Adx),
        PLAIN(RDRAND, RdRand),
        PLAIN(RDSEED, RdSeed),
        PLAIN(RDPID, RdPid),
        PLAIN(CLFLUSHOPT, Clflushopt),
        PLAIN(CLWB, Clwb),
        PLAIN(FSGSBASE, RdWrFsGs),
        PLAIN(SMEP, Smep),
        PLAIN(SMAP, Smap),
        PLAIN(PCID, Pcid),
        PLAIN(INVPCID, Invpcid),
        XSAVE(XSAVE, Xsave),
        XSAVE(XSAVEOPT, Xsaveopt),
        XSAVE(XSAVEC, XsaveComp),
        XSAVE(AVX, Avx),
        XSAVE(AVX2, Avx2),
        XSAVE(FMA, Fma),
        XSAVE(AVX512F, Avx512),
        XSAVE(AVX512CD, Avx512CD),
        XSAVE(AVX512BW, Avx512BW),
        XSAVE(AVX512DQ, Avx512DQ),
        XSAVE(AVX512VL, Avx512VL),
        XSAVE(AVX512_IFMA, Avx512Ifma),
        XSAVE(AVX512_VBMI, Avx512VBmi),
        XSAVE(AVX512_VBMI2, Avx512VBmi2),
        XSAVE(AVX512_VNNI, Avx512Vnni),
        XSAVE(AVX512_BITALG, Avx512Bitalg),
        XSAVE(AVX512_VPOPCNTDQ, Avx512VPopcntdq),
        XSAVE(AVX512_BF16, Avx512Bf16),
        XSAVE(AVX512_FP16, Avx512Fp16),
        XSAVE(AVX_VNNI, AvxVnni),
        XSAVE(GFNI, Gfni),
        XSAVE(VAES, Vaes),
        XSAVE(VPCLMULQDQ, Vpclmulqdq),
        {X86_FEATURE_AVX_IFMA, xsave.ProcessorXsaveFeatures.AsUINT64 >> AVX_IFMA_BIT & 1},
        {X86_FEATURE_AVX_NE_CONVERT,
         xsave.ProcessorXsaveFeatures.AsUINT64 >> AVX_NE_CONVERT_BIT & 1},
    };
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (!features[i].offered)
            words[features[i].feature / 32] &= ~(1u << features[i].feature % 32);
}

void whp_limit_features(uint32_t *words)
{
    struct host_whp api;
    struct error ignored;
    if (whp_load(&api, &ignored))
        features_limit(&api, words);
}

static bool model_check(const struct whp *whp, struct error *error)
{
    const struct x86_model *model = whp->config.model;
    WHV_CAPABILITY width;
    UINT32 bits;
    bool has_width = whp_capability(&whp->api, HOST_WHP_ADDRESS_WIDTH, &width);
    memcpy(&bits, &width, sizeof bits);
    if (has_width && bits < model->physical_bits)
        return error_set(error, ERR_CPU_FEATURE_MISSING,
                         "the VM has %u physical address bits and the Windows hypervisor here only "
                         "%u; use the soft engine",
                         model->physical_bits, bits);
    uint32_t offered[X86_WORDS];
    memcpy(offered, model->features, sizeof offered);
    features_limit(&whp->api, offered);
    return x86_model_check_words(model, offered, "the Windows hypervisor on this host", error);
}

/* Whether the leaf is within the model's range, and the same on every vCPU at all times. */
static bool is_constant(const struct x86_model *model, uint32_t leaf)
{
    uint32_t first = leaf & EXTENDED_LEAF, out[4];
    x86_model_cpuid(model, 0, &(struct x86_registers){0}, 0, first, 0, out);
    return leaf <= out[EAX] && leaf != 1 && leaf != 0xb && leaf != 0xd;
}

/* The mask leaves the bits about speculation to the hypervisor. */
static WHV_X64_CPUID_RESULT2 result_of(const struct x86_model *model, uint32_t leaf,
                                       uint32_t subleaf)
{
    static const uint32_t zeros[4];
    uint32_t out[4], mask[4] = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
    x86_model_cpuid(model, 0, &(struct x86_registers){0}, 0, leaf, subleaf, out);
    x86_cpuid_take_speculation_bits(leaf, subleaf, zeros, out);
    x86_cpuid_take_speculation_bits(leaf, subleaf, zeros, mask);
    return (WHV_X64_CPUID_RESULT2){.Function = leaf,
                                   .Index = subleaf,
                                   .Output = {out[EAX], out[EBX], out[ECX], out[EDX]},
                                   .Mask = {mask[EAX], mask[EBX], mask[ECX], mask[EDX]}};
}

/* Gives the hypervisor the constant leaves, so that they cost no exit. A C library runs CPUID
 * dozens of times as each program starts. */
static bool results_register(struct whp *whp)
{
    enum { LEAVES = 0x40, SUBLEAVES = 6 };
    WHV_X64_CPUID_RESULT2 results[2 * (LEAVES + SUBLEAVES)];
    unsigned count = 0;
    for (uint32_t i = 0; i < 2 * LEAVES; i++) {
        uint32_t leaf = i < LEAVES ? i : EXTENDED_LEAF + i - LEAVES;
        bool has_subleaves = leaf == 4 || leaf == 7;
        if (!is_constant(whp->config.model, leaf))
            continue;
        for (uint32_t subleaf = 0; subleaf < (has_subleaves ? SUBLEAVES : 1); subleaf++) {
            results[count] = result_of(whp->config.model, leaf, subleaf);
            results[count++].Flags = has_subleaves ? WHvX64CpuidResult2FlagSubleafSpecific : 0;
        }
    }
    return SUCCEEDED(whp->api.SetPartitionProperty(whp->partition,
                                                   WHvPartitionPropertyCodeCpuidResultList2,
                                                   results, count * sizeof *results));
}

static bool cpuid_exits_set(struct whp *whp, struct error *error)
{
    /* The model's leaves, and those that kernels look at without asking how many there are. */
    static const UINT32 leaves[] = {
        0,          1,          2,          3,          4,          5,          6,
        7,          0xa,        0xb,        0xd,        0x40000000, 0x40000001, 0x40000010,
        0x80000000, 0x80000001, 0x80000002, 0x80000003, 0x80000004, 0x80000005, 0x80000006,
        0x80000007, 0x80000008, 0x8000000a, 0x8000001f, 0x80000021};
    UINT32 exits[sizeof leaves / sizeof *leaves];
    unsigned count = 0;
    bool has_results = whp->has_extras && results_register(whp);
    for (size_t i = 0; i < sizeof leaves / sizeof *leaves; i++)
        if (!has_results || !is_constant(whp->config.model, leaves[i]))
            exits[count++] = leaves[i];
    return whp_check(whp->api.SetPartitionProperty(whp->partition,
                                                   WHvPartitionPropertyCodeCpuidExitList, exits,
                                                   count * sizeof *exits),
                     "report CPUID", error);
}

bool whp_features_set(struct whp *whp, struct error *error)
{
    WHV_CAPABILITY offered;
    whp_capability(&whp->api, WHvCapabilityCodeProcessorFeaturesBanks, &offered);
    /* The deadline timer is Berth's, and only an exit may move the TSC. */
    WHV_PROCESSOR_FEATURES_BANKS *banks = &offered.ProcessorFeaturesBanks;
    banks->Bank1.TscDeadlineTmrSupport = banks->Bank1.TscAdjustSupport = 0;
    banks->Bank1.NestedVirtSupport = 0;
    if (!model_check(whp, error))
        return false;
    HRESULT result = whp->api.SetPartitionProperty(
        whp->partition, WHvPartitionPropertyCodeProcessorFeaturesBanks, banks, sizeof *banks);
    if (!whp_check(result, "give a VM its CPU's features", error))
        return false;
    return cpuid_exits_set(whp, error);
}

/* The guest's XSAVE is the host's own instruction, and only the hypervisor knows XCR0 for free. */
static void xsave_layout_patch(uint32_t subleaf, const uint32_t theirs[4], uint32_t out[4])
{
    if (subleaf == 0 && out[EAX] & X86_XCR0_AVX512) {
        struct x86_xsave_component last = x86_host_xsave_component(7);
        out[ECX] = last.offset + last.size;
    }
    if (out[EBX])
        out[EBX] = theirs[EBX];
}

/* The hypervisor's own answer comes with the exit, and has the bits that depend on registers. */
void whp_cpuid(const struct whp_cpu *cpu, const WHV_X64_CPUID_ACCESS_CONTEXT *access,
               uint32_t out[4])
{
    const uint32_t theirs[] = {access->DefaultResultRax, access->DefaultResultRbx,
                               access->DefaultResultRcx, access->DefaultResultRdx};
    uint32_t leaf = access->Rax, subleaf = access->Rcx;
    struct x86_registers registers = {.xcr0 = X86_XCR0_X87};
    if (theirs[ECX] & X86_CPUID_OSXSAVE)
        registers.cr4 = X86_CR4_OSXSAVE;
    x86_model_cpuid(cpu->vcpu.x86.model, cpu->vcpu.x86.index, &registers, cpu->vcpu.apic->base,
                    leaf, subleaf, out);
    if (leaf == 0xd)
        xsave_layout_patch(subleaf, theirs, out);
    x86_cpuid_take_speculation_bits(leaf, subleaf, theirs, out);
}
