/* Starts every vCPU, and sends each kind of IPI in both APIC modes. */
#include "tests/guests/runtime/guest.h"

enum { PING = 0x40, PONG = 0x41, COUNT = 0x42, GO_X2APIC = 0x43, HIGH = 0x62 };
enum { DELIVER_NMI = 4 << 8, LOGICAL = 1 << 11, SELF = 1 << 18, OTHERS = 3 << 18 };
enum { ROUNDS = 100, ADDITIONS = 200000, HLT = 0xf4, SPLIT_START = 0xffff };

static volatile unsigned received[MAX_CPUS], pongs, order;
static unsigned sum, finished;

static void on_ping(struct frame *frame)
{
    apic_write(APIC_EOI, 0);
    apic_send(0, PONG);
}

static void on_pong(struct frame *frame)
{
    /* The QEMU under the nested rig can deliver between STI and HLT, which would sleep for ever. */
    if (*(const uint8_t *)frame->rip == HLT)
        frame->rip++;
    pongs++;
    apic_write(APIC_EOI, 0);
}

static void on_count(struct frame *frame)
{
    if (frame->vector != NMI)
        apic_write(APIC_EOI, 0);
    order = order << 8 | frame->vector;
    received[guest_cpu()]++;
}

static void on_go_x2apic(struct frame *frame)
{
    apic_try_x2apic();
    check_equal(apic_read(APIC_ID), guest_cpu());
    on_count(frame);
}

static void add_up(void)
{
    for (unsigned i = 0; i < ADDITIONS; i++)
        __atomic_fetch_add(&sum, 1, __ATOMIC_RELAXED);
}

/* A counter that lies across two cache lines, as one of OVMF's does. */
static struct {
    uint8_t before[62];
    uint32_t sum;
} __attribute__((packed, aligned(64))) split = {.sum = SPLIT_START};

static void each_cpu(void)
{
    check_equal(apic_read(APIC_ID) >> 24, guest_cpu());
    check_equal(cpuid(0xb, 0).edx, guest_cpu());
    if (guest_cpu() < 8)
        apic_write(APIC_LDR, 1u << 24 << guest_cpu());
    for (unsigned i = 0; i < ROUNDS; i++)
        __asm__ volatile("lock incl %0" : "+m"(split.sum));
    guest_call_user(add_up);
    __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
}

/* Sends one IPI, which must reach the vCPUs in the mask once and no other. */
static void expect(uint32_t destination, uint32_t command, unsigned mask)
{
    apic_send(destination, command);
    for (unsigned cpu = 0; cpu < MAX_CPUS; cpu++)
        while (mask >> cpu & 1 && !received[cpu])
            take_interrupts();
    take_interrupts();
    for (unsigned cpu = 0; cpu < MAX_CPUS; cpu++) {
        check_equal(received[cpu], mask >> cpu & 1);
        received[cpu] = 0;
    }
}

static void check_ipis(unsigned cpus)
{
    unsigned all = (1u << cpus) - 1;
    for (unsigned round = 0; round < ROUNDS; round++) {
        pongs = 0;
        apic_send(1 + round % (cpus - 1), PING);
        while (!pongs)
            halt();
    }
    expect(cpus - 1, COUNT, 1u << (cpus - 1));
    expect(0, SELF | COUNT, 1);
    expect(0, OTHERS | COUNT, all & ~1u);
    expect(3, LOGICAL | COUNT, 3);
    expect(1, DELIVER_NMI, 2);
}

static void check_priorities(void)
{
    order = 0;
    apic_write(APIC_TPR, 0x60);
    check_equal(read_register(cr8), 6);
    apic_send(0, SELF | COUNT);
    apic_send(0, SELF | HIGH);
    take_interrupts();
    check_equal(order, 0);
    write_register(cr8, 0);
    while (received[0] < 2)
        take_interrupts();
    check_equal(order, HIGH << 8 | COUNT);
    received[0] = 0;
}

void guest_main(void)
{
    unsigned cpus = guest_cpu_count();
    check(cpus >= 2);
    guest_on(PING, on_ping);
    guest_on(PONG, on_pong);
    guest_on(COUNT, on_count);
    guest_on(HIGH, on_count);
    guest_on(NMI, on_count);
    guest_on(GO_X2APIC, on_go_x2apic);
    guest_start_cpus(each_cpu);
    each_cpu();
    while (__atomic_load_n(&finished, __ATOMIC_SEQ_CST) < cpus)
        relax();
    check_equal(sum, cpus * ADDITIONS);
    check_equal(split.sum, SPLIT_START + cpus * ROUNDS);

    check_ipis(cpus);
    check_priorities();
    print("xAPIC: %u vCPUs\n", cpus);
    if (apic_try_x2apic()) {
        expect(0, OTHERS | GO_X2APIC, (1u << cpus) - 2);
        check_ipis(cpus);
        check_priorities();
        print("x2APIC: %u vCPUs\n", cpus);
    }
}
