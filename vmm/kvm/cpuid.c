/* The model's CPUID as a table for KVM, with the host's truth where the hardware shows through. */
#include <string.h>

#include "vmm/kvm/kvm.h"
#include "vmm/x86/apic_registers.h"

enum { EAX, EBX, ECX, EDX };
enum { MSR_ARCH_CAPABILITIES = 0x10a, TSX_CTRL = 1 << 7 };

static uint32_t supported_word(const struct kvm_cpuid_table *table, struct x86_cpuid_place place)
{
    for (unsigned i = 0; i < table->count; i++) {
        const struct kvm_cpuid_entry2 *entry = &table->entries[i];
        if (entry->function == place.leaf && entry->index == place.subleaf)
            return (uint32_t[]){entry->eax, entry->ebx, entry->ecx, entry->edx}[place.index];
    }
    return 0;
}

struct x86_xsave_component kvm_xsave_component(const struct kvm *kvm, unsigned number)
{
    return (struct x86_xsave_component){
        .offset = supported_word(&kvm->supported, (struct x86_cpuid_place){0xd, number, EBX}),
        .size = supported_word(&kvm->supported, (struct x86_cpuid_place){0xd, number, EAX}),
    };
}

bool kvm_has_auto_ibrs(const struct kvm *kvm)
{
    enum { AUTO_IBRS = 1 << 8 };
    return supported_word(&kvm->supported, (struct x86_cpuid_place){0x80000021, 0, EAX}) &
           AUTO_IBRS;
}

/* PVM lists only what it emulates in ring 0, yet gives its guests most of the rest as well. */
static bool pvm_may_lack(enum x86_feature feature)
{
    return feature == X86_FEATURE_PCID || feature == X86_FEATURE_INVPCID ||
           feature == X86_FEATURE_RDTSCP || feature == X86_FEATURE_RDPID;
}

static void features_limit(const struct kvm_cpuid_table *supported, uint32_t *words)
{
    bool lists_all = kvm_has_hardware();
    const struct x86_feature_info *info;
    for (size_t i = 0; (info = x86_feature_at(i)); i++) {
        unsigned word = info->feature / 32, bit = 1u << info->feature % 32;
        if (info->class > X86_CLASS_PLATFORM && (lists_all || pvm_may_lack(info->feature)) &&
            !(supported_word(supported, x86_cpuid_place_of(word)) & bit))
            words[word] &= ~bit;
    }
}

void kvm_limit_features(uint32_t *words)
{
    struct kvm_cpuid_table supported = {.count = KVM_CPUID_ENTRIES};
    int device = host_kvm_open();
    if (host_kvm_call(device, KVM_GET_SUPPORTED_CPUID, &supported) >= 0)
        features_limit(&supported, words);
    host_kvm_close(device);
    /* Where the host distrusts its TSC, KVM lets the vCPUs' TSCs drift apart. Without this feature
     * Linux tells the time by kvmclock, which KVM keeps right. */
    unsigned word = X86_FEATURE_INVARIANT_TSC / 32, bit = 1u << X86_FEATURE_INVARIANT_TSC % 32;
    if (!(supported_word(&supported, x86_cpuid_place_of(word)) & bit) || !host_kvm_trusts_tsc())
        words[word] &= ~bit;
    if (!kvm_has_hardware()) /* PVM's emulator cannot make a hypercall */
        words[X86_WORD_KVM] &= ~(1u << X86_FEATURE_PV_UNHALT % 32 | 1u << X86_FEATURE_PV_IPI % 32);
}

bool kvm_cpuid_check(struct kvm *kvm, struct error *error)
{
    const struct x86_model *model = kvm->config.model;
    kvm->supported.count = KVM_CPUID_ENTRIES;
    if (!kvm_check(host_kvm_call(kvm->device, KVM_GET_SUPPORTED_CPUID, &kvm->supported),
                   "list its CPU features", error))
        return false;
    unsigned bits =
        supported_word(&kvm->supported, (struct x86_cpuid_place){0x80000008, 0, EAX}) & 0xff;
    if (bits < model->physical_bits)
        return error_set(error, ERR_CPU_FEATURE_MISSING,
                         "the VM has %u physical address bits and KVM here only %u; use the soft "
                         "engine",
                         model->physical_bits, bits);

    uint32_t offered[X86_WORDS];
    memcpy(offered, model->features, sizeof offered);
    features_limit(&kvm->supported, offered);
    return x86_model_check_words(model, offered, "KVM on this host", error);
}

/* The guest's XSAVE is the host's own instruction, and AMD lays AVX-512 out unlike Intel. */
static void xsave_layout_patch(const struct kvm *kvm, uint32_t subleaf, uint32_t out[4])
{
    uint64_t xcr0 = x86_model_xcr0(kvm->config.model);
    if (subleaf == 0 && out[EAX] & X86_XCR0_AVX512) {
        struct x86_xsave_component last = kvm_xsave_component(kvm, 7);
        out[ECX] = last.offset + last.size;
    } else if (subleaf >= 2 && xcr0 >> subleaf & 1) {
        out[EBX] = kvm_xsave_component(kvm, subleaf).offset;
    }
}

static unsigned subleaf_count(uint32_t leaf)
{
    switch (leaf) {
    case 4: return 5;
    case 7:
    case 0xb: return 3;
    case 0xd: return 8;
    default: return 1;
    }
}

static void leaf_add(const struct kvm *kvm, unsigned cpu, uint32_t leaf,
                     struct kvm_cpuid_table *table)
{
    const struct x86_registers registers = {.xcr0 = X86_XCR0_X87};
    unsigned subleaves = subleaf_count(leaf);
    for (uint32_t subleaf = 0; subleaf < subleaves; subleaf++) {
        uint32_t out[4], host[4];
        x86_model_cpuid(kvm->config.model, cpu, &registers, APIC_BASE_ENABLED, leaf, subleaf, out);
        if (leaf == 0xd)
            xsave_layout_patch(kvm, subleaf, out);
        for (unsigned index = EAX; index <= EDX; index++)
            host[index] =
                supported_word(&kvm->supported, (struct x86_cpuid_place){leaf, subleaf, index});
        x86_cpuid_take_speculation_bits(leaf, subleaf, host, out);
        table->entries[table->count++] = (struct kvm_cpuid_entry2){
            .function = leaf,
            .index = subleaf,
            .flags = subleaves > 1 ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0,
            .eax = out[EAX],
            .ebx = out[EBX],
            .ecx = out[ECX],
            .edx = out[EDX],
        };
    }
}

bool kvm_cpuid_set(struct kvm *kvm, unsigned cpu, struct error *error)
{
    static const uint32_t ranges[] = {0, 0x40000000, 0x80000000};
    struct kvm_cpuid_table table;
    memset(&table, 0, sizeof table);
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
        const struct kvm_cpuid_entry2 *first = &table.entries[table.count];
        leaf_add(kvm, cpu, ranges[i], &table);
        for (uint32_t leaf = ranges[i] + 1; leaf <= first->eax; leaf++)
            leaf_add(kvm, cpu, leaf, &table);
    }
    int file = kvm->cpus[cpu].file;
    if (!kvm_check(host_kvm_call(file, KVM_SET_CPUID2, &table), "set a vCPU's features", error))
        return false;
    /* Fails only where the guest is not told of this MSR. */
    kvm_msr_write(file, MSR_ARCH_CAPABILITIES,
                  kvm_msr_read(kvm->device, MSR_ARCH_CAPABILITIES) & ~(uint64_t)TSX_CTRL);
    return true;
}
