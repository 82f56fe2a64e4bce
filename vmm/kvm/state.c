/* Between KVM's structures and the engine-neutral form of a vCPU. */
#include <string.h>

#include "vmm/kvm/kvm.h"
#include "vmm/x86/apic_registers.h"

struct kernel_state {
    struct kvm_mp_state activity;
    struct kvm_sregs system;
    struct kvm_regs general;
    struct kvm_xcrs xcrs;
    struct kvm_lapic_state apic;
    struct kvm_vcpu_events events;
    struct kvm_debugregs debug;
    struct kvm_xsave xsave;
};

/* Getting the activity lets a pending INIT or SIPI change the rest, so it is first. */
static const struct {
    unsigned long get, set;
    size_t offset;
    const char *what;
} parts[] = {
#define PART(name, field, what)                                                                    \
    {                                                                                              \
        KVM_GET_##name, KVM_SET_##name, offsetof(struct kernel_state, field), "transfer " what     \
    }
    PART(MP_STATE, activity, "a vCPU's activity"), PART(SREGS, system, "system registers"),
    PART(REGS, general, "general registers"),      PART(XCRS, xcrs, "XCR0"),
    PART(XSAVE, xsave, "vector registers"),        PART(LAPIC, apic, "a local APIC"),
    PART(VCPU_EVENTS, events, "pending events"),   PART(DEBUGREGS, debug, "debug registers"),
#undef PART
};

static bool parts_transfer(const struct kvm *kvm, int file, struct kernel_state *kernel, bool set,
                           struct error *error)
{
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        /* A host whose kernel runs without XSAVE has no XCR0, and refuses to set one. */
        if (parts[i].get == KVM_GET_XCRS && !kvm->has_xcr0) {
            kernel->xcrs.xcrs[0].value = X86_XCR0_X87;
            continue;
        }
        int result = host_kvm_call(file, set ? parts[i].set : parts[i].get,
                                   (char *)kernel + parts[i].offset);
        if (!kvm_check(result, parts[i].what, error))
            return false;
    }
    return true;
}

/* The *_convert functions copy towards the kernel if `set`, and else from it. */
#define CONVERT(theirs, ours) (set ? (void)((theirs) = (ours)) : (void)((ours) = (theirs)))

static void segment_convert(struct kvm_segment *kernel, struct x86_segment *segment, bool set)
{
    unsigned bits = segment->attributes;
    CONVERT(kernel->base, segment->base);
    CONVERT(kernel->limit, segment->limit);
    CONVERT(kernel->selector, segment->selector);
    if (!set) {
        segment->attributes = kernel->type | kernel->s << 4 | kernel->dpl << 5 |
                              (kernel->present && !kernel->unusable) << 7 | kernel->avl << 12 |
                              kernel->l << 13 | kernel->db << 14 | kernel->g << 15;
        return;
    }
    kernel->type = bits & X86_SEGMENT_TYPE;
    kernel->s = !!(bits & X86_SEGMENT_CODE_OR_DATA);
    kernel->dpl = bits >> X86_SEGMENT_DPL_SHIFT & 3;
    kernel->present = !!(bits & X86_SEGMENT_PRESENT);
    kernel->unusable = !kernel->present;
    kernel->avl = !!(bits & X86_SEGMENT_AVAILABLE);
    kernel->l = !!(bits & X86_SEGMENT_LONG);
    kernel->db = !!(bits & X86_SEGMENT_BIG);
    kernel->g = !!(bits & X86_SEGMENT_GRANULAR);
}

static void registers_convert(struct kernel_state *kernel, struct x86_registers *ours, bool set)
{
    struct kvm_regs *general = &kernel->general;
    struct kvm_sregs *system = &kernel->system;
    __u64 *gprs[] = {&general->rax, &general->rcx, &general->rdx, &general->rbx,
                     &general->rsp, &general->rbp, &general->rsi, &general->rdi,
                     &general->r8,  &general->r9,  &general->r10, &general->r11,
                     &general->r12, &general->r13, &general->r14, &general->r15};
    struct kvm_segment *segments[] = {&system->es, &system->cs, &system->ss,
                                      &system->ds, &system->fs, &system->gs};
    for (unsigned i = 0; i < 16; i++)
        CONVERT(*gprs[i], ours->gpr[i]);
    CONVERT(general->rip, ours->rip);
    CONVERT(general->rflags, ours->rflags);
    for (unsigned name = 0; name < X86_SEGMENTS; name++)
        segment_convert(segments[name], &ours->segment[name], set);
    segment_convert(&system->ldt, &ours->ldt, set);
    segment_convert(&system->tr, &ours->task, set);
    CONVERT(system->gdt.base, ours->gdt.base);
    CONVERT(system->gdt.limit, ours->gdt.limit);
    CONVERT(system->idt.base, ours->idt.base);
    CONVERT(system->idt.limit, ours->idt.limit);
    CONVERT(system->cr0, ours->cr0);
    CONVERT(system->cr2, ours->cr2);
    CONVERT(system->cr3, ours->cr3);
    CONVERT(system->cr4, ours->cr4);
    CONVERT(system->efer, ours->efer);
    CONVERT(kernel->xcrs.xcrs[0].value, ours->xcr0);
    for (unsigned i = 0; i < 4; i++)
        CONVERT(kernel->debug.db[i], ours->dr[i]);
    CONVERT(kernel->debug.dr6, ours->dr6);
    CONVERT(kernel->debug.dr7, ours->dr7);
}

static void bytes_convert(void *theirs, void *ours, size_t size, bool set)
{
    memcpy(set ? theirs : ours, set ? ours : theirs, size);
}

static void xsave_convert(const struct kvm *kvm, struct kvm_xsave *kernel, struct x86_xsave *ours,
                          bool set)
{
    enum { XMM_OFFSET = 160, XMM_SIZE = 256, REGISTERS_END = XMM_OFFSET + XMM_SIZE };
    uint8_t *theirs = (uint8_t *)kernel->region;
    uint64_t offered = x86_model_xcr0(kvm->config.model);
    if (set && !(ours->in_use & X86_XCR0_SSE)) {
        /* The kernel would not load MXCSR otherwise. */
        memset(ours->legacy + XMM_OFFSET, 0, XMM_SIZE);
        ours->in_use |= X86_XCR0_SSE;
    }
    bytes_convert(theirs, ours->legacy, REGISTERS_END, set);
    bytes_convert(theirs + sizeof ours->legacy, &ours->in_use, sizeof ours->in_use, set);
    ours->in_use &= offered;
    for (unsigned number = 2; number < 8; number++) {
        struct x86_xsave_component component = x86_xsave_component_at(number);
        if (ours->in_use >> number & 1)
            bytes_convert(theirs + kvm_xsave_component(kvm, number).offset,
                          (uint8_t *)ours + component.offset, component.size, set);
    }
}

static void state_convert(const struct kvm *kvm, struct kernel_state *kernel,
                          struct x86_cpu_state *state, bool set)
{
    registers_convert(kernel, &state->registers, set);
    xsave_convert(kvm, &kernel->xsave, &state->xsave, set);
    CONVERT(kernel->system.apic_base, state->apic.base);
    for (size_t index = 0; index < APIC_REGISTERS; index++)
        bytes_convert(kernel->apic.regs + 16 * index, &state->apic.registers[index], 4, set);
    CONVERT(kernel->events.nmi.pending, state->nmi_pending);
    CONVERT(kernel->events.nmi.masked, state->nmi_masked);
    CONVERT(kernel->events.interrupt.shadow, state->interrupt_shadow);
}

static void events_get(const struct kvm_vcpu_events *events, struct x86_cpu_state *state)
{
    if (events->exception.injected) {
        state->event = (struct x86_pending_event){
            .valid = true,
            .is_exception = true,
            .has_error_code = events->exception.has_error_code,
            .vector = events->exception.nr,
            .error_code = events->exception.error_code,
        };
    } else if (events->interrupt.injected) {
        state->event = (struct x86_pending_event){.valid = true, .vector = events->interrupt.nr};
    }
    if (events->nmi.injected) {
        state->nmi_pending = true;
        state->nmi_masked = false;
    }
}

static void events_set(struct kvm_vcpu_events *events, const struct x86_pending_event *event)
{
    events->flags = KVM_VCPUEVENT_VALID_NMI_PENDING | KVM_VCPUEVENT_VALID_SHADOW;
    events->exception.injected = event->valid && event->is_exception;
    events->exception.nr = events->interrupt.nr = event->vector;
    events->exception.has_error_code = event->has_error_code;
    events->exception.error_code = event->error_code;
    events->interrupt.injected = event->valid && !event->is_exception;
}

bool kvm_get_cpu(struct engine *engine, unsigned index, struct x86_cpu_state *state,
                 struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    struct kvm_cpu *cpu = &kvm->cpus[index];
    struct kernel_state kernel = {0};
    if (!parts_transfer(kvm, cpu->file, &kernel, false, error))
        return false;
    memset(state, 0, sizeof *state);
    state_convert(kvm, &kernel, state, false);
    events_get(&kernel.events, state);
    kvm_msrs_get(cpu->file, &state->registers.msr);
    state->registers.msr.tsc_adjust = cpu->tsc_adjust;
    state->apic.tsc_deadline = cpu->tsc_deadline;
    state->activity = kernel.activity.mp_state == KVM_MP_STATE_RUNNABLE ? X86_RUNNING
                      : kernel.activity.mp_state == KVM_MP_STATE_HALTED ? X86_HALTED
                                                                        : X86_WAITING_FOR_SIPI;
    /* KVM does not report a pending PV unhalt for a running vCPU, so assume one if interrupts are
     * off. A vCPU that is about to wait for a lock has them off, and a needless wake-up is
     * harmless. */
    state->unhalted = x86_model_has(kvm->config.model, X86_FEATURE_PV_UNHALT) &&
                      state->activity == X86_RUNNING &&
                      (!(state->registers.rflags & X86_IF) || state->interrupt_shadow);
    /* A count that ended while the vCPU was stopped is not in the IRR yet: let it end again. */
    uint32_t *apic = state->apic.registers;
    if (apic[APIC_INITIAL_COUNT] && !apic[APIC_CURRENT_COUNT])
        apic[APIC_CURRENT_COUNT] = 1;
    return true;
}

/* KVM delivers a PV unhalt as an interrupt in the APIC's obsolete "remote read" mode. */
static void unhalt(struct kvm *kvm, unsigned index)
{
    enum { REMOTE_READ = 3 << 8 };
    kvm->engine.ops->send_msi(&kvm->engine,
                              (struct engine_msi){0xfee00000 | index << 12, REMOTE_READ});
}

bool kvm_set_cpu(struct engine *engine, unsigned index, const struct x86_cpu_state *state,
                 struct error *error)
{
    static const uint32_t activities[] = {
        [X86_RUNNING] = KVM_MP_STATE_RUNNABLE,
        [X86_HALTED] = KVM_MP_STATE_HALTED,
        [X86_WAITING_FOR_SIPI] = KVM_MP_STATE_INIT_RECEIVED,
    };
    struct kvm *kvm = kvm_of(engine);
    struct kvm_cpu *cpu = &kvm->cpus[index];
    struct x86_cpu_state copy = *state;
    struct kernel_state kernel = {
        .activity.mp_state = activities[state->activity],
        .system.cr8 = state->apic.registers[APIC_TPR] >> 4 & 0xf,
        .xcrs.nr_xcrs = 1,
    };
    if (!kvm_has_auto_ibrs(kvm))
        copy.registers.efer &= ~(uint64_t)X86_EFER_AUTO_IBRS;
    state_convert(kvm, &kernel, &copy, true);
    events_set(&kernel.events, &state->event);
    cpu->tsc_adjust = state->registers.msr.tsc_adjust;
    cpu->tsc_deadline = state->apic.tsc_deadline;
    cpu->run->ready_for_interrupt_injection = 0;
    if (!parts_transfer(kvm, cpu->file, &kernel, true, error))
        return false;
    if (state->unhalted)
        unhalt(kvm, index);
    return kvm_msrs_set(cpu->file, &state->registers.msr, error);
}

bool kvm_get_registers(struct kvm *kvm, struct kvm_cpu *cpu, struct x86_cpu_state *state)
{
    struct kernel_state kernel = {0};
    bool got = host_kvm_call(cpu->file, KVM_GET_SREGS, &kernel.system) >= 0 &&
               host_kvm_call(cpu->file, KVM_GET_REGS, &kernel.general) >= 0 &&
               host_kvm_call(cpu->file, KVM_GET_XSAVE, &kernel.xsave) >= 0 &&
               host_kvm_call(cpu->file, KVM_GET_DEBUGREGS, &kernel.debug) >= 0;
    registers_convert(&kernel, &state->registers, false);
    xsave_convert(kvm, &kernel.xsave, &state->xsave, false);
    return got;
}

bool kvm_set_registers(struct kvm *kvm, struct kvm_cpu *cpu, struct x86_cpu_state *state)
{
    struct kernel_state kernel = {0};
    if (host_kvm_call(cpu->file, KVM_GET_SREGS, &kernel.system) < 0 ||
        host_kvm_call(cpu->file, KVM_GET_VCPU_EVENTS, &kernel.events) < 0)
        return false;
    registers_convert(&kernel, &state->registers, true);
    xsave_convert(kvm, &kernel.xsave, &state->xsave, true);
    events_set(&kernel.events, &state->event);
    kernel.events.flags = KVM_VCPUEVENT_VALID_SHADOW; /* an NMI may come at any time */
    kernel.events.interrupt.shadow = state->interrupt_shadow;
    if (host_kvm_call(cpu->file, KVM_SET_REGS, &kernel.general) < 0)
        return false;
    if (host_kvm_call(cpu->file, KVM_SET_XSAVE, &kernel.xsave) < 0)
        return false;
    /* Only a fault changes CR2, and only a trap DR6. */
    if (state->event.valid) {
        if (host_kvm_call(cpu->file, KVM_SET_SREGS, &kernel.system) < 0)
            return false;
        if (host_kvm_call(cpu->file, KVM_SET_DEBUGREGS, &kernel.debug) < 0)
            return false;
    }
    return host_kvm_call(cpu->file, KVM_SET_VCPU_EVENTS, &kernel.events) >= 0;
}
