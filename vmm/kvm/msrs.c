/* The MSRs of a saved vCPU, and those that the model answers in place of KVM. */
#include "vmm/kvm/kvm.h"
#include "vmm/x86/paravirtual.h"
#include "vmm/x86/pvclock.h"

/* `count` MSRs with consecutive numbers, kept in consecutive fields. */
static const struct {
    uint32_t first, count;
    size_t offset;
} runs[] = {
#define RUN(first, count, field)                                                                   \
    {                                                                                              \
        first, count, offsetof(struct x86_msrs, field)                                             \
    }
    RUN(0xc0000081, 1, star),
    RUN(0xc0000082, 1, lstar),
    RUN(0xc0000083, 1, cstar),
    RUN(0xc0000084, 1, syscall_mask),
    RUN(0xc0000102, 1, kernel_gs_base),
    RUN(0xc0000103, 1, tsc_aux),
    RUN(0x174, 1, sysenter_cs),
    RUN(0x175, 1, sysenter_esp),
    RUN(0x176, 1, sysenter_eip),
    RUN(0x277, 1, pat),
    RUN(0x1a0, 1, misc_enable),
    RUN(MSR_SPEC_CTRL, 1, spec_ctrl),
    RUN(0x2ff, 1, mtrr_default),
    RUN(0x250, 1, mtrr_fixed[0]),
    RUN(0x258, 2, mtrr_fixed[1]),
    RUN(0x268, 8, mtrr_fixed[3]),
    RUN(0x200, 2 * X86_VARIABLE_MTRRS, mtrr_variable),
    RUN(X86_MSR_KVM_WALL_CLOCK, 1, kvm_wall_clock),
    RUN(X86_MSR_KVM_SYSTEM_TIME, 1, kvm_system_time),
    RUN(X86_MSR_KVM_PV_EOI, 1, kvm_pv_eoi),
    RUN(X86_MSR_KVM_STEAL_TIME, 1, kvm_steal_time),
    /* The vector must come first: writing ASYNC_PF makes KVM send it, to tell the guest that all
     * pages are ready. */
    RUN(X86_MSR_KVM_ASYNC_PF_VECTOR, 1, kvm_async_pf_vector),
    RUN(X86_MSR_KVM_ASYNC_PF, 1, kvm_async_pf),
#undef RUN
};

/* A struct kvm_msrs with room for one entry. */
struct one_msr {
    uint32_t count, padding;
    struct kvm_msr_entry entry;
};

uint64_t kvm_msr_read(int file, uint32_t msr)
{
    struct one_msr request = {.count = 1, .entry.index = msr};
    return host_kvm_call(file, KVM_GET_MSRS, &request) == 1 ? request.entry.data : 0;
}

bool kvm_msr_write(int file, uint32_t msr, uint64_t value)
{
    struct one_msr request = {.count = 1, .entry = {.index = msr, .data = value}};
    return host_kvm_call(file, KVM_SET_MSRS, &request) == 1;
}

void kvm_msrs_get(int file, struct x86_msrs *msrs)
{
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        uint64_t *values = (uint64_t *)((char *)msrs + runs[i].offset);
        for (unsigned n = 0; n < runs[i].count; n++)
            values[n] = kvm_msr_read(file, runs[i].first + n);
    }
}

bool kvm_msrs_set(int file, const struct x86_msrs *msrs, struct error *error)
{
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        const uint64_t *values = (const uint64_t *)((const char *)msrs + runs[i].offset);
        for (unsigned n = 0; n < runs[i].count; n++) {
            uint32_t msr = runs[i].first + n;
            /* Writing the wall clock's address rewrites the record there, so avoid needless ones.
             * SPEC_CTRL may hold another host's bits, which a guest can do without. */
            if (kvm_msr_read(file, msr) != values[n] && !kvm_msr_write(file, msr, values[n]) &&
                msr != MSR_SPEC_CTRL)
                return error_set(error, ERR_ENGINE_FAILED, "KVM refused %#llx for MSR %#x",
                                 (unsigned long long)values[n], msr);
        }
    }
    return true;
}

/* KVM's own answers would promise what other engines lack: CPUID faulting in PLATFORM_INFO, and
 * machine-check banks in MCG_CAP. Its HWCR makes Linux report a firmware bug. */
bool kvm_msrs_divert(struct kvm *kvm, struct error *error)
{
    static const uint32_t diverted[] = {0xce, 0x179, 0xc0010015};
    uint64_t none_allowed = 0;
    struct kvm_msr_filter filter = {.flags = KVM_MSR_FILTER_DEFAULT_ALLOW};
    for (size_t i = 0; i < sizeof diverted / sizeof *diverted; i++)
        filter.ranges[i] =
            (struct kvm_msr_filter_range){.flags = KVM_MSR_FILTER_READ | KVM_MSR_FILTER_WRITE,
                                          .nmsrs = 1,
                                          .base = diverted[i],
                                          .bitmap = (uint8_t *)&none_allowed};
    return kvm_check(host_kvm_call(kvm->vm, KVM_X86_SET_MSR_FILTER, &filter), "filter MSRs", error);
}
