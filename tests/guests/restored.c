/* Puts itself in the states that a save on KVM can catch a guest in, waits until it is a restored
 * copy, and checks that it gets out of each. */
#include "tests/guests/runtime/hypercall.h"

enum { PAGE_READY = 0x40, LEVEL_TICK = 0x50, ABSENT_CPU = 99 };
enum { MSR_ASYNC_PF = 0x4b564d02, MSR_STEAL_TIME, MSR_ASYNC_PF_VECTOR = 0x4b564d06, MSR_ACK };
enum { ENABLED = 1, BY_INTERRUPT = 8, TOKEN = 1, PREEMPTED = 16, FLUSH_TLB = 2 };
enum { AUTO_IBRS = 1 << 21 };

#define MSR_EFER 0xc0000080

static _Alignas(64) volatile uint32_t fault_record[16];
static _Alignas(64) volatile uint8_t steal_record[64];
static volatile unsigned all_pages_ready, ticks;

static void on_page_ready(struct frame *frame)
{
    apic_write(APIC_EOI, 0);
    all_pages_ready += fault_record[TOKEN] == UINT32_MAX;
    fault_record[TOKEN] = 0;
    wrmsr(MSR_ACK, 1);
}

static void on_level_tick(struct frame *frame)
{
    ticks++;
    outb(0x3f9, 0);
    apic_write(APIC_EOI, 0);
}

/* An interrupt for a vCPU that does not exist leaves the IOAPIC as a lost EOI does: waiting, with
 * the vector in no APIC. */
static void lose_an_eoi(void)
{
    enum { SERIAL_ENTRY = 0x10 + 2 * 4, LEVEL = 1 << 15, OUT2 = 8, TRANSMITTER_EMPTY = 2 };
    ioapic_write(SERIAL_ENTRY + 1, ABSENT_CPU << 24);
    ioapic_write(SERIAL_ENTRY, LEVEL | LEVEL_TICK);
    outb(0x3fc, OUT2);
    outb(0x3f9, TRANSMITTER_EMPTY);
    ioapic_write(SERIAL_ENTRY + 1, 0);
    take_interrupts();
    check_equal(ticks, 0);
}

void guest_main(void)
{
    guest_on(PAGE_READY, on_page_ready);
    guest_on(LEVEL_TICK, on_level_tick);
    lose_an_eoi();
    wrmsr(MSR_ASYNC_PF_VECTOR, PAGE_READY);
    wrmsr(MSR_ASYNC_PF, (uint64_t)fault_record | ENABLED | BY_INTERRUPT);
    for (unsigned round = 0; round < 3; round++)
        take_interrupts(); /* KVM says at once that all pages are ready */
    all_pages_ready = 0;
    fault_record[TOKEN] = 7;
    apic_send(0, PAGE_READY);
    wrmsr(MSR_STEAL_TIME, (uint64_t)steal_record | ENABLED);
    bool has_unhalt = cpuid(0x40000001, 0).eax & PV_UNHALT;
    if (has_unhalt)
        check_equal(hypercall(HYPERCALL_KICK, 0, 0, 0, 0), 0);
    if (is_amd()) /* a host that lacks it refuses, and must still take the state */
        fault_of("wrmsr", "c"(MSR_EFER), "a"(rdmsr(MSR_EFER) | AUTO_IBRS), "d"(0));
    steal_record[PREEMPTED] = 1 | FLUSH_TLB;

    guest_await_copy("waiting");

    check_equal(steal_record[PREEMPTED], 0);
    check_equal(rdmsr(MSR_STEAL_TIME), (uint64_t)steal_record | ENABLED);
    for (unsigned bank = 0; bank < 32; bank++)
        check_equal(rdmsr(0x401 + 4 * bank), 0);
    if (has_unhalt)
        __asm__ volatile("hlt");
    print("unhalted\n");
    while (!all_pages_ready)
        take_interrupts();
    print("pages ready\n");
    while (!ticks)
        take_interrupts();
}
