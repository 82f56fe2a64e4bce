/* A vCPU's loop: interrupts, halts, and entering the guest. */
#include "vmm/whp/whp.h"

/* The flag covers a vCPU that is outside the guest, and a cancel one that is inside or about to be:
 * the hypervisor keeps a cancel for the next run. So no alert is lost, and most cost no call. */
static void alert(struct x86_vcpu *vcpu)
{
    struct whp_cpu *cpu = whp_cpu_of(&vcpu->x86);
    if (__atomic_exchange_n(&cpu->alerted, true, __ATOMIC_SEQ_CST) ||
        !__atomic_load_n(&cpu->in_guest, __ATOMIC_SEQ_CST))
        return;
    __atomic_add_fetch(&cpu->counters.cancel_calls, 1, __ATOMIC_RELAXED);
    cpu->whp->api.CancelRunVirtualProcessor(cpu->whp->partition, vcpu->x86.index, 0);
}

static bool is_alerted(const struct x86_vcpu *vcpu)
{
    return __atomic_load_n(&((const struct whp_cpu *)vcpu)->alerted, __ATOMIC_SEQ_CST);
}

/* whp_ram() has noted the write. */
static void ram_written(struct x86_vcpu *vcpu, uint64_t physical, uint64_t size)
{
    (void)vcpu, (void)physical, (void)size;
}

/* The loop looks at the APIC after every exit, and the guest's registers are the hypervisor's. */
static void nothing_to_do(struct x86_vcpu *vcpu)
{
    (void)vcpu;
}

const struct x86_platform_ops whp_platform_ops = {
    whp_ram, ram_written, alert, is_alerted, nothing_to_do, nothing_to_do, nothing_to_do,
};

void whp_kick(struct engine *engine, unsigned index)
{
    struct whp_cpu *cpu = &whp_of(engine)->cpus[index];
    __atomic_store_n(&cpu->kicked, true, __ATOMIC_SEQ_CST);
    x86_vcpu_wake(&cpu->vcpu);
}

static void offer_event(struct whp_cpu *cpu)
{
    struct x86_vcpu *vcpu = &cpu->vcpu;
    if (vcpu->x86.activity == X86_WAITING_FOR_SIPI || vcpu->x86.interrupt_shadow ||
        cpu->interruption_pending || cpu->exception_pending)
        return;
    if (vcpu->nmi_pending)
        whp_fetch(cpu, WHP_ONE(WHP_INTERRUPT_STATE));
    int vector = -1;
    if (vcpu->nmi_pending && !vcpu->x86.nmi_masked) {
        vcpu->nmi_pending = false;
        vector = X86_VECTOR_NMI;
    } else if (vcpu->x86.r.rflags & X86_IF) {
        vector = x86_apic_acknowledge(vcpu->apic);
    }
    if (vector >= 0)
        whp_inject(cpu, (struct x86_pending_event){.valid = true, .vector = vector});
}

/* The guest can lower CR8 without an exit, so the window names the priority that is waiting. */
static void entry_prepare(struct whp_cpu *cpu)
{
    struct x86_vcpu *vcpu = &cpu->vcpu;
    int priority = x86_apic_waiting_priority(vcpu->apic);
    cpu->notifications = (WHV_X64_DELIVERABILITY_NOTIFICATIONS_REGISTER){
        .NmiNotification = vcpu->nmi_pending,
        .InterruptNotification = priority >= 0,
        .InterruptPriority = priority >= 0 ? priority : 0};
    cpu->cr8 = x86_apic_cr8(vcpu->apic);
    cpu->apic_base = vcpu->apic->base;
    x86_vcpu_set_alarm(vcpu, x86_apic_deadline(vcpu->apic));
}

/* Waits out halts. Returns true when the guest is to be entered, and false after a kick. */
static bool attend(struct whp_cpu *cpu)
{
    for (;;) {
        __atomic_store_n(&cpu->alerted, false, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&cpu->kicked, __ATOMIC_SEQ_CST) &&
            __atomic_exchange_n(&cpu->kicked, false, __ATOMIC_SEQ_CST))
            return false;
        whp_clock_keep_in_step(cpu);
        whp_take_signals(cpu);
        offer_event(cpu);
        if (cpu->vcpu.x86.activity != X86_RUNNING) {
            x86_vcpu_halt(&cpu->vcpu);
            continue;
        }
        entry_prepare(cpu);
        __atomic_store_n(&cpu->in_guest, true, __ATOMIC_SEQ_CST);
        if (!is_alerted(&cpu->vcpu))
            return true;
        __atomic_store_n(&cpu->in_guest, false, __ATOMIC_RELAXED);
    }
}

/* A request for a window may last one run, or until it fires. Writing it anew suits both. */
static bool window_may_be_armed(const struct whp_cpu *cpu)
{
    unsigned asked = cpu->notifications.NmiNotification + cpu->notifications.InterruptNotification;
    return asked > (cpu->exit.ExitReason == WHvRunVpExitReasonX64InterruptWindow);
}

/* After a cancel or a first touch, an injected exception may still be pending although the exit's
 * context does not say so. */
static bool may_hold_up_exception(const WHV_RUN_VP_EXIT_CONTEXT *exit)
{
    return exit->ExitReason == WHvRunVpExitReasonCanceled ||
           (exit->ExitReason == WHvRunVpExitReasonMemoryAccess &&
            !exit->MemoryAccess.AccessInfo.GpaUnmapped);
}

/* Takes what comes with every exit. */
static void context_take(struct whp_cpu *cpu)
{
    const WHV_VP_EXIT_CONTEXT *context = &cpu->exit.VpContext;
    struct x86_cpu *x86 = &cpu->vcpu.x86;
    x86->r.rip = context->Rip;
    x86->r.rflags = context->Rflags;
    x86->r.segment[X86_CS] = whp_segment(&context->Cs);
    x86->interrupt_shadow = context->ExecutionState.InterruptShadow;
    cpu->interruption_pending = context->ExecutionState.InterruptionPending;
    cpu->exception_pending &= may_hold_up_exception(&cpu->exit);
    /* CR8 lacks the task priority's low four bits, which only a change of CR8 may clear. */
    if (cpu->cr8 != context->Cr8)
        x86_apic_set_cr8(cpu->vcpu.apic, context->Cr8);
    cpu->cr8 = context->Cr8;
    cpu->cache.present = 0;
    if (window_may_be_armed(cpu))
        whp_overwrite(cpu, WHP_ONE(WHP_NOTIFICATIONS));
    cpu->notifications.AsUINT64 = 0;
    whp_supply(cpu, WHP_ONE(WHP_RIP) | WHP_ONE(WHP_RFLAGS) | WHP_ONE(WHP_SEGMENT + X86_CS) |
                        WHP_RANGE(WHP_NOTIFICATIONS, WHP_APIC_BASE));
}

static void enter(struct whp_cpu *cpu)
{
    struct whp *whp = cpu->whp;
    whp_flush(cpu);
    if (!cpu->failed)
        whp_note_result(cpu,
                        whp->api.RunVirtualProcessor(whp->partition, cpu->vcpu.x86.index,
                                                     &cpu->exit, sizeof cpu->exit),
                        "run a vCPU");
    __atomic_store_n(&cpu->in_guest, false, __ATOMIC_RELAXED);
    if (cpu->failed)
        return;
    cpu->counters.exits++;
    context_take(cpu);
    whp_clock_keep_in_step(cpu);
    whp_serve_exit(cpu);
}

enum engine_stop whp_run(struct engine *engine, unsigned index, struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct whp_cpu *cpu = &whp->cpus[index];
    cpu->triple_faulted = false;
    doorbells_count_cpu(&whp->doorbells, 1);
    while (!cpu->failed && !cpu->triple_faulted && attend(cpu))
        enter(cpu);
    doorbells_count_cpu(&whp->doorbells, -1);
    x86_vcpu_set_alarm(&cpu->vcpu, X86_APIC_NEVER);
    whp_flush(cpu);
    cpu->cache.present &= ~WHP_ONE(WHP_TSC);
    if (whp_take_failure(cpu, error))
        return ENGINE_FAILED;
    return cpu->triple_faulted ? ENGINE_TRIPLE_FAULT : ENGINE_KICKED;
}
