/* The APIC's timer. It counts at 1 GHz, as KVM's does; a `deadline` of 0 means that it stands. */
#include "vmm/x86/apic_registers.h"

/* A faster period would leave a vCPU no time for anything else. */
enum { SHORTEST_PERIOD_NS = 100000, NS_PER_MS = 1000000 };

static unsigned divide_shift(const struct x86_apic *apic)
{
    uint32_t divide = apic->registers[APIC_DIVIDE];
    return (((divide & 3) | (divide & 8) >> 1) + 1) & 7;
}

/* 39 bits of nanoseconds by a frequency of at most 24 bits. */
static uint64_t ticks_from_ns(const struct x86_apic *apic, uint64_t ns)
{
    return (ns * apic->bus->tsc_khz + NS_PER_MS - 1) / NS_PER_MS;
}

static uint64_t period_ticks(const struct x86_apic *apic)
{
    uint64_t ns = (uint64_t)apic->registers[APIC_INITIAL_COUNT] << divide_shift(apic);
    return ticks_from_ns(apic, ns < SHORTEST_PERIOD_NS ? SHORTEST_PERIOD_NS : ns);
}

void apic_timer_run(struct x86_apic *apic, uint64_t tsc)
{
    if (!apic->deadline || tsc < apic->deadline)
        return;
    uint32_t entry = apic->registers[APIC_LVT_TIMER];
    if ((entry & (APIC_TIMER_PERIODIC | APIC_TIMER_TSC_DEADLINE)) == APIC_TIMER_PERIODIC) {
        uint64_t period = period_ticks(apic);
        apic->deadline = tsc + period - (tsc - apic->deadline) % period;
    } else {
        apic->deadline = 0;
    }
    apic->counters.timer_interrupts += !(entry & APIC_LVT_MASKED);
    apic_raise_lvt(apic, APIC_LVT_TIMER);
}

void apic_timer_start(struct x86_apic *apic, uint32_t count, uint64_t tsc)
{
    apic->deadline = count ? tsc + ticks_from_ns(apic, (uint64_t)count << divide_shift(apic)) : 0;
}

uint32_t apic_timer_count(struct x86_apic *apic, uint64_t tsc)
{
    if (apic->registers[APIC_LVT_TIMER] & APIC_TIMER_TSC_DEADLINE)
        return 0;
    apic_timer_run(apic, tsc);
    if (!apic->deadline)
        return 0;
    uint32_t initial = apic->registers[APIC_INITIAL_COUNT];
    uint64_t ns = (apic->deadline - tsc) * NS_PER_MS / apic->bus->tsc_khz;
    uint64_t count = ns >> divide_shift(apic);
    if (count >= initial)
        return initial;
    return count ? count : 1; /* only a timer that has fired reads zero */
}

uint64_t x86_apic_deadline(const struct x86_apic *apic)
{
    bool masked = apic->registers[APIC_LVT_TIMER] & APIC_LVT_MASKED;
    return apic->deadline && !masked ? apic->deadline : X86_APIC_NEVER;
}
