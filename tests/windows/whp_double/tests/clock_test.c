/* The whp engine's TSC, and its copy. */
#include "tests/windows/whp_double/tests/rig.h"

enum { VECTOR = 0x40, HANDLER = 2 * PAGE, TIMER_MS = 150, PATIENCE_S = 30 };

static void the_tsc_takes_another_frequency_or_says_that_it_cannot(void **state)
{
    struct x86_clock clock, later;
    (void)state;
    rig_start("", 0);
    whp_engine.get_clock(rig.engine, &clock);
    clock = (struct x86_clock){.tsc = 1ull << 50, .tsc_khz = clock.tsc_khz / 16};
    assert_true(whp_engine.set_clock(rig.engine, &clock, &rig.error));
    uint64_t start = __builtin_ia32_rdtsc();
    RUN("\x0f\x31");
    uint64_t host_ticks = __builtin_ia32_rdtsc() - start;
    const uint64_t *gpr = rig.cpu.registers.gpr;
    uint64_t seen = gpr[X86_RDX] << 32 | gpr[X86_RAX];
    whp_engine.get_clock(rig.engine, &later);
    assert_in_range(seen, clock.tsc, later.tsc);
    assert_in_range(later.tsc - clock.tsc, 1, host_ticks / 16);
    assert_int_equal(later.tsc_khz, clock.tsc_khz);

    SetEnvironmentVariableA("BERTH_WHP_DOUBLE", "no-tsc-scaling");
    clock.tsc_khz *= 2;
    assert_false(whp_engine.set_clock(rig.engine, &clock, &rig.error));
    assert_non_null(strstr(rig.error.message, "cannot scale"));
}

struct sleeper {
    bool halts;
    struct host_event *done;
};

static bool timer_is_awaited(const struct whp *whp, bool halts)
{
    if (halts)
        return __atomic_load_n(&whp->cpus[0].vcpu.sleeping, __ATOMIC_SEQ_CST);
    uint64_t alarm = __atomic_load_n(&whp->cpus[0].vcpu.alarm, __ATOMIC_SEQ_CST);
    return alarm != X86_APIC_NEVER &&
           alarm == __atomic_load_n(&whp->platform.next_alarm, __ATOMIC_SEQ_CST);
}

/* No test can set the host's TSC back by an hour. This moves what is worked out from it instead,
 * while the guest waits for its timer, and ends a run that has stalled. */
static void host_sleep(void *argument)
{
    const struct sleeper *sleeper = argument;
    struct whp *whp = whp_of(rig.engine);
    uint64_t hour = whp->platform.host_khz * 3600000ull;
    while (!timer_is_awaited(whp, sleeper->halts))
        if (host_event_wait(sleeper->done, uv_hrtime() + 1000000))
            return;
    __atomic_add_fetch(&whp->cpus[0].tsc_checked, hour, __ATOMIC_SEQ_CST);
    __atomic_sub_fetch(&whp->cpus[0].vcpu.tsc_offset, hour, __ATOMIC_SEQ_CST);
    __atomic_sub_fetch(&whp->platform.offset, hour, __ATOMIC_SEQ_CST);
    if (!host_event_wait(sleeper->done, uv_hrtime() + PATIENCE_S * 1000000000ull))
        whp_engine.kick(rig.engine, 0);
}

static void timer_check(bool halts)
{
    enum { SVR = 0xf, TIMER = 0x32, BY_DEADLINE = 2 << 17 };
    struct sleeper sleeper = {halts, host_event_create()};
    struct x86_clock clock;
    uv_thread_t thread;
    rig_start("", 0);
    whp_engine.get_clock(rig.engine, &clock);
    clock.tsc = 1ull << 50;
    assert_true(whp_engine.set_clock(rig.engine, &clock, &rig.error));
    memcpy(rig.ram + (size_t)4 * VECTOR, &(uint32_t){HANDLER}, 4);
    memcpy(rig.ram + HANDLER, "\x43" STOP, sizeof("\x43" STOP)); /* inc bx */
    rig.cpu.registers.gpr[X86_RSP] = RAM;
    rig.cpu.apic.registers[SVR] = 0x1ff;
    rig.cpu.apic.registers[TIMER] = BY_DEADLINE | VECTOR;
    rig.cpu.apic.tsc_deadline = clock.tsc + (uint64_t)clock.tsc_khz * TIMER_MS;
    assert_int_equal(uv_thread_create(&thread, host_sleep, &sleeper), 0);
    enum engine_stop stop = halts ? TRY("\xfb\xf4") : TRY("\xfb\xeb\xfe"); /* sti; hlt, or jmp $ */
    host_event_signal(sleeper.done);
    uv_thread_join(&thread);
    host_event_destroy(sleeper.done);
    assert_int_equal(stop, ENGINE_KICKED);
    assert_int_equal(rig.cpu.registers.gpr[X86_RBX], 1);
}

static void a_halted_vcpu_gets_its_timer_after_the_hosts_tsc_restarts(void **state)
{
    (void)state;
    timer_check(true);
}

static void a_running_vcpu_gets_its_timer_after_the_hosts_tsc_restarts(void **state)
{
    (void)state;
    timer_check(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_tsc_takes_another_frequency_or_says_that_it_cannot),
        TEST(a_halted_vcpu_gets_its_timer_after_the_hosts_tsc_restarts),
        TEST(a_running_vcpu_gets_its_timer_after_the_hosts_tsc_restarts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
