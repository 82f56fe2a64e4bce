/* A vCPU's whole state: saving, loading, and resetting it. */
#include "vmm/whp/whp.h"

/* The hypervisor is never told of halts and start-up: it is simply not asked to run the vCPU. */
static void events_clear(struct whp_cpu *cpu)
{
    cpu->interruption.AsUINT64 = cpu->notifications.AsUINT64 = 0;
    cpu->exception = (WHV_X64_PENDING_EXCEPTION_EVENT){0};
    cpu->interruption_pending = cpu->exception_pending = false;
}

void whp_take_signals(struct whp_cpu *cpu)
{
    if (!x86_vcpu_take_signals(&cpu->vcpu))
        return;
    events_clear(cpu);
    whp_overwrite(cpu, WHP_RESET_BY_INIT);
}

/* INT n and its kin have types of their own, and happen again when their instruction does. */
struct x86_pending_event whp_pending_event(const struct whp_cpu *cpu)
{
    const WHV_X64_PENDING_INTERRUPTION_REGISTER *pending = &cpu->interruption;
    if (!pending->InterruptionPending || pending->InterruptionType > WHvX64PendingException)
        return (struct x86_pending_event){0};
    return (struct x86_pending_event){.valid = true,
                                      .is_exception =
                                          pending->InterruptionType == WHvX64PendingException,
                                      .has_error_code = pending->DeliverErrorCode,
                                      .vector = pending->InterruptionVector,
                                      .error_code = pending->ErrorCode};
}

/* The CPU masks NMIs as it delivers one, and will not begin while they are masked. */
void whp_inject(struct whp_cpu *cpu, struct x86_pending_event event)
{
    bool is_nmi = !event.is_exception && event.vector == X86_VECTOR_NMI;
    cpu->interruption = (WHV_X64_PENDING_INTERRUPTION_REGISTER){
        .InterruptionPending = 1,
        .InterruptionType = event.is_exception ? WHvX64PendingException
                            : is_nmi           ? WHvX64PendingNmi
                                               : WHvX64PendingInterrupt,
        .DeliverErrorCode = event.has_error_code,
        .InterruptionVector = event.vector,
        .ErrorCode = event.has_error_code ? event.error_code : 0};
    whp_overwrite(cpu, WHP_ONE(WHP_INTERRUPTION));
    cpu->interruption_pending = true;
    cpu->vcpu.x86.nmi_masked &= !is_nmi;
    cpu->vcpu.x86.activity = X86_RUNNING;
}

/* If both are pending, the first raised the second, and will again. */
static void event_get(const struct whp_cpu *cpu, struct x86_cpu_state *state)
{
    const WHV_X64_PENDING_EXCEPTION_EVENT *exception = &cpu->exception;
    struct x86_pending_event *event = &state->event;
    *event = whp_pending_event(cpu);
    state->nmi_masked |= event->valid && !event->is_exception && event->vector == X86_VECTOR_NMI;
    if (event->valid || !exception->EventPending ||
        exception->EventType != WHvX64PendingEventException)
        return;
    *event = (struct x86_pending_event){.valid = true,
                                        .is_exception = true,
                                        .has_error_code = exception->DeliverErrorCode,
                                        .vector = exception->Vector,
                                        .error_code = exception->ErrorCode};
    if (event->vector == X86_VECTOR_PF)
        state->registers.cr2 = exception->ExceptionParameter;
}

bool whp_get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                 struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct whp_cpu *cpu = &whp->cpus[index];
    whp_take_signals(cpu);
    whp_fetch(cpu, WHP_ALWAYS_SAVED | whp->optional);
    *state = (struct x86_cpu_state){.registers = cpu->vcpu.x86.r};
    x86_vcpu_get_state(&cpu->vcpu, state);
    event_get(cpu, state);
    whp_xsave_get(cpu, &state->xsave);
    return !whp_take_failure(cpu, error);
}

/* SPEC_CTRL and EFER may hold another host's mitigations, which a guest can do without. */
static void mitigations_set(struct whp_cpu *cpu, uint64_t efer)
{
    struct error ignored;
    uint64_t *ours = &cpu->vcpu.x86.r.efer, without = *ours;
    whp_overwrite(cpu, cpu->whp->optional & WHP_ONE(WHP_SPEC_CTRL));
    whp_flush(cpu);
    whp_take_failure(cpu, &ignored);
    if (efer == without)
        return;
    *ours = efer;
    whp_overwrite(cpu, WHP_ONE(WHP_EFER));
    whp_flush(cpu);
    if (whp_take_failure(cpu, &ignored)) {
        *ours = without;
        whp_overwrite(cpu, WHP_ONE(WHP_EFER));
    }
}

bool whp_set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                 struct error *error)
{
    struct whp *whp = whp_of(engine);
    struct whp_cpu *cpu = &whp->cpus[index];
    cpu->vcpu.x86.r = state->registers;
    cpu->vcpu.x86.r.efer &= ~(uint64_t)X86_EFER_AUTO_IBRS;
    x86_vcpu_set_state(&cpu->vcpu, state);
    cpu->vcpu.x86.interrupt_shadow &= state->activity == X86_RUNNING && !state->event.valid;
    cpu->cr8 = x86_apic_cr8(cpu->vcpu.apic);
    cpu->apic_base = state->apic.base;
    events_clear(cpu);
    cpu->cache.present = 0;
    if (state->event.valid)
        whp_inject(cpu, state->event);
    /* Long mode needs CR4 to be set first, and PCIDs need long mode. */
    cpu->vcpu.x86.r.cr4 &= ~X86_CR4_PCIDE;
    whp_overwrite(cpu, WHP_ALWAYS_SAVED | (whp->optional & ~WHP_ONE(WHP_SPEC_CTRL)));
    whp_flush(cpu);
    cpu->vcpu.x86.r.cr4 = state->registers.cr4;
    whp_flush(cpu);
    whp_xsave_set(cpu, &state->xsave);
    if (whp_take_failure(cpu, error))
        return false;
    mitigations_set(cpu, state->registers.efer);
    return true;
}

bool whp_reset_cpus(struct whp *whp, struct error *error)
{
    for (unsigned index = 0; index < whp->config.cpus; index++) {
        struct x86_cpu_state state;
        x86_cpu_state_reset(&state, whp->config.model, index);
        if (!whp_set_cpu(&whp->engine, index, &state, error))
            return false;
    }
    return true;
}
