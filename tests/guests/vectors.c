/* Runs for ever, to be saved and restored. Every vCPU keeps counts in all of its vector registers
 * and checks them against a general one. "alive N" shows that all still count and take ticks. */
#include "tests/guests/runtime/guest.h"

enum { TICK = 0x40, TICK_NS = 5000000, PERIODIC = 1 << 17, BY_1 = 0xb, AVX512 = 0xe0 };
enum { MSR_KERNEL_GS_BASE = 0xc0000102, ROUND_DOWN = 0x3f80, LANES = 8 };

static struct {
    struct kvmclock clock;
    volatile uint64_t rounds, ticks;
    uint64_t last_ns, last_tsc, reported_rounds, reported_ticks;
} cpus[MAX_CPUS];

static bool has_avx2, has_avx512;

#define LOW ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define HIGH ".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
#define MASKS ".irp n, 0,1,2,3,4,5,6,7\n"

static void registers_add(const uint64_t steps[32][LANES])
{
    if (has_avx512)
        __asm__ volatile(LOW "vpaddq 64*\\n(%0), %%zmm\\n, %%zmm\\n; .endr\n" HIGH
                             "vpaddq 64*\\n(%0), %%zmm\\n, %%zmm\\n; .endr\n" MASKS
                             "knotw %%k\\n, %%k\\n; .endr"
                         :
                         : "r"(steps)
                         : "memory");
    else if (!has_avx2)
        __asm__ volatile(LOW "paddq 64*\\n(%0), %%xmm\\n; .endr" : : "r"(steps) : "memory");
    else
        __asm__ volatile(LOW "vpaddq 64*\\n(%0), %%ymm\\n, %%ymm\\n; .endr"
                         :
                         : "r"(steps)
                         : "memory");
    __asm__ volatile("fld1; faddp");
}

static void registers_check(const uint64_t steps[32][LANES], uint64_t rounds)
{
    uint64_t values[32][LANES] = {0}, x87 = 0;
    uint16_t masks[8] = {0};
    uint32_t mxcsr = 0;
    if (has_avx512)
        __asm__ volatile(LOW "vmovdqu64 %%zmm\\n, 64*\\n(%0); .endr\n" HIGH
                             "vmovdqu64 %%zmm\\n, 64*\\n(%0); .endr\n" MASKS
                             "kmovw %%k\\n, 2*\\n(%1); .endr"
                         :
                         : "r"(values), "r"(masks)
                         : "memory");
    else if (!has_avx2)
        __asm__ volatile(LOW "movdqu %%xmm\\n, 64*\\n(%0); .endr" : : "r"(values) : "memory");
    else
        __asm__ volatile(LOW "vmovdqu %%ymm\\n, 64*\\n(%0); .endr" : : "r"(values) : "memory");
    __asm__ volatile("fld %%st; fistpq %0; stmxcsr %1" : "=m"(x87), "=m"(mxcsr));
    for (unsigned n = 0; n < (has_avx512 ? 32 : 16); n++)
        for (unsigned lane = 0; lane < (has_avx512 ? LANES : has_avx2 ? 4 : 2); lane++)
            check_equal(values[n][lane], steps[n][lane] * rounds);
    for (unsigned n = 0; has_avx512 && n < 8; n++)
        check_equal(masks[n], (uint16_t)(rounds & 1 ? ~(0x100 + n) : 0x100 + n));
    check_equal(x87, rounds);
    check_equal(mxcsr, ROUND_DOWN);
}

static void count_for_ever(void)
{
    /* Any distinct number will do. CPUID gives none here: where KVM has no AMD-V, ring 3 reads the
     * id of whichever host CPU it runs on. */
    static _Atomic unsigned started;
    unsigned cpu = started++;
    _Alignas(16) uint64_t steps[32][LANES];
    for (unsigned n = 0; n < 32; n++)
        for (unsigned lane = 0; lane < LANES; lane++)
            steps[n][lane] = 0x9e3779b97f4a7c15 * (1 + lane + LANES * (n + 32 * cpu));
    __asm__ volatile("fninit; fldz; ldmxcsr %0" : : "m"((uint32_t){ROUND_DOWN}));
    if (has_avx512)
        __asm__ volatile(MASKS "mov $0x100 + \\n, %%eax; kmovw %%eax, %%k\\n; .endr" : : : "rax");
    for (uint64_t rounds = 1;; rounds++) {
        registers_add(steps);
        registers_check(steps, rounds);
        cpus[cpu].rounds = rounds;
    }
}

static void report_if_all_moved(void)
{
    static uint64_t reports;
    unsigned count = guest_cpu_count();
    for (unsigned cpu = 0; cpu < count; cpu++)
        if (cpus[cpu].rounds < cpus[cpu].reported_rounds + 2 ||
            cpus[cpu].ticks == cpus[cpu].reported_ticks)
            return;
    for (unsigned cpu = 0; cpu < count; cpu++) {
        cpus[cpu].reported_rounds = cpus[cpu].rounds;
        cpus[cpu].reported_ticks = cpus[cpu].ticks;
    }
    print("alive %u\n", ++reports);
}

/* vCPU 0 ticks by TSC deadline, and the others periodically. */
static void tick_by_deadline(void)
{
    wrmsr(0x6e0, rdtsc() + 2 * TICK_NS);
}

static void on_tick(struct frame *frame)
{
    unsigned cpu = guest_cpu();
    uint64_t ns = kvmclock_ns(&cpus[cpu].clock), tsc = rdtsc();
    check(ns > cpus[cpu].last_ns);
    check(tsc > cpus[cpu].last_tsc);
    check_equal(rdmsr(MSR_KERNEL_GS_BASE), 0x1000 + cpu);
    check_equal(read_register(dr3), 0x2000 + cpu);
    cpus[cpu].last_ns = ns;
    cpus[cpu].last_tsc = tsc;
    cpus[cpu].ticks++;
    if (cpu == 0) {
        report_if_all_moved();
        tick_by_deadline();
    }
    apic_write(APIC_EOI, 0);
}

static void each_cpu(void)
{
    enum { TSC_DEADLINE = 1 << 18 };
    unsigned cpu = guest_cpu();
    has_avx2 = cpuid(7, 0).ebx >> 5 & 1;
    has_avx512 = guest_enable_vectors() & AVX512;
    wrmsr(MSR_KERNEL_GS_BASE, 0x1000 + cpu);
    write_register(dr3, 0x2000 + cpu);
    kvmclock_start(&cpus[cpu].clock);
    if (cpu == 0) {
        apic_try_x2apic();
        apic_write(APIC_TIMER, TSC_DEADLINE | TICK);
        tick_by_deadline();
    } else {
        apic_write(APIC_DIVIDE, BY_1);
        apic_write(APIC_TIMER, PERIODIC | TICK);
        apic_write(APIC_INITIAL_COUNT, TICK_NS);
    }
    __asm__ volatile("sti");
    guest_call_user(count_for_ever);
}

void guest_main(void)
{
    print("counting\n");
    guest_on(TICK, on_tick);
    guest_start_cpus(each_cpu);
    each_cpu();
}
