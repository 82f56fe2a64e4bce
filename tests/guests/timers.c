/* Every timer fires, and none early by kvmclock; how late depends on the host and is not checked.
 */
#include "tests/guests/runtime/guest.h"

enum { TICK = 0x40, PIC_TICK = 0x20, LEVEL_TICK = 0x50 };
enum { PERIODIC = 1 << 17, TSC_DEADLINE = 1 << 18, MASKED = 1 << 16, BY_16 = 3 };
enum { MSR_TSC_DEADLINE = 0x6e0, MSR_PV_EOI = 0x4b564d04 };
enum { MS = 1000000, CLOCK_SLACK_NS = 20000 };

static struct kvmclock clock;
static volatile unsigned ticks, skipped_eois;
static volatile uint32_t pv_eoi;

static void on_tick(struct frame *frame)
{
    bool skip;
    __asm__ volatile("btrl $0, %1" : "=@ccc"(skip), "+m"(pv_eoi));
    if (!skip)
        apic_write(APIC_EOI, 0);
    skipped_eois += skip;
    ticks++;
}

static void await_ticks(unsigned count, uint64_t not_before_ns)
{
    for (ticks = 0; ticks < count;)
        halt();
    check(kvmclock_ns(&clock) + CLOCK_SLACK_NS >= not_before_ns);
}

/* A last tick may be waiting, and would pass for the next timer's. A KVM that emulates ring 0 does
 * not always deliver it at the first chance. */
static void stop_timer(void)
{
    apic_write(APIC_TIMER, MASKED | TICK);
    apic_write(APIC_INITIAL_COUNT, 0);
    while (apic_read(APIC_IRR + TICK / 32 * 16))
        take_interrupts();
}

static void check_counting(void)
{
    apic_write(APIC_DIVIDE, BY_16);
    apic_write(APIC_TIMER, TICK);
    apic_write(APIC_INITIAL_COUNT, UINT32_MAX);
    uint32_t first = apic_read(APIC_CURRENT_COUNT);
    for (uint64_t until = kvmclock_ns(&clock) + MS; kvmclock_ns(&clock) < until;)
        relax();
    check(first - apic_read(APIC_CURRENT_COUNT) >= (MS - CLOCK_SLACK_NS) / 16);

    uint64_t start = kvmclock_ns(&clock);
    apic_write(APIC_INITIAL_COUNT, 2 * MS / 16);
    await_ticks(1, start + 2 * MS);
    check_equal(apic_read(APIC_CURRENT_COUNT), 0);

    start = kvmclock_ns(&clock);
    apic_write(APIC_TIMER, PERIODIC | TICK);
    apic_write(APIC_INITIAL_COUNT, 2 * MS / 16);
    await_ticks(10, start + 20 * MS);
    stop_timer();
}

static void spin_for_tick(void)
{
    while (!ticks)
        continue;
}

static void check_deadline(void)
{
    apic_write(APIC_TIMER, TSC_DEADLINE | TICK);
    for (unsigned round = 0; round < 10; round++) {
        uint64_t deadline = rdtsc() + 2000000;
        wrmsr(MSR_TSC_DEADLINE, deadline);
        await_ticks(1, 0);
        check(rdtsc() >= deadline);
        check_equal(rdmsr(MSR_TSC_DEADLINE), 0);
    }
    /* A vCPU that never halts is interrupted too. */
    ticks = 0;
    wrmsr(MSR_TSC_DEADLINE, rdtsc() + 2000000);
    __asm__ volatile("sti");
    guest_call_user(spin_for_tick);
    __asm__ volatile("cli");
    stop_timer();
    print("TSC deadline\n");
}

static void on_pic_tick(struct frame *frame)
{
    ticks++;
    outb(0x20, 0x20);
}

static void check_pit_through_pic(void)
{
    enum { EXTINT = 0x700, PIT_HZ = 1193182, DIVISOR = PIT_HZ / 500 };
    guest_on(PIC_TICK, on_pic_tick);
    outb(0x43, 0x34);
    uint64_t start = kvmclock_ns(&clock);
    outb(0x40, DIVISOR & 0xff);
    outb(0x40, DIVISOR >> 8);
    outb(0x20, 0x11);
    outb(0x21, PIC_TICK);
    outb(0x21, 4);
    outb(0x21, 1);
    outb(0x21, 0xfe);
    apic_write(APIC_LINT0, EXTINT);
    await_ticks(10, start + 16 * MS);
    outb(0x21, 0xff);
    take_interrupts();
    apic_write(APIC_LINT0, MASKED);
}

/* The serial port holds its line up until it is served, so each EOI must bring it back. */
static void on_level_tick(struct frame *frame)
{
    if (++ticks == 5)
        outb(0x3f9, 0);
    apic_write(APIC_EOI, 0);
}

static void check_level_eoi(void)
{
    enum { SERIAL_ENTRY = 0x10 + 2 * 4, LEVEL = 1 << 15, OUT2 = 8, TRANSMITTER_EMPTY = 2 };
    guest_on(LEVEL_TICK, on_level_tick);
    ioapic_write(SERIAL_ENTRY + 1, 0);
    ioapic_write(SERIAL_ENTRY, LEVEL | LEVEL_TICK);
    outb(0x3fc, OUT2);
    outb(0x3f9, TRANSMITTER_EMPTY);
    for (ticks = 0; ticks < 5;)
        take_interrupts();
    ioapic_write(SERIAL_ENTRY, MASKED);
}

void guest_main(void)
{
    kvmclock_start(&clock);
    guest_on(TICK, on_tick);
    check_counting();
    check_equal(skipped_eois, 0);
    if (cpuid(0x40000001, 0).eax >> 6 & 1)
        wrmsr(MSR_PV_EOI, (uint64_t)&pv_eoi | 1);
    apic_try_x2apic();
    check_counting();
    if (cpuid(1, 0).ecx >> 24 & 1)
        check_deadline();
    check_equal(apic_read(APIC_ISR + TICK / 32 * 16), 0);
    check_pit_through_pic();
    check_level_eoi();
    print("skipped EOIs: %u\n", skipped_eois);
}
