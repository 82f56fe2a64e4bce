/* A vCPU's accesses to devices, and to the MSRs of its APIC and clocks. */
#include "vmm/x86/bus.h"
#include "vmm/x86/paravirtual.h"
#include "vmm/x86/platform.h"
#include "vmm/x86/pvclock.h"

static const struct engine_bus *bus_for(struct x86_vcpu *vcpu, uint64_t *counter)
{
    vcpu->platform->ops->before_library(vcpu);
    ++*counter;
    return &vcpu->platform->bus;
}

static uint64_t apic_read(void *argument, uint64_t physical, unsigned size)
{
    struct x86_vcpu *vcpu = argument;
    return x86_apic_mmio_read(vcpu->apic, physical, size, x86_vcpu_tsc(vcpu));
}

static void apic_write(void *argument, uint64_t physical, unsigned size, uint64_t value)
{
    struct x86_vcpu *vcpu = argument;
    x86_apic_mmio_write(vcpu->apic, physical, size, value, x86_vcpu_tsc(vcpu));
    vcpu->platform->ops->apic_changed(vcpu);
}

void x86_vcpu_mmio_read(struct x86_vcpu *vcpu, uint64_t physical, void *data, unsigned size)
{
    const struct engine_bus *bus = bus_for(vcpu, &vcpu->counters.exits_mmio);
    if (x86_apic_claims(vcpu->apic, physical))
        x86_bus_read(&(struct engine_bus){vcpu, .mmio_read = apic_read}, physical, data, size);
    else
        x86_bus_read(bus, physical, data, size);
}

void x86_vcpu_mmio_write(struct x86_vcpu *vcpu, uint64_t physical, const void *data, unsigned size)
{
    const struct engine_bus *bus = bus_for(vcpu, &vcpu->counters.exits_mmio);
    if (x86_apic_claims(vcpu->apic, physical))
        x86_bus_write(&(struct engine_bus){vcpu, .mmio_write = apic_write}, physical, data, size);
    else
        x86_bus_write(bus, physical, data, size);
}

uint32_t x86_vcpu_port_read(struct x86_cpu *x86, uint16_t port, unsigned size)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    const struct engine_bus *bus = bus_for(vcpu, &vcpu->counters.exits_port);
    return bus->port_read(bus->machine, port, size);
}

void x86_vcpu_port_write(struct x86_cpu *x86, uint16_t port, unsigned size, uint32_t value)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    const struct engine_bus *bus = bus_for(vcpu, &vcpu->counters.exits_port);
    bus->port_write(bus->machine, port, size, value);
}

static uint64_t *offered(const struct x86_cpu *x86, enum x86_feature feature, uint64_t *msr)
{
    return x86_model_has(x86->model, feature) ? msr : NULL;
}

static uint64_t *paravirtual_msr(struct x86_cpu *x86, uint32_t msr)
{
    struct x86_msrs *msrs = &x86->r.msr;
    switch (msr) {
    case X86_MSR_KVM_WALL_CLOCK: return offered(x86, X86_FEATURE_KVMCLOCK, &msrs->kvm_wall_clock);
    case X86_MSR_KVM_SYSTEM_TIME: return offered(x86, X86_FEATURE_KVMCLOCK, &msrs->kvm_system_time);
    case X86_MSR_KVM_PV_EOI: return offered(x86, X86_FEATURE_PV_EOI, &msrs->kvm_pv_eoi);
    case X86_MSR_KVM_STEAL_TIME: return offered(x86, X86_FEATURE_STEAL_TIME, &msrs->kvm_steal_time);
    case X86_MSR_KVM_ASYNC_PF: return offered(x86, X86_FEATURE_ASYNC_PF, &msrs->kvm_async_pf);
    case X86_MSR_KVM_ASYNC_PF_VECTOR:
        return offered(x86, X86_FEATURE_ASYNC_PF_INT, &msrs->kvm_async_pf_vector);
    default: return NULL;
    }
}

bool x86_vcpu_owns_msr(struct x86_cpu *x86, uint32_t msr)
{
    return x86_apic_owns_msr(msr) || msr == X86_MSR_TSC || paravirtual_msr(x86, msr) ||
           (msr == X86_MSR_KVM_ASYNC_PF_ACK && x86_model_has(x86->model, X86_FEATURE_ASYNC_PF_INT));
}

bool x86_vcpu_read_msr(struct x86_cpu *x86, uint32_t msr, uint64_t *value)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    const uint64_t *kept = paravirtual_msr(x86, msr);
    vcpu->counters.exits_msr++;
    if (x86_apic_owns_msr(msr))
        return x86_apic_read_msr(vcpu->apic, msr, value, x86_vcpu_tsc(vcpu));
    *value = kept ? *kept : msr == X86_MSR_TSC ? x86_vcpu_tsc(vcpu) : 0;
    return x86_vcpu_owns_msr(x86, msr);
}

void x86_vcpu_update_pv_eoi(struct x86_vcpu *vcpu)
{
    uint64_t msr = vcpu->x86.r.msr.kvm_pv_eoi;
    x86_apic_set_pv_eoi(vcpu->apic,
                        msr & 1 ? vcpu->platform->ops->ram(vcpu, msr & ~3ull, true) : NULL);
}

bool x86_vcpu_write_msr(struct x86_cpu *x86, uint32_t msr, uint64_t value)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    uint64_t *kept = paravirtual_msr(x86, msr);
    vcpu->counters.exits_msr++;
    if (!x86_vcpu_owns_msr(x86, msr) || !x86_paravirtual_msr_valid(msr, value))
        return false;
    if (msr != X86_MSR_TSC_DEADLINE)
        vcpu->platform->ops->before_library(vcpu);
    if (kept)
        *kept = value;
    switch (msr) {
    case X86_MSR_TSC: x86->r.msr.tsc_adjust += value - x86_vcpu_tsc(vcpu); /* fall through */
    case X86_MSR_KVM_SYSTEM_TIME: x86_vcpu_update_clock(vcpu, false); break;
    case X86_MSR_KVM_WALL_CLOCK: x86_vcpu_write_wall_clock(vcpu); break;
    case X86_MSR_KVM_PV_EOI: x86_vcpu_update_pv_eoi(vcpu); break;
    case X86_MSR_KVM_ASYNC_PF_ACK: x86_vcpu_report_pages_ready(vcpu); break;
    case X86_MSR_KVM_ASYNC_PF:
    case X86_MSR_KVM_ASYNC_PF_VECTOR:
    case X86_MSR_KVM_STEAL_TIME: break;
    default:
        if (!x86_apic_write_msr(vcpu->apic, msr, value, x86_vcpu_tsc(vcpu)))
            return false;
    }
    vcpu->platform->ops->apic_changed(vcpu);
    return true;
}

uint64_t x86_vcpu_read_tsc(struct x86_cpu *x86)
{
    return x86_vcpu_tsc(x86_vcpu_of(x86));
}

uint8_t x86_vcpu_read_cr8(struct x86_cpu *x86)
{
    return x86_apic_cr8(x86_vcpu_of(x86)->apic);
}

void x86_vcpu_write_cr8(struct x86_cpu *x86, uint8_t value)
{
    struct x86_vcpu *vcpu = x86_vcpu_of(x86);
    x86_apic_set_cr8(vcpu->apic, value);
    vcpu->platform->ops->apic_changed(vcpu);
}
