/* Halting, with adaptive polling. */
#include "vmm/x86/platform.h"

/* A halted vCPU spins for a while if that would have saved its last few sleeps. It also wakes
 * early for its timer, by as much as the host tends to oversleep, and spins for the rest. */
enum { FIRST_POLL_US = 10, LONGEST_POLL_US = 200 };

/* The first two values suit a host with fine timers, and grow with the measured oversleep. That is
 * capped at the third, as coarser timers are not worth the spinning. */
enum { EARLIEST_WAKE_US = 100, CROWDED_US = 500, WORST_OVERSLEEP_US = 1000 };

/* Takes the least oversleep of several sleeps, as load on the host only adds to it. The first sleep
 * does not count: it may begin just before the tick of a coarse timer, whereas the others begin
 * just after one. */
void x86_platform_measure_oversleep(struct x86_platform *platform)
{
    enum { SLEEPS = 5, SLEEP_NS = 20000 };
    uint64_t least = WORST_OVERSLEEP_US;
    for (unsigned i = 0; i < SLEEPS; i++) {
        uint64_t end = uv_hrtime() + SLEEP_NS;
        if (host_event_wait(platform->alarms_changed, end))
            return; /* the platform is being destroyed */
        uint64_t late = (uv_hrtime() - end) / 1000;
        least = i > 0 && late < least ? late : least;
    }
    __atomic_store_n(&platform->oversleep_us, least, __ATOMIC_RELAXED);
}

static uint64_t ticks(const struct x86_vcpu *vcpu, unsigned microseconds)
{
    return (uint64_t)vcpu->platform->anchor.tsc_khz * microseconds / 1000;
}

/* Returns whether the halt is over. Here and below, a TSC below `start` means that it was reset
 * while the host slept. The wait then ends, so that the engine can correct its clock. */
static bool spin_until(struct x86_vcpu *vcpu, uint64_t start, uint64_t end, uint64_t deadline)
{
    vcpu->counters.halt_polls++;
    for (uint64_t now;
         !vcpu->platform->ops->is_alerted(vcpu) && (now = x86_vcpu_tsc(vcpu)) < deadline;) {
        if (now >= end || now < start)
            return false;
        __builtin_ia32_pause();
    }
    vcpu->counters.halt_polls_successful++;
    return true;
}

/* Returns false if the time ran out. */
static bool sleep_until(struct x86_vcpu *vcpu, uint64_t start, uint64_t end)
{
    vcpu->platform->ops->before_sleep(vcpu);
    x86_vcpu_set_alarm(vcpu, X86_APIC_NEVER);
    __atomic_store_n(&vcpu->sleeping, true, __ATOMIC_SEQ_CST);
    uint64_t now = x86_vcpu_tsc(vcpu);
    bool woken = vcpu->platform->ops->is_alerted(vcpu) || now < start ||
                 host_event_wait(vcpu->wake, x86_platform_host_ns(vcpu->platform, end, now));
    __atomic_store_n(&vcpu->sleeping, false, __ATOMIC_RELAXED);
    return woken;
}

static void adapt_polling(struct x86_vcpu *vcpu, uint64_t halted_ticks)
{
    uint64_t first = ticks(vcpu, FIRST_POLL_US), longest = ticks(vcpu, LONGEST_POLL_US);
    uint64_t *poll = &vcpu->halt_poll_ticks;
    if (halted_ticks > longest)
        *poll = *poll > first ? *poll / 2 : 0;
    else
        *poll = *poll < first ? first : 2 * *poll < longest ? 2 * *poll : longest;
}

/* Steps towards the upper quartile. A vCPU that is far too late has waited for a core, which
 * spinning only makes scarcer. */
static void adapt_waking(struct x86_vcpu *vcpu, uint64_t now, uint64_t deadline)
{
    unsigned usual = __atomic_load_n(&vcpu->platform->oversleep_us, __ATOMIC_RELAXED);
    unsigned earliest = usual > EARLIEST_WAKE_US ? usual : EARLIEST_WAKE_US;
    unsigned crowded = 3 * usual > CROWDED_US ? 3 * usual : CROWDED_US;
    uint64_t step = ticks(vcpu, earliest / EARLIEST_WAKE_US), *margin = &vcpu->oversleep_ticks;
    bool late = now > deadline;
    if (late && now - deadline > ticks(vcpu, crowded))
        *margin /= 2;
    else if (late && *margin < ticks(vcpu, earliest))
        *margin += 3 * step;
    else if (!late && *margin >= step)
        *margin -= step;
}

void x86_vcpu_halt(struct x86_vcpu *vcpu)
{
    uint64_t start = x86_vcpu_tsc(vcpu), deadline = x86_apic_deadline(vcpu->apic);
    vcpu->counters.halts++;
    if (!x86_model_has(vcpu->x86.model, X86_FEATURE_HALT_POLLING)) {
        sleep_until(vcpu, start, deadline);
        return;
    }
    bool timer_is_near = deadline <= start + vcpu->oversleep_ticks + vcpu->halt_poll_ticks;
    if ((timer_is_near || vcpu->halt_poll_ticks) &&
        spin_until(vcpu, start, timer_is_near ? deadline : start + vcpu->halt_poll_ticks, deadline))
        return;
    bool woken = sleep_until(
        vcpu, start, deadline == X86_APIC_NEVER ? deadline : deadline - vcpu->oversleep_ticks);
    uint64_t now = x86_vcpu_tsc(vcpu);
    adapt_polling(vcpu, now - start);
    if (!woken)
        adapt_waking(vcpu, now, deadline);
}

void x86_vcpu_wake(struct x86_vcpu *vcpu)
{
    vcpu->platform->ops->alert(vcpu);
    if (__atomic_load_n(&vcpu->sleeping, __ATOMIC_SEQ_CST))
        host_event_signal(vcpu->wake);
}
