/* Halting on a simulated host, whose timers fire only on the ticks of a coarse clock. */
#include <setjmp.h>
#include <stdarg.h>

#include "vmm/x86/platform.h"

#include <cmocka.h>

/* The TSC counts microseconds, and moves only when the vCPU spins or sleeps. */
enum { TSC_KHZ = 1000, HOST_TICK_US = 500, LVT_TIMER = 0x32 };

static struct x86_model model;
static struct x86_platform platform;
static struct x86_vcpu vcpu;
static unsigned spins, sleeps, restart_at_spin;

/* These take the place of the host's. The alarm thread's event really sleeps. */
bool host_event_wait(struct host_event *event, uint64_t deadline_ns)
{
    if (event == platform.alarms_changed) {
        while (uv_hrtime() < deadline_ns + HOST_TICK_US * 1000ull)
            ;
        return false;
    }
    uint64_t end = vcpu.apic->deadline - vcpu.oversleep_ticks;
    vcpu.tsc_offset = (end / HOST_TICK_US + 1) * HOST_TICK_US;
    sleeps++;
    return false;
}

void host_event_signal(struct host_event *event)
{
    (void)event;
}

void host_thread_want_precise_timers(void)
{
}

static bool is_alerted(const struct x86_vcpu *asked)
{
    (void)asked;
    vcpu.tsc_offset = ++spins == restart_at_spin ? 0 : vcpu.tsc_offset + 1;
    return false;
}

static void nothing(struct x86_vcpu *asked)
{
    (void)asked;
}

static int set_up(void **state)
{
    static const struct x86_platform_ops ops = {
        .is_alerted = is_alerted, .before_library = nothing, .before_sleep = nothing};
    struct error error;
    (void)state;
    platform = (struct x86_platform){.ops = &ops, .anchor.tsc_khz = TSC_KHZ};
    vcpu = (struct x86_vcpu){.x86.model = &model,
                             .platform = &platform,
                             .apic = &platform.apics.apics[0],
                             .wake = (struct host_event *)&vcpu,
                             .tsc_offset = 1ull << 32};
    vcpu.apic->registers[LVT_TIMER] = 0x40;
    spins = sleeps = restart_at_spin = 0;
    return !x86_model_init(&model, 1, NULL, 0, &error);
}

/* Returns how many of a thousand timers were more than 100 us late. */
static unsigned timers_late(void)
{
    unsigned late = 0;
    for (unsigned i = 0; i < 1000; i++) {
        vcpu.apic->deadline = x86_vcpu_tsc(&vcpu) + 2000 + i * 137 % HOST_TICK_US;
        while (x86_vcpu_tsc(&vcpu) < vcpu.apic->deadline)
            x86_vcpu_halt(&vcpu);
        late += x86_vcpu_tsc(&vcpu) - vcpu.apic->deadline > 100;
    }
    return late;
}

static void waking_early_makes_up_for_coarse_timers_once_they_are_measured(void **state)
{
    (void)state;
    assert_in_range(timers_late(), 500, 1000);
    x86_platform_measure_oversleep(&platform);
    assert_true(platform.oversleep_us >= HOST_TICK_US);
    sleeps = 0;
    assert_in_range(timers_late(), 0, 150);
    assert_in_range(sleeps, 1000, 1100);
}

static void a_tsc_that_restarts_ends_the_halt(void **state)
{
    (void)state;
    vcpu.halt_poll_ticks = 100;
    vcpu.apic->deadline = x86_vcpu_tsc(&vcpu) + 2000;
    restart_at_spin = 10;
    x86_vcpu_halt(&vcpu);
    assert_in_range(spins, 10, 20);
    assert_int_equal(sleeps, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(waking_early_makes_up_for_coarse_timers_once_they_are_measured,
                               set_up),
        cmocka_unit_test_setup(a_tsc_that_restarts_ends_the_halt, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
