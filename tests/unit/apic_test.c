#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <uv.h>

#include "vmm/x86/apic_registers.h"

enum { CPUS = 20, TSC_KHZ = 2000000, XAPIC = 0x800, X2APIC = 0xc00, PIC_VECTOR = 0x21 };
#define PAGE 0xfee00000ull

struct rig {
    struct x86_model model;
    struct x86_apic_bus bus;
    struct x86_apic *first;
    uint64_t woken, tsc;
    int level_eoi;
};

static void on_wake(void *context, unsigned cpu)
{
    __atomic_fetch_or(&((struct rig *)context)->woken, 1ull << cpu, __ATOMIC_SEQ_CST);
}

static void on_level_eoi(void *context, uint8_t vector)
{
    ((struct rig *)context)->level_eoi = vector;
}

static uint8_t on_pic_acknowledge(void *context)
{
    x86_apic_bus_set_pic_output(&((struct rig *)context)->bus, false);
    return PIC_VECTOR;
}

static void put(struct rig *rig, unsigned cpu, unsigned index, uint32_t value)
{
    x86_apic_mmio_write(&rig->bus.apics[cpu], PAGE + 16 * index, 4, value, rig->tsc);
}

static uint32_t get(struct rig *rig, unsigned index)
{
    return x86_apic_mmio_read(rig->first, PAGE + 16 * index, 4, rig->tsc);
}

static int take(struct rig *rig, unsigned cpu)
{
    x86_apic_poll(&rig->bus.apics[cpu], rig->tsc);
    return x86_apic_acknowledge(&rig->bus.apics[cpu]);
}

/* The vCPUs that got the vector; they end it. */
static uint64_t takers(struct rig *rig, int vector)
{
    uint64_t found = 0;
    for (unsigned cpu = 0; cpu < CPUS; cpu++) {
        found |= (uint64_t)(take(rig, cpu) == vector) << cpu;
        apic_end_interrupt(&rig->bus.apics[cpu]);
    }
    return found;
}

static void msi(struct rig *rig, uint32_t address_bits, uint32_t data)
{
    x86_apic_bus_send_msi(&rig->bus, (struct engine_msi){PAGE | address_bits, data});
}

static int setup(void **state)
{
    struct error error;
    struct rig *rig = *state = calloc(1, sizeof *rig);
    assert_true(x86_model_init(&rig->model, CPUS, NULL, 0, &error));
    x86_apic_bus_init(&rig->bus, &rig->model, TSC_KHZ,
                      (struct x86_apic_hooks){rig, on_wake, on_level_eoi, on_pic_acknowledge});
    rig->first = &rig->bus.apics[0];
    rig->tsc = 1000;
    for (unsigned cpu = 0; cpu < CPUS; cpu++)
        put(rig, cpu, APIC_SVR, 0x1ff);
    return 0;
}

static int teardown(void **state)
{
    free(*state);
    return 0;
}

static void priorities_order_interrupts(void **state)
{
    struct rig *rig = *state;
    msi(rig, 0, 0x41);
    msi(rig, 0, 0x4f | APIC_LEVEL);
    x86_apic_set_cr8(rig->first, 4);
    assert_int_equal(take(rig, 0), -1);
    x86_apic_set_cr8(rig->first, 3);
    assert_int_equal(take(rig, 0), 0x4f);
    assert_false(x86_apic_has_interrupt(rig->first));
    msi(rig, 0, 0x50);
    assert_int_equal(take(rig, 0), 0x50);
    put(rig, 0, APIC_EOI, 0);
    assert_int_equal(rig->level_eoi, 0);
    put(rig, 0, APIC_EOI, 0);
    assert_int_equal(rig->level_eoi, 0x4f);
    assert_int_equal(take(rig, 0), 0x41);
}

static void destinations_match_in_every_mode(void **state)
{
    struct rig *rig = *state;
    for (unsigned cpu = 0; cpu < 8; cpu++)
        put(rig, cpu, APIC_LDR, 1u << 24 << cpu);
    msi(rig, 0x16 << 12 | 4, 0x40);
    assert_int_equal(rig->woken, 0x16);
    assert_int_equal(takers(rig, 0x40), 0x16);
    msi(rig, 0x16 << 12 | 4, APIC_DELIVER_LOWEST | 0x40);
    assert_int_equal(takers(rig, 0x40), 4);
    put(rig, 5, APIC_DFR, 0);
    put(rig, 5, APIC_LDR, 0x32000000);
    msi(rig, 0x22 << 12 | 4, 0x40);
    assert_int_equal(takers(rig, 0x40), 2);

    for (unsigned cpu = 0; cpu < CPUS; cpu++)
        assert_true(x86_apic_write_msr(&rig->bus.apics[cpu], 0x1b, PAGE | X2APIC, 0));
    assert_true(x86_apic_write_msr(rig->first, 0x830, 0x10005ull << 32 | APIC_LOGICAL | 0x40, 0));
    assert_int_equal(takers(rig, 0x40), 0x50000);
    assert_true(x86_apic_write_msr(rig->first, 0x80f, 0xff, 0));
    assert_true(x86_apic_write_msr(&rig->bus.apics[1], 0x830, APIC_TO_OTHERS | 0x40, 0));
    assert_int_equal(takers(rig, 0x40), (1 << CPUS) - 4);
}

static void x2apic_refuses_what_hardware_does(void **state)
{
    struct x86_apic *apic = ((struct rig *)*state)->first;
    uint64_t value;
    assert_false(x86_apic_read_msr(apic, 0x802, &value, 0));
    assert_true(x86_apic_write_msr(apic, 0x1b, PAGE | X2APIC, 0));
    assert_false(x86_apic_claims(apic, PAGE));
    assert_false(x86_apic_write_msr(apic, 0x1b, PAGE | XAPIC, 0));
    assert_false(x86_apic_write_msr(apic, 0x80b, 1, 0));
    assert_false(x86_apic_write_msr(apic, 0x808, 0x100, 0));
    assert_false(x86_apic_write_msr(apic, 0x802, 0, 0));
    assert_false(x86_apic_read_msr(apic, 0x80e, &value, 0));
    assert_false(x86_apic_read_msr(apic, 0x8ff, &value, 0));
    assert_true(x86_apic_write_msr(apic, 0x1b, PAGE, 0));
    assert_false(x86_apic_write_msr(apic, 0x1b, PAGE | X2APIC, 0));
}

static void init_resets_and_forgets_an_earlier_sipi(void **state)
{
    struct rig *rig = *state;
    put(rig, 1, APIC_ICR, APIC_DELIVER_SIPI | 7);
    put(rig, 1, APIC_ICR, APIC_DELIVER_INIT | APIC_LEVEL | APIC_ASSERT);
    assert_int_equal(x86_apic_poll(rig->first, 0), X86_APIC_INIT);
    assert_int_equal(get(rig, APIC_SVR), 0xff);
    put(rig, 1, APIC_ICR, APIC_DELIVER_INIT | APIC_LEVEL);
    put(rig, 1, APIC_ICR, APIC_DELIVER_SIPI | 9);
    assert_int_equal(x86_apic_poll(rig->first, 0), X86_APIC_SIPI);
    assert_int_equal(x86_apic_sipi_vector(rig->first), 9);
}

static void the_pic_passes_only_through_lint0(void **state)
{
    struct rig *rig = *state;
    put(rig, 0, APIC_LVT_LINT0, APIC_LVT_MASKED | APIC_DELIVER_EXTINT);
    x86_apic_bus_set_pic_output(&rig->bus, true);
    assert_int_equal(takers(rig, PIC_VECTOR), 0);
    put(rig, 0, APIC_LVT_LINT0, APIC_DELIVER_EXTINT);
    assert_int_equal(takers(rig, PIC_VECTOR), 1);
    assert_false(x86_apic_has_interrupt(rig->first));
}

static void timers_fire_on_time(void **state)
{
    struct rig *rig = *state;
    put(rig, 0, APIC_LVT_TIMER, APIC_TIMER_PERIODIC | 0x40);
    put(rig, 0, APIC_DIVIDE, 1); /* by 4, so a count is 8 TSC ticks */
    put(rig, 0, APIC_INITIAL_COUNT, 100000);
    assert_int_equal(x86_apic_deadline(rig->first), 801000);
    rig->tsc = 800200;
    assert_int_equal(get(rig, APIC_CURRENT_COUNT), 100);
    assert_int_equal(takers(rig, 0x40), 0);
    rig->tsc = 2000000;
    assert_int_equal(takers(rig, 0x40), 1);
    assert_int_equal(x86_apic_deadline(rig->first), 2401000);

    put(rig, 0, APIC_LVT_TIMER, APIC_TIMER_TSC_DEADLINE | 0x40);
    assert_int_equal(x86_apic_deadline(rig->first), X86_APIC_NEVER);
    assert_true(x86_apic_write_msr(rig->first, 0x6e0, ++rig->tsc, 0));
    assert_false(x86_apic_has_interrupt(rig->first));
    assert_int_equal(takers(rig, 0x40), 1);
    assert_int_equal(x86_apic_deadline(rig->first), X86_APIC_NEVER);
}

static void a_skipped_eoi_holds_nothing_up(void **state)
{
    struct rig *rig = *state;
    uint8_t flag = 0;
    x86_apic_set_pv_eoi(rig->first, &flag);
    msi(rig, 0, 0x40);
    assert_int_equal(take(rig, 0), 0x40);
    assert_int_equal(flag, 1);
    flag = 0;
    msi(rig, 0, 0x40);
    assert_int_equal(take(rig, 0), 0x40);
    assert_int_equal(rig->first->counters.skipped_eois, 1);

    msi(rig, 0, 0x41 | APIC_LEVEL);
    assert_int_equal(take(rig, 0), -1);
    assert_int_equal(flag, 0);
    put(rig, 0, APIC_EOI, 0);
    assert_int_equal(rig->level_eoi, 0);
    assert_int_equal(take(rig, 0), 0x41);
    assert_int_equal(flag, 0);
}

static uint64_t random_next(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return *seed >> 32 ^ *seed << 32;
}

static void any_reachable_state_survives_a_load(void **state)
{
    struct rig *rig = *state;
    uint64_t seed = 1, value;
    for (unsigned round = 0; round < 20000; round++) {
        uint64_t random = random_next(&seed);
        unsigned index = random_next(&seed) % 70;
        rig->tsc += random % 100000;
        if (index == 69)
            x86_apic_write_msr(rig->first, 0x1b, PAGE | (random & X2APIC), rig->tsc);
        else if (index > 64)
            msi(rig, 0, random & 0x80ff);
        else if (x86_apic_claims(rig->first, PAGE))
            put(rig, 0, index, random);
        else if (x86_apic_read_msr(rig->first, 0x800 + index, &value, rig->tsc))
            x86_apic_write_msr(rig->first, 0x800 + index, random & 0x401ff, rig->tsc);
        take(rig, 0);

        struct x86_apic_state saved, again;
        x86_apic_get_state(rig->first, &saved, rig->tsc);
        x86_apic_set_state(rig->first, &saved, rig->tsc);
        x86_apic_get_state(rig->first, &again, rig->tsc);
        assert_memory_equal(&saved, &again, sizeof saved);
    }
}

enum { POSTS = 20000 };

/* A batch of vectors follows once the last has been taken, so a lost one stalls the test. */
static void post_from_another_thread(void *context)
{
    struct rig *rig = context;
    for (uint64_t sent = 0; sent < POSTS; sent++) {
        msi(rig, 0, 0x20 + sent % 200);
        while (sent % 200 == 199 &&
               __atomic_load_n(&rig->first->counters.eois, __ATOMIC_SEQ_CST) <= sent)
            uv_sleep(0);
    }
}

static void no_post_is_lost_between_threads(void **state)
{
    struct rig *rig = *state;
    uv_thread_t thread;
    assert_int_equal(uv_thread_create(&thread, post_from_another_thread, rig), 0);
    while (rig->first->counters.eois < POSTS) {
        if (!__atomic_exchange_n(&rig->woken, 0, __ATOMIC_SEQ_CST)) {
            uv_sleep(0);
            continue;
        }
        x86_apic_poll(rig->first, 0);
        while (x86_apic_acknowledge(rig->first) >= 0)
            put(rig, 0, APIC_EOI, 0);
    }
    uv_thread_join(&thread);
    assert_int_equal(rig->first->counters.interrupts, POSTS);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
    const struct CMUnitTest tests[] = {
        TEST(priorities_order_interrupts),       TEST(destinations_match_in_every_mode),
        TEST(x2apic_refuses_what_hardware_does), TEST(init_resets_and_forgets_an_earlier_sipi),
        TEST(the_pic_passes_only_through_lint0), TEST(timers_fire_on_time),
        TEST(a_skipped_eoi_holds_nothing_up),    TEST(any_reachable_state_survives_a_load),
        TEST(no_post_is_lost_between_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
