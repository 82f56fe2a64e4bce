/* Drivers for the local APIC and kvmclock. */
#include "tests/guests/runtime/guest.h"

enum { MSR_APIC_BASE = 0x1b, MSR_X2APIC = 0x800, X2APIC_MODE = 1 << 10, ICR_HIGH = 0x310 };

static bool in_x2apic_mode(void)
{
    return rdmsr(MSR_APIC_BASE) & X2APIC_MODE;
}

static volatile uint32_t *xapic_register(unsigned offset)
{
    return (volatile uint32_t *)(0xfee00000ul + offset);
}

uint32_t apic_read(unsigned offset)
{
    return in_x2apic_mode() ? rdmsr(MSR_X2APIC + offset / 16) : *xapic_register(offset);
}

void apic_write(unsigned offset, uint32_t value)
{
    if (in_x2apic_mode())
        wrmsr(MSR_X2APIC + offset / 16, value);
    else
        *xapic_register(offset) = value;
}

void apic_send(uint32_t destination, uint32_t command)
{
    if (in_x2apic_mode()) {
        wrmsr(MSR_X2APIC + APIC_ICR / 16, (uint64_t)destination << 32 | command);
    } else {
        *xapic_register(ICR_HIGH) = destination << 24;
        *xapic_register(APIC_ICR) = command;
    }
}

bool apic_try_x2apic(void)
{
    bool offered = cpuid(1, 0).ecx >> 21 & 1;
    uint32_t base = rdmsr(MSR_APIC_BASE) | X2APIC_MODE;
    check_equal(fault_of("wrmsr", "c"(MSR_APIC_BASE), "a"(base), "d"(0)),
                offered ? NO_FAULT : FAULT(GP, 0));
    return offered;
}

void kvmclock_start(struct kvmclock *clock)
{
    wrmsr(0x4b564d01, (uint64_t)clock | 1);
}

uint64_t kvmclock_ns(const struct kvmclock *clock)
{
    for (;;) {
        uint32_t version = clock->version;
        uint64_t ticks = rdtsc() - clock->tsc;
        ticks = clock->shift < 0 ? ticks >> -clock->shift : ticks << clock->shift;
        uint64_t ns = clock->ns + (uint64_t)((unsigned __int128)ticks * clock->multiplier >> 32);
        if (!(version & 1) && version == clock->version)
            return ns;
    }
}
