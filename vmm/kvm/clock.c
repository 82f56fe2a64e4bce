/* KVM's clocks cannot stop, so a pause notes them and a resume winds them back. */
#include "vmm/kvm/kvm.h"

enum { TSC_TOLERANCE_PPM = 250 }; /* KVM runs a TSC this close to the host's unscaled */

/* Writes to the TSC's MSR would do, but KVM ignores those that move it by under a second. */
static int offset_access(const struct kvm_cpu *cpu, unsigned long request, uint64_t *offset)
{
    struct kvm_device_attr attribute = {
        .group = KVM_VCPU_TSC_CTRL,
        .attr = KVM_VCPU_TSC_OFFSET,
        .addr = (uintptr_t)offset,
    };
    return host_kvm_call(cpu->file, request, &attribute);
}

static uint64_t offset_of(const struct kvm_cpu *cpu)
{
    uint64_t offset = 0;
    offset_access(cpu, KVM_GET_DEVICE_ATTR, &offset);
    return offset;
}

/* The host's TSC, scaled to the guest's frequency. */
static uint64_t host_tsc(const struct kvm *kvm)
{
    uint64_t offset = offset_of(&kvm->cpus[0]);
    return kvm_msr_read(kvm->cpus[0].file, X86_MSR_TSC) - offset;
}

/* Reads kvmclock and that TSC at one instant, as nearly as a few tries allow. A guest that sees
 * them drift apart over a pause stops trusting its TSC. */
static struct x86_clock clocks_read(const struct kvm *kvm)
{
    struct x86_clock best = kvm->clock;
    uint64_t least = UINT64_MAX;
    for (unsigned attempt = 0; attempt < 3; attempt++) {
        struct kvm_clock_data now = {0};
        uint64_t before = host_tsc(kvm);
        host_kvm_call(kvm->vm, KVM_GET_CLOCK, &now);
        uint64_t after = host_tsc(kvm);
        if (after - before < least) {
            least = after - before;
            best.ns = now.clock;
            best.tsc = after;
        }
    }
    return best;
}

bool kvm_clock_init(struct kvm *kvm, struct error *error)
{
    int khz = host_kvm_call(kvm->cpus[0].file, KVM_GET_TSC_KHZ, NULL);
    kvm->clock = (struct x86_clock){.tsc_khz = khz};
    kvm->paused = true;
    return kvm_check(khz, "tell the TSC's frequency", error);
}

void kvm_pause(struct engine *engine)
{
    struct kvm *kvm = kvm_of(engine);
    if (kvm->paused)
        return;
    kvm->paused = true;
    kvm->clock = clocks_read(kvm);
    kvm->clock.tsc += kvm->tsc_offset;
    for (unsigned index = 0; index < kvm->config.cpus; index++) {
        struct kvm_cpu *cpu = &kvm->cpus[index];
        cpu->tsc_adjust = offset_of(cpu) - kvm->tsc_offset;
        cpu->tsc_deadline = kvm_msr_read(cpu->file, X86_MSR_TSC_DEADLINE);
        kvm_msr_write(cpu->file, X86_MSR_TSC_DEADLINE, 0);
    }
}

bool kvm_resume(struct engine *engine, struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    if (!kvm->paused)
        return true;
    struct kvm_clock_data wound = {.clock = kvm->clock.ns};
    if (!kvm_check(host_kvm_call(kvm->vm, KVM_SET_CLOCK, &wound), "set kvmclock", error))
        return false;
    struct x86_clock now = clocks_read(kvm);
    uint64_t since = now.ns > kvm->clock.ns ? now.ns - kvm->clock.ns : 0;
    kvm->tsc_offset = kvm->clock.tsc + since * kvm->clock.tsc_khz / 1000000 - now.tsc;
    for (unsigned index = 0; index < kvm->config.cpus; index++) {
        struct kvm_cpu *cpu = &kvm->cpus[index];
        uint64_t offset = kvm->tsc_offset + cpu->tsc_adjust;
        if (!kvm_check(offset_access(cpu, KVM_SET_DEVICE_ATTR, &offset), "set the TSC", error))
            return false;
        kvm_msr_write(cpu->file, X86_MSR_TSC_DEADLINE, cpu->tsc_deadline);
        /* Calms the guest's watchdogs; fails if it does not use kvmclock. */
        host_kvm_call(cpu->file, KVM_KVMCLOCK_CTRL, NULL);
    }
    kvm->paused = false;
    return true;
}

void kvm_get_clock(struct engine *engine, struct x86_clock *clock)
{
    *clock = kvm_of(engine)->clock;
}

bool kvm_set_clock(struct engine *engine, const struct x86_clock *clock, struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    uint64_t from = kvm->clock.tsc_khz, to = clock->tsc_khz;
    uint64_t ppm = (from > to ? from - to : to - from) * 1000000 / to;
    if (ppm >= TSC_TOLERANCE_PPM &&
        host_kvm_call_value(kvm->device, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) <= 0)
        return error_set(error, ERR_CPU_FEATURE_MISSING,
                         "the VM's TSC runs at %u kHz and this host's at %u, which it cannot "
                         "scale; restore on a like host",
                         clock->tsc_khz, kvm->clock.tsc_khz);
    for (unsigned index = 0; from != to && index < kvm->config.cpus; index++)
        if (!kvm_check(host_kvm_call_value(kvm->cpus[index].file, KVM_SET_TSC_KHZ, to),
                       "set the TSC's frequency", error))
            return false;
    kvm->clock = *clock;
    return true;
}
