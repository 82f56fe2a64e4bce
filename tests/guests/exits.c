/* What an engine must keep right across its exits: the task priority, interrupts that wait for CR8
 * or for STI's shadow, debug traps, the TSC, and faults for what it does not have. */
#include "tests/guests/runtime/guest.h"

enum { TICK = 0x45, SELF = 1 << 18, TRAP_FLAG = 1 << 8, DR6_STEP = 1 << 14, DR7_IDLE = 0x400 };
enum { MSR_TSC = 0x10, MSR_TSC_DEADLINE = 0x6e0, TSC_DEADLINE = 1 << 18, KVM_ENOSYS = 1000 };

static volatile uint64_t ticks, traps, last_rip, last_cause, second_dr7, starts;

static void on_tick(struct frame *frame)
{
    ticks++;
    last_rip = frame->rip;
    apic_write(APIC_EOI, 0);
}

static void on_debug(struct frame *frame)
{
    traps++;
    last_rip = frame->rip;
    last_cause = read_register(dr6) & 0x400f;
    write_register(dr6, 0);
    frame->rflags &= ~TRAP_FLAG;
}

static void check_priority(void)
{
    apic_write(APIC_TPR, 0x5a);
    check_equal(read_register(cr8), 5);
    cpuid(0, 0);
    check_equal(apic_read(APIC_TPR), 0x5a);
    write_register(cr8, 4);
    check_equal(apic_read(APIC_TPR), 0x40);

    /* Nothing exits between the write of CR8 and the interrupt that it lets in. */
    ticks = 0;
    apic_send(0, SELF | TICK);
    take_interrupts();
    check_equal(ticks, 0);
    __asm__ volatile("sti");
    write_register(cr8, 3);
    while (!ticks)
        continue;
    __asm__ volatile("cli");
    write_register(cr8, 0);
}

/* The shadow covers the instruction that exits, and no more. */
static void check_shadow(void)
{
    uint64_t after;
    ticks = 0;
    apic_send(0, SELF | TICK);
    __asm__ volatile("lea 1f(%%rip), %0; sti; rdmsr; 1: cli"
                     : "=&r"(after)
                     : "c"(0x802)
                     : "rax", "rdx", "memory");
    check_equal(ticks, 1);
    check_equal(last_rip, after);
}

#define CHECK_STEP(text, ...)                                                                      \
    do {                                                                                           \
        uint64_t after;                                                                            \
        traps = 0;                                                                                 \
        __asm__ volatile("lea 1f(%%rip), %0; pushf; orl $0x100, (%%rsp); popf\n" text "; 1: nop"   \
                         : "=&r"(after)                                                            \
                         : __VA_ARGS__                                                             \
                         : "memory", "cc");                                                        \
        check(traps == 1 && last_rip == after && last_cause == DR6_STEP);                          \
    } while (0)

static void check_traps_on_a_device(void)
{
    enum { ON_0 = 1, WRITES_OF_4_BYTES_0 = 0xd << 16 };
    volatile uint32_t *ioapic = (volatile uint32_t *)0xfec00000;
    CHECK_STEP("movl $1, (%1)", "r"(ioapic));
    traps = 0;
    write_register(dr0, ioapic);
    write_register(dr7, ON_0 | WRITES_OF_4_BYTES_0);
    *ioapic = 0;
    check(traps == 1 && last_cause == 1);
    write_register(dr7, 0);
    *ioapic = 0;
    check_equal(traps, 1);
}

/* Never halts, so that only INIT ends it. */
static void leave_breakpoint_armed(void)
{
    second_dr7 = read_register(dr7);
    write_register(dr7, 1);
    starts++;
    for (;;)
        relax();
}

static void check_init(void)
{
    enum { INIT = 0x4500, STARTUP = 0x4600 };
    guest_start_cpus(leave_breakpoint_armed);
    while (starts < 1)
        relax();
    apic_send(1, INIT);
    apic_send(1, STARTUP | TRAMPOLINE >> 12);
    while (starts < 2)
        relax();
    check_equal(second_dr7, DR7_IDLE);
}

/* A timer that went by the old TSC would never fire. */
static void check_tsc_write(void)
{
    uint64_t start = 1ull << 60;
    wrmsr(MSR_TSC, start);
    check_equal((rdtsc() + (1ull << 40)) >> 41, start >> 41);
    apic_write(APIC_TIMER, TSC_DEADLINE | TICK);
    wrmsr(MSR_TSC_DEADLINE, rdtsc() + 100000);
    for (ticks = 0; !ticks;)
        halt();
}

void guest_main(void)
{
    uint64_t result = 0x7fff;
    guest_on(TICK, on_tick);
    guest_on(DB, on_debug);
    check_priority();
    check_init();
    check(apic_try_x2apic());
    check_priority();
    check_shadow();
    CHECK_STEP("out %%al, $0x80", "a"(0));
    /* KVM's emulator drops the step after a write to a device, and has no watchpoints. */
    if (!guest_command_line_is("no traps on devices"))
        check_traps_on_a_device();
    check_tsc_write();
    check_equal(fault_of("wrmsr", "c"(0x12345), "a"(0), "d"(0)), FAULT(GP, 0));
    check_equal(fault_of("wrmsr", "c"(0x40000080), "a"(0), "d"(0)), FAULT(GP, 0));
    __asm__ volatile("vmcall" : "+a"(result));
    check_equal(result, -KVM_ENOSYS);
}
