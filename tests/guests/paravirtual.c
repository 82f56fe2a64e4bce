/* KVM's hypercalls for spinlocks and IPIs, and the MSRs that must read the same on every engine. */
#include "tests/guests/runtime/hypercall.h"

enum { VECTOR = 0x40, ROUNDS = 50 };
enum { MSR_ASYNC_PF = 0x4b564d02, MSR_STEAL_TIME = 0x4b564d03, MSR_MCG_CAP = 0x179 };

static volatile unsigned asked, woken, interrupts[MAX_CPUS];
static uint32_t features;

static void on_interrupt(struct frame *frame)
{
    interrupts[guest_cpu()]++;
    apic_write(APIC_EOI, 0);
}

/* As a waiter for a lock does: the kick may come before the halt or during it. */
static void second_main(void)
{
    if (guest_cpu() != 1)
        return;
    while (features & PV_UNHALT && woken < ROUNDS) {
        while (asked == woken)
            __asm__ volatile("hlt" : : : "memory");
        woken++;
    }
    apic_write(APIC_SVR, 0x1ff);
    woken = ROUNDS + 1;
    while (!interrupts[1])
        halt();
}

static void check_unhalt(void)
{
    check_equal(hypercall(HYPERCALL_KICK, 0, 0, 0, 0), 0);
    __asm__ volatile("hlt");
    while (asked < ROUNDS) {
        asked++;
        check_equal(hypercall(HYPERCALL_KICK, 0, 1, 0, 0), 0);
        while (woken < asked)
            relax();
    }
    print("unhalt\n");
}

static void check_ipis(void)
{
    enum { LOGICAL = 1 << 11, KVM_EINVAL = 22 };
    while (woken <= ROUNDS)
        relax();
    check_equal(hypercall(HYPERCALL_SEND_IPI, 1, 0, 0, LOGICAL | VECTOR), -KVM_EINVAL);
    check_equal(hypercall(HYPERCALL_SEND_IPI, 1, 1, 1000, VECTOR), 0);
    check_equal(hypercall(HYPERCALL_SEND_IPI, 1, 1, 1, VECTOR), 1);
    while (!interrupts[1])
        relax();
    take_interrupts();
    check_equal(interrupts[0], 0);
    check_equal(hypercall(HYPERCALL_SEND_IPI, 3, 0, 0, VECTOR), 2);
    while (!interrupts[0])
        take_interrupts();
    print("IPIs\n");
}

static void check_msrs(void)
{
    enum { TSC_AT_P0 = 1 << 24 };
    check_equal(fault_of("wrmsr", "c"(MSR_STEAL_TIME), "a"(2), "d"(0)), FAULT(GP, 0));
    check_equal(fault_of("wrmsr", "c"(MSR_ASYNC_PF), "a"(0x10), "d"(0)), FAULT(GP, 0));
    check_equal(rdmsr(MSR_MCG_CAP), 0);
    if (is_amd())
        check(rdmsr(0xc0010015) & TSC_AT_P0);
    else
        check_equal(rdmsr(0xce), 0);
}

void guest_main(void)
{
    features = cpuid(0x40000001, 0).eax;
    guest_on(VECTOR, on_interrupt);
    check_msrs();
    guest_start_cpus(second_main);
    if (features & PV_UNHALT)
        check_unhalt();
    if (features & PV_IPI)
        check_ipis();
}
