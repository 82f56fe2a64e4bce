/* Making the platform, and the part of a vCPU's state that it keeps. */
#include "vmm/x86/platform.h"

static void wake_cpu(void *platform, unsigned index)
{
    x86_vcpu_wake(((struct x86_platform *)platform)->vcpus[index]);
}

static void level_eoi(void *platform, uint8_t vector)
{
    const struct engine_bus *bus = &((struct x86_platform *)platform)->bus;
    bus->level_eoi(bus->machine, vector);
}

static uint8_t pic_acknowledge(void *platform)
{
    const struct engine_bus *bus = &((struct x86_platform *)platform)->bus;
    return bus->pic_acknowledge(bus->machine);
}

bool x86_platform_init(struct x86_platform *platform, const struct engine_config *config,
                       uint32_t host_khz, struct error *error)
{
    platform->bus = config->bus;
    platform->anchor.tsc_khz = platform->host_khz = host_khz;
    x86_apic_bus_init(&platform->apics, config->model, host_khz,
                      (struct x86_apic_hooks){platform, wake_cpu, level_eoi, pic_acknowledge});
    bool complete = (platform->alarms_changed = host_event_create());
    for (unsigned i = 0; i < platform->count; i++) {
        struct x86_vcpu *vcpu = platform->vcpus[i];
        vcpu->x86.model = config->model;
        vcpu->x86.index = i;
        vcpu->platform = platform;
        vcpu->apic = &platform->apics.apics[i];
        vcpu->alarm = X86_APIC_NEVER;
        vcpu->wake = host_event_create();
        complete &= vcpu->wake != NULL;
    }
    platform->started = complete && uv_thread_create(&platform->alarm_thread,
                                                     x86_platform_run_alarms, platform) == 0;
    return platform->started ||
           error_set(error, ERR_OUT_OF_MEMORY, "cannot start the timer thread");
}

void x86_platform_destroy(struct x86_platform *platform)
{
    if (platform->started) {
        __atomic_store_n(&platform->ending, true, __ATOMIC_RELEASE);
        host_event_signal(platform->alarms_changed);
        uv_thread_join(&platform->alarm_thread);
    }
    if (platform->alarms_changed)
        host_event_destroy(platform->alarms_changed);
    for (unsigned i = 0; i < platform->count; i++)
        if (platform->vcpus[i]->wake)
            host_event_destroy(platform->vcpus[i]->wake);
}

void x86_platform_counters(const struct x86_platform *platform, engine_counter_visitor *visit,
                           void *context)
{
#define VISIT_TOTAL(owner, name)                                                                   \
    {                                                                                              \
        uint64_t total = 0;                                                                        \
        for (unsigned i = 0; i < platform->count; i++)                                             \
            total += __atomic_load_n(&platform->vcpus[i]->owner.name, __ATOMIC_RELAXED);           \
        visit(context, #name, total);                                                              \
    }
    VISIT_TOTAL(counters, exits_port)
    VISIT_TOTAL(counters, exits_mmio)
    VISIT_TOTAL(counters, exits_msr)
    VISIT_TOTAL(counters, hypercalls)
    VISIT_TOTAL(counters, halts)
    VISIT_TOTAL(counters, halt_polls)
    VISIT_TOTAL(counters, halt_polls_successful)
    VISIT_TOTAL(apic->counters, interrupts)
    VISIT_TOTAL(apic->counters, timer_interrupts)
    VISIT_TOTAL(apic->counters, ipis)
    VISIT_TOTAL(apic->counters, eois)
    VISIT_TOTAL(apic->counters, skipped_eois)
}

void x86_platform_ignore_routes(struct engine *engine, const struct engine_msi *routes,
                                unsigned count)
{
    (void)engine, (void)routes, (void)count;
}

void x86_vcpu_get_state(struct x86_vcpu *vcpu, struct x86_cpu_state *state)
{
    state->activity = vcpu->x86.activity;
    state->interrupt_shadow = vcpu->x86.interrupt_shadow;
    state->nmi_masked = vcpu->x86.nmi_masked;
    state->nmi_pending = vcpu->nmi_pending;
    state->unhalted = vcpu->unhalted;
    x86_apic_get_state(vcpu->apic, &state->apic, x86_vcpu_tsc(vcpu));
}

void x86_vcpu_set_state(struct x86_vcpu *vcpu, const struct x86_cpu_state *state)
{
    vcpu->x86.activity = state->activity;
    vcpu->x86.interrupt_shadow = state->interrupt_shadow;
    vcpu->x86.nmi_masked = state->nmi_masked;
    vcpu->nmi_pending = state->nmi_pending;
    vcpu->unhalted = state->unhalted;
    x86_vcpu_update_clock(vcpu, false);
    x86_apic_set_state(vcpu->apic, &state->apic, x86_vcpu_tsc(vcpu));
    x86_vcpu_update_pv_eoi(vcpu);
    x86_vcpu_take_over_from_kvm(vcpu);
}

static void take_init(struct x86_vcpu *vcpu)
{
    struct x86_cpu *x86 = &vcpu->x86;
    struct x86_cpu_state fresh;
    vcpu->platform->ops->before_library(vcpu);
    x86_cpu_state_reset(&fresh, x86->model, x86->index);
    fresh.registers.msr = x86->r.msr;
    fresh.registers.xcr0 = x86->r.xcr0;
    x86->r = fresh.registers;
    x86->activity = fresh.activity;
    x86->interrupt_shadow = x86->stack_shadow = x86->nmi_masked = vcpu->nmi_pending = false;
    vcpu->unhalted = false;
    x86->ops->flush_tlb(x86, true);
}

bool x86_vcpu_take_signals(struct x86_vcpu *vcpu)
{
    struct x86_cpu *x86 = &vcpu->x86;
    unsigned signals = x86_apic_poll(vcpu->apic, x86_vcpu_tsc(vcpu));
    if (signals & X86_APIC_INIT)
        take_init(vcpu);
    if (x86->activity != X86_WAITING_FOR_SIPI) {
        vcpu->nmi_pending |= signals & X86_APIC_NMI;
    } else if (signals & X86_APIC_SIPI) {
        x86->r.segment[X86_CS].selector = x86_apic_sipi_vector(vcpu->apic) << 8;
        x86->r.segment[X86_CS].base = x86->r.segment[X86_CS].selector << 4;
        x86->r.rip = 0;
        x86->activity = X86_RUNNING;
    }
    vcpu->unhalted |= (signals & X86_APIC_UNHALT) != 0;
    if (vcpu->unhalted && x86->activity == X86_HALTED) {
        vcpu->unhalted = false;
        x86->activity = X86_RUNNING;
    }
    return signals & X86_APIC_INIT;
}
