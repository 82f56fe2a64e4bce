/* What happens between blocks: requests from other threads, interrupts, and halting. */
#include "vmm/soft/fpu.h"
#include "vmm/soft/soft.h"
#include "vmm/soft/tlb.h"
#include "vmm/soft/watch.h"

/* A halted vCPU spins for a while if that would have saved its last few sleeps. It also wakes
 * early for its timer, by as much as the host tends to oversleep, and spins for the rest. */
enum { FIRST_POLL_US = 10, LONGEST_POLL_US = 200, EARLIEST_WAKE_US = 100 };

void soft_ask(struct soft_cpu *cpu, uint32_t asked)
{
    soft_tell(cpu, asked);
    if (__atomic_load_n(&cpu->sleeping, __ATOMIC_SEQ_CST))
        host_event_signal(cpu->wake);
}

void soft_apic_changed(struct soft_cpu *cpu)
{
    cpu->interrupt_waiting = x86_apic_has_interrupt(cpu->apic);
    soft_clock_set_alarm(cpu, x86_apic_deadline(cpu->apic));
}

static void take_init(struct soft_cpu *cpu)
{
    struct x86_registers *r = &cpu->x86.r;
    struct x86_cpu_state fresh;
    soft_fpu_release(cpu);
    x86_cpu_state_reset(&fresh, cpu->x86.model, cpu->x86.index);
    fresh.registers.msr = r->msr;
    fresh.registers.xcr0 = r->xcr0;
    *r = fresh.registers;
    cpu->x86.activity = fresh.activity;
    cpu->x86.interrupt_shadow = cpu->x86.stack_shadow = cpu->x86.nmi_masked = false;
    cpu->nmi_pending = false;
    soft_tlb_flush(&cpu->x86, true);
}

void soft_take_signals(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    unsigned signals = x86_apic_poll(cpu->apic, soft_tsc(cpu));
    if (signals & X86_APIC_INIT)
        take_init(cpu);
    if (x86->activity != X86_WAITING_FOR_SIPI) {
        cpu->nmi_pending |= signals & X86_APIC_NMI;
    } else if (signals & X86_APIC_SIPI) {
        x86->r.segment[X86_CS].selector = x86_apic_sipi_vector(cpu->apic) << 8;
        x86->r.segment[X86_CS].base = x86->r.segment[X86_CS].selector << 4;
        x86->r.rip = 0;
        x86->activity = X86_RUNNING;
    }
}

static void take_event(struct soft_cpu *cpu)
{
    struct x86_cpu *x86 = &cpu->x86;
    struct x86_pending_event *loaded = &cpu->pending_event;
    struct x86_event event = {.kind = X86_INTERRUPT};
    if (loaded->valid) {
        loaded->valid = false;
        event = (struct x86_event){loaded->vector, loaded->is_exception ? X86_FAULT : X86_INTERRUPT,
                                   loaded->error_code};
    } else if (x86->activity == X86_WAITING_FOR_SIPI || x86->interrupt_shadow) {
        return;
    } else if (cpu->nmi_pending && !x86->nmi_masked) {
        cpu->nmi_pending = false;
        x86->nmi_masked = true;
        event.vector = X86_VECTOR_NMI;
    } else if (x86->r.rflags & X86_IF && x86_apic_has_interrupt(cpu->apic)) {
        soft_fpu_release(cpu);
        int vector = x86_apic_acknowledge(cpu->apic);
        if (vector < 0)
            return;
        event.vector = vector;
    } else {
        return;
    }
    soft_deliver(cpu, event);
}

static uint64_t ticks(const struct soft_cpu *cpu, unsigned microseconds)
{
    return (uint64_t)cpu->soft->clock.anchor.tsc_khz * microseconds / 1000;
}

/* Returns whether the halt is over. */
static bool spin_until(struct soft_cpu *cpu, uint64_t end, uint64_t deadline)
{
    cpu->counters.halt_polls++;
    for (uint64_t now; !soft_is_wanted(cpu) && (now = soft_tsc(cpu)) < deadline;) {
        if (now >= end)
            return false;
        __builtin_ia32_pause();
    }
    cpu->counters.halt_polls_successful++;
    return true;
}

/* Returns false if the time ran out. */
static bool sleep_until(struct soft_cpu *cpu, uint64_t end)
{
    soft_fpu_release(cpu);
    soft_clock_set_alarm(cpu, X86_APIC_NEVER);
    soft_cache_leave(cpu);
    __atomic_store_n(&cpu->sleeping, true, __ATOMIC_SEQ_CST);
    bool woken =
        soft_is_wanted(cpu) ||
        host_event_wait(cpu->wake, soft_clock_host_ns(&cpu->soft->clock, end, soft_tsc(cpu)));
    __atomic_store_n(&cpu->sleeping, false, __ATOMIC_RELAXED);
    return woken;
}

static void adapt_polling(struct soft_cpu *cpu, uint64_t halted_ticks)
{
    uint64_t first = ticks(cpu, FIRST_POLL_US), longest = ticks(cpu, LONGEST_POLL_US);
    uint64_t *poll = &cpu->halt_poll_ticks;
    if (halted_ticks > longest)
        *poll = *poll > first ? *poll / 2 : 0;
    else
        *poll = *poll < first ? first : 2 * *poll < longest ? 2 * *poll : longest;
}

/* Steps towards the upper quartile. */
static void adapt_waking(struct soft_cpu *cpu, bool late)
{
    uint64_t step = ticks(cpu, 1), *margin = &cpu->oversleep_ticks;
    if (late && *margin < ticks(cpu, EARLIEST_WAKE_US))
        *margin += 3 * step;
    else if (!late && *margin >= step)
        *margin -= step;
}

static void halt(struct soft_cpu *cpu)
{
    uint64_t start = soft_tsc(cpu), deadline = x86_apic_deadline(cpu->apic);
    cpu->counters.halts++;
    if (!x86_model_has(cpu->x86.model, X86_FEATURE_HALT_POLLING)) {
        sleep_until(cpu, deadline);
        return;
    }
    bool timer_is_near = deadline <= start + cpu->oversleep_ticks + cpu->halt_poll_ticks;
    if ((timer_is_near || cpu->halt_poll_ticks) &&
        spin_until(cpu, timer_is_near ? deadline : start + cpu->halt_poll_ticks, deadline))
        return;
    bool woken =
        sleep_until(cpu, deadline == X86_APIC_NEVER ? deadline : deadline - cpu->oversleep_ticks);
    uint64_t now = soft_tsc(cpu);
    adapt_polling(cpu, now - start);
    if (!woken)
        adapt_waking(cpu, now > deadline);
}

bool soft_attend(struct soft_cpu *cpu)
{
    for (;;) {
        __atomic_store_n(&cpu->return_limit, (uintptr_t)(cpu->returns_top - SOFT_RETURNS),
                         __ATOMIC_SEQ_CST);
        soft_cache_enter(cpu);
        uint32_t asked = __atomic_exchange_n(&cpu->asked, 0, __ATOMIC_SEQ_CST);
        if (asked & SOFT_ASK_FLUSH)
            soft_tlb_flush(&cpu->x86, true);
        if (asked & SOFT_ASK_RECHECK) {
            soft_fpu_release(cpu);
            soft_recheck_pages(cpu);
        }
        if (asked & SOFT_ASK_FORGET_CODE)
            soft_code_tlb_forget_retired(cpu);
        if (asked & SOFT_ASK_STOP)
            return false;
        soft_take_signals(cpu);
        take_event(cpu);
        if (cpu->triple_faulted)
            continue;
        if (cpu->x86.activity == X86_RUNNING) {
            soft_apic_changed(cpu);
            return true;
        }
        halt(cpu);
    }
}
