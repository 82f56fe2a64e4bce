/* What the daemon runs on a hypervisor before it trusts it; see daemon/trial/steps.c. It needs two
 * vCPUs and 32 MiB, uses only the features that CPUID offers, and runs for ever.
 *
 * vCPU 0 goes through its parts in laps, and names each before it begins. It says "checked" after a
 * whole lap that a typed character asked for. vCPU 1 keeps changing its vector registers and many
 * pages, and checks them all, so that a snapshot which misses anything fails once it is restored.
 */
#include "tests/guests/runtime/hypercall.h"
#include "tests/guests/runtime/polled_virtio.h"

enum { PING = 0x40, PONG, TICK, TICK_NS = 500000, BY_1 = 0xb, TSC_DEADLINE = 1 << 18 };
enum { MSR_TSC_DEADLINE = 0x6e0, MSR_PV_EOI = 0x4b564d04 };
enum { HAS_KVMCLOCK = 1 << 3, HAS_PV_EOI = 1 << 6, HAS_STABLE_CLOCK = 1 << 24 };
enum { PAGE = 4096, STAMPED_AT = 16 << 20, STAMPED_PAGES = 1024, WRITES_PER_ROUND = 8 };
enum { BALLOON_AT = 24 << 20, BALLOON_PAGES = 64, ROUNDS_PER_LAP = 32, XSAVE_WORDS = 384 };

static uint32_t paravirtual;
static bool has_deadline;
static struct kvmclock clocks[2];
static struct polled_queue entropy, balloon;
static volatile uint32_t pv_eoi;
static volatile unsigned wakeups, pongs;
static volatile uint64_t second_ns, rounds;
static volatile bool wants_x2apic;
static uint64_t laps;

/* vCPU 1 */

static uint64_t xcr0;
static struct {
    unsigned first, count;
} vector_words[5];

static void vectors_find(void)
{
    static const unsigned components[] = {2, 5, 6, 7};
    xcr0 = guest_enable_vectors();
    vector_words[0].first = 160 / 8;
    vector_words[0].count = 256 / 8;
    for (unsigned i = 0; i < 4; i++) {
        if (xcr0 >> components[i] & 1) {
            struct cpuid place = cpuid(0xd, components[i]);
            check(place.ebx + place.eax <= 8 * XSAVE_WORDS);
            vector_words[i + 1].first = place.ebx / 8;
            vector_words[i + 1].count = place.eax / 8;
        }
    }
}

static uint64_t pattern(uint64_t round, unsigned word)
{
    return 0x9e3779b97f4a7c15 * (round * XSAVE_WORDS + word);
}

/* Checks that the registers are as the round before left them, and gives them new values. */
static void vectors_exchange(uint64_t round)
{
    enum { MXCSR_WORD = 3, DEFAULT_MXCSR = 0x1f80, COMPONENTS_WORD = 64, X87 = 1 };
    static _Alignas(64) uint64_t old[XSAVE_WORDS], new[XSAVE_WORDS];
    new[0] = 0x37f;
    new[MXCSR_WORD] = DEFAULT_MXCSR;
    new[COMPONENTS_WORD] = xcr0 & ~X87;
    for (unsigned i = 0; i < 5; i++)
        for (unsigned n = 0, word = vector_words[i].first; n < vector_words[i].count; n++, word++)
            new[word] = pattern(round, word);
    if (xcr0)
        __asm__ volatile("xsave64 %0; xrstor64 %1" : "+m"(old) : "m"(new), "a"(xcr0), "d"(0));
    else
        __asm__ volatile("fxsave64 %0; fxrstor64 %1" : "+m"(old) : "m"(new));
    for (unsigned i = 0; round > 0 && i < 5; i++)
        for (unsigned n = 0, word = vector_words[i].first; n < vector_words[i].count; n++, word++)
            guest_check(old[word], pattern(round - 1, word), "a vector register has changed");
}

static volatile uint64_t *stamp(unsigned page)
{
    return (volatile uint64_t *)(STAMPED_AT + (uint64_t)page * PAGE) + page % (PAGE / 8);
}

static void stamp_check(unsigned page, uint64_t writes)
{
    uint64_t expected = writes / STAMPED_PAGES + (page < writes % STAMPED_PAGES);
    guest_check(*stamp(page), expected, "a page has lost a write");
}

/* Pages are written in turn and so seldom, as the next write would hide a lost one. */
static void change_for_ever(void)
{
    for (uint64_t round = 0, writes = 0;; rounds = ++round) {
        vectors_exchange(round);
        for (unsigned page = 0; page < STAMPED_PAGES; page++)
            stamp_check(page, writes);
        for (unsigned i = 0; i < WRITES_PER_ROUND; i++, writes++)
            ++*stamp(writes % STAMPED_PAGES);
    }
}

static void on_ping(struct frame *frame)
{
    apic_write(APIC_EOI, 0);
    if (wants_x2apic)
        apic_try_x2apic();
    if (paravirtual & HAS_KVMCLOCK)
        second_ns = kvmclock_ns(&clocks[1]);
    apic_send(0, PONG);
}

static void second_main(void)
{
    if (paravirtual & HAS_KVMCLOCK)
        kvmclock_start(&clocks[1]);
    vectors_find();
    __asm__ volatile("sti");
    guest_call_user(change_for_ever);
}

/* vCPU 0 */

/* A tick must not pass for vCPU 1's answer: on KVM a count that had ended ends again at a restore.
 */
static void on_wakeup(struct frame *frame)
{
    if (!__atomic_exchange_n(&pv_eoi, 0, __ATOMIC_SEQ_CST))
        apic_write(APIC_EOI, 0);
    if (frame->vector == PONG)
        pongs++;
    else
        wakeups++;
}

static void halt_for_pong(void)
{
    while (!pongs)
        halt();
    pongs = 0;
}

static void halt_for_wakeup(void)
{
    while (!wakeups)
        halt();
    wakeups = 0;
}

static void spin_in_ring_3(void)
{
    while (!wakeups)
        relax();
}

static void spin_for_wakeup(void)
{
    __asm__ volatile("sti");
    guest_call_user(spin_in_ring_3);
    __asm__ volatile("cli");
    wakeups = 0;
}

static void ping(void)
{
    apic_send(1, PING);
    halt_for_pong();
}

static void timer_start(void)
{
    apic_write(APIC_TIMER, TICK);
    apic_write(APIC_DIVIDE, BY_1);
    apic_write(APIC_INITIAL_COUNT, TICK_NS);
}

static void try_interrupts(void)
{
    ping();
    timer_start();
    halt_for_wakeup();
    timer_start();
    spin_for_wakeup();
}

/* A clock that says it is stable agrees between vCPUs. */
static void try_clock(void)
{
    enum { FLAGS_AT = 29, IS_STABLE = 1 };
    static uint64_t before;
    if (!(paravirtual & HAS_KVMCLOCK))
        return;
    if (laps == 0)
        kvmclock_start(&clocks[0]);
    uint64_t start = kvmclock_ns(&clocks[0]);
    guest_check(start >= before, true, "the clock has gone back");
    timer_start();
    halt_for_wakeup();
    ping();
    before = kvmclock_ns(&clocks[0]);
    guest_check(before > start, true, "the clock stands still");
    if (paravirtual & HAS_STABLE_CLOCK && ((volatile uint8_t *)clocks)[FLAGS_AT] & IS_STABLE)
        guest_check(second_ns >= start && second_ns <= before, true, "the vCPUs' clocks differ");
}

static void try_x2apic(void)
{
    if (laps > 0 || !apic_try_x2apic())
        return;
    guest_check(apic_read(APIC_SVR), 0x1ff, "the x2APIC has lost a register");
    wants_x2apic = true;
    ping();
    wants_x2apic = false;
    try_interrupts();
}

static void try_deadline(void)
{
    if (!has_deadline)
        return;
    apic_write(APIC_TIMER, TSC_DEADLINE | TICK);
    uint64_t never = rdtsc() + (1ull << 44);
    wrmsr(MSR_TSC_DEADLINE, never);
    guest_check(rdmsr(MSR_TSC_DEADLINE), never, "the deadline timer is not armed");
    wrmsr(MSR_TSC_DEADLINE, rdtsc() + TICK_NS);
    halt_for_wakeup();
    wrmsr(MSR_TSC_DEADLINE, rdtsc() + TICK_NS);
    spin_for_wakeup();
}

static void try_pv_eoi(void)
{
    if (laps > 0 || !(paravirtual & HAS_PV_EOI))
        return;
    wrmsr(MSR_PV_EOI, (uint64_t)&pv_eoi | 1);
    for (unsigned i = 0; i < 3; i++)
        try_interrupts();
}

/* A kick that comes before a halt ends it too. */
static void try_hypercalls(void)
{
    if (paravirtual & PV_IPI) {
        guest_check(hypercall(HYPERCALL_SEND_IPI, 1, 0, 1, PING), 1, "an IPI's hypercall failed");
        halt_for_pong();
    }
    if (paravirtual & PV_UNHALT) {
        guest_check(hypercall(HYPERCALL_KICK, 0, 0, 0, 0), 0, "a kick's hypercall failed");
        __asm__ volatile("hlt");
    }
}

/* An engine may take over a doorbell only once it has rung. */
static void ring_doorbell(void)
{
    static volatile uint64_t bytes;
    for (unsigned i = 0; i < 8; i++)
        polled_ask(&entropy, NULL, 0, &bytes, sizeof bytes);
}

static void try_doorbells(void)
{
    enum { ENTROPY = 4 };
    if (laps == 0)
        polled_start(&entropy, ENTROPY, 0, 0);
    guest_call_user(ring_doorbell);
}

/* Pages that were given up must afterwards be the same pages for the guest as for the host. */
static void free_and_rewrite(void)
{
    volatile uint64_t(*pages)[PAGE / 8] = (void *)BALLOON_AT;
    for (unsigned page = 0; page < BALLOON_PAGES; page++)
        guest_check(pages[page][0], laps * (page + 1), "a page that was freed has lost a write");
    polled_ask(&balloon, NULL, 0, pages, BALLOON_PAGES * PAGE);
    for (unsigned page = 0; page < BALLOON_PAGES; page++) {
        pages[page][0] = (laps + 1) * (page + 1);
        pages[page][1] = 0;
    }
    for (unsigned page = 0; page < BALLOON_PAGES; page += BALLOON_PAGES / 4) {
        polled_ask(&entropy, NULL, 0, &pages[page][1], sizeof pages[page][1]);
        guest_check(pages[page][1] != 0, true, "a page that was freed misses a device's write");
    }
}

static void try_balloon(void)
{
    enum { BALLOON = 5, REPORTING = 1 << 5, REPORT_QUEUE = 2 };
    if (laps == 0)
        polled_start(&balloon, BALLOON, REPORTING, REPORT_QUEUE);
    guest_call_user(free_and_rewrite);
}

static void await_second(void)
{
    for (uint64_t until = rounds + ROUNDS_PER_LAP; rounds < until;) {
        timer_start();
        halt_for_wakeup();
    }
}

static bool is_asked(void)
{
    enum { SERIAL_DATA = 0x3f8, SERIAL_STATUS = 0x3fd, DATA_READY = 1 };
    return inb(SERIAL_STATUS) & DATA_READY && inb(SERIAL_DATA);
}

void guest_main(void)
{
    static const struct {
        const char *name;
        void (*try)(void);
    } parts[] = {
        {"interrupts", try_interrupts}, {"clock", try_clock},     {"x2apic", try_x2apic},
        {"deadline", try_deadline},     {"eoi", try_pv_eoi},      {"hypercalls", try_hypercalls},
        {"doorbells", try_doorbells},   {"balloon", try_balloon}, {"vectors", await_second},
    };
    paravirtual = cpuid(0x40000001, 0).eax;
    has_deadline = cpuid(1, 0).ecx >> 24 & 1;
    guest_on(PING, on_ping);
    guest_on(PONG, on_wakeup);
    guest_on(TICK, on_wakeup);
    guest_start_cpus(second_main);
    /* So that a fault in vCPU 1's start is not put down to a later part. */
    while (rounds < 2)
        relax();
    for (;; laps++) {
        bool answers = is_asked();
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
            print("%s\n", (uint64_t)parts[i].name);
            parts[i].try();
        }
        if (answers)
            print("checked\n");
    }
}
