/* KVM's hypercalls, steal time and asynchronous page faults, for the other engines. These cannot
 * tell when a vCPU is preempted or a page is absent, so they report neither. But a guest that was
 * saved on KVM with these features in use keeps running. */
#include "vmm/x86/apic_registers.h"
#include "vmm/x86/paravirtual.h"
#include "vmm/x86/platform.h"

enum { HYPERCALL_KICK = 5, HYPERCALL_SEND_IPI = 10 };
enum { KVM_EINVAL = 22, KVM_ENOSYS = 1000 };
enum { PREEMPTED_OFFSET = 16, TOKEN_OFFSET = 4 };

#define ALL_PAGES_READY UINT32_MAX

/* The two words of the bitmap each hold `bits` APIC IDs, counted from the third argument. */
static uint64_t send_ipis(struct x86_vcpu *vcpu, const uint64_t arguments[4], unsigned bits)
{
    uint32_t first = arguments[2], command = arguments[3];
    uint64_t sent = 0;
    if (command & (APIC_LOGICAL | APIC_SHORTHAND))
        return -KVM_EINVAL;
    for (uint32_t id = first; id < vcpu->platform->count; id++) {
        if (arguments[(id - first) / bits] >> (id - first) % bits & 1) {
            apic_send_ipi(vcpu->apic, command, id);
            sent++;
        }
    }
    vcpu->platform->ops->apic_changed(vcpu);
    return sent;
}

uint64_t x86_vcpu_hypercall(struct x86_cpu *x86, unsigned size)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    const uint64_t *gpr = x86->r.gpr, number = x86_truncate(gpr[X86_RAX], size);
    const uint64_t arguments[4] = {gpr[X86_RBX], gpr[X86_RCX], gpr[X86_RDX], gpr[X86_RSI]};
    vcpu->platform->ops->before_library(vcpu);
    vcpu->counters.hypercalls++;
    if (number == HYPERCALL_SEND_IPI && x86_model_has(x86->model, X86_FEATURE_PV_IPI))
        return send_ipis(vcpu, arguments, 8 * size);
    if (number == HYPERCALL_KICK && x86_model_has(x86->model, X86_FEATURE_PV_UNHALT)) {
        x86_apic_bus_unhalt(&vcpu->platform->apics, arguments[1]);
        return 0;
    }
    return -KVM_ENOSYS;
}

/* The host address of a field of the record that an MSR names, or NULL. */
static void *field_of(struct x86_vcpu *vcpu, uint64_t msr, unsigned offset)
{
    uint64_t address = (msr & ~(uint64_t)X86_PARAVIRTUAL_FLAGS) + offset;
    return msr & X86_PARAVIRTUAL_ENABLED ? vcpu->platform->ops->ram(vcpu, address, true) : NULL;
}

void x86_vcpu_report_pages_ready(struct x86_vcpu *vcpu)
{
    const struct x86_msrs *msrs = &vcpu->x86.r.msr;
    if (!vcpu->may_await_pages || !(msrs->kvm_async_pf & X86_ASYNC_PF_BY_INTERRUPT))
        return;
    volatile uint32_t *token = field_of(vcpu, msrs->kvm_async_pf, TOKEN_OFFSET);
    /* If the guest has yet to take an earlier token, try again when it acknowledges that one. */
    if (!token || *token)
        return;
    *token = ALL_PAGES_READY;
    vcpu->may_await_pages = false;
    x86_apic_bus_send_msi(&vcpu->platform->apics,
                          (struct engine_msi){0xfee00000 | vcpu->x86.index << 12,
                                              (uint32_t)msrs->kvm_async_pf_vector});
}

void x86_vcpu_take_over_from_kvm(struct x86_vcpu *vcpu)
{
    /* Clear the flag that says the vCPU is preempted. While it is set, other vCPUs ask for TLB
     * flushes through it instead of by an IPI. Those asked for so far are not needed, as a restored
     * vCPU's TLB is empty. */
    uint8_t *preempted = field_of(vcpu, vcpu->x86.r.msr.kvm_steal_time, PREEMPTED_OFFSET);
    if (preempted)
        *preempted = 0;
    vcpu->may_await_pages = vcpu->x86.r.msr.kvm_async_pf & X86_PARAVIRTUAL_ENABLED;
    x86_vcpu_report_pages_ready(vcpu);
}
