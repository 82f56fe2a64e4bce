#include "devices/layout.h"
#include "vmm/board.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static uint64_t probe_read(void *device, uint64_t offset, unsigned size)
{
    (void)size;
    return *(uint64_t *)device + offset;
}

static void probe_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    (void)size;
    *(uint64_t *)device = value + offset;
}

static const struct board_region_ops probe = {probe_read, probe_write};

static void the_smallest_region_that_holds_an_access_takes_it(void **state)
{
    (void)state;
    struct bus bus = {0};
    uint64_t outer = 0x1100, inner = 0x22;
    bus_add(&bus, 0xcf8, 8, &probe, &outer);
    bus_add(&bus, 0xcf9, 1, &probe, &inner);
    assert_int_equal(bus_read(&bus, 0xcf9, 1), 0x22);
    assert_int_equal(bus_read(&bus, 0xcf9, 2), 0x1101);
    assert_int_equal(bus_read(&bus, 0xcfc, 1), 0x04);
    assert_int_equal(bus_read(&bus, 0xcfe, 4), 0xffffffff);
    bus_write(&bus, 0xcfa, 1, 0x1230);
    assert_int_equal(outer, 0x32);
}

static void regions_move_and_never_wrap(void **state)
{
    (void)state;
    struct bus bus = {0};
    uint64_t value = 0;
    struct board_region *region = bus_add(&bus, BOARD_UNMAPPED, 0x1000, &probe, &value);
    assert_int_equal(bus_read(&bus, UINT64_MAX, 1), 0xff);
    assert_int_equal(bus_read(&bus, 0, 1), 0xff);
    region->address = UINT64_MAX - 0xf;
    assert_int_equal(bus_read(&bus, 0, 1), 0xff);
    region->address = 0x5000;
    assert_int_equal(bus_read(&bus, 0x5ff8, 8), 0xff8);
}

static void ram_is_found_only_inside_its_two_runs(void **state)
{
    (void)state;
    struct memory memory = {0};
    const uint64_t low = LAYOUT_LOW_RAM_LIMIT, high = 1 << 20;
    assert_true(memory_open(&memory, low + high, NULL, 0, &(struct error){0}));
    assert_int_equal((uintptr_t)memory.base % (2 << 20), 0);
    assert_ptr_equal(memory_at(&memory, low - 8, 8), memory.base + low - 8);
    assert_ptr_equal(memory_at(&memory, LAYOUT_HIGH_RAM, high), memory.base + low);
    const uint64_t outside[][2] = {{low - 8, 9},
                                   {low, 1},
                                   {LAYOUT_HIGH_RAM - 1, 2},
                                   {LAYOUT_HIGH_RAM + 1, high},
                                   {LAYOUT_HIGH_RAM + high, 1},
                                   {8, UINT64_MAX},
                                   {LAYOUT_HIGH_RAM + 8, UINT64_MAX},
                                   {UINT64_MAX, 2}};
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++)
        assert_null(memory_at(&memory, outside[i][0], outside[i][1]));
    memory_close(&memory);
}

struct alarm {
    struct timers timers;
    uv_sem_t rang;
    uint64_t rang_at;
};

static void alarm_ring(void *device)
{
    struct alarm *alarm = device;
    alarm->rang_at = timers_now(&alarm->timers);
    uv_sem_post(&alarm->rang);
}

/* A lost wake-up would leave the thread asleep until the distant deadline. */
static void timers_are_never_early_or_lost(void **state)
{
    (void)state;
    struct alarm alarm = {0};
    uv_sem_init(&alarm.rang, 0);
    assert_true(timers_start(&alarm.timers, &(struct error){0}));
    struct board_timer *distant = timers_add(&alarm.timers, alarm_ring, &alarm);
    struct board_timer *soon = timers_add(&alarm.timers, alarm_ring, &alarm);
    timers_set(distant, BOARD_NEVER - 1);
    timers_run_clock(&alarm.timers);
    timers_enable(&alarm.timers, true);
    unsigned seed = 3;
    for (unsigned round = 0; round < 500; round++) {
        uint64_t deadline = timers_now(&alarm.timers) + rand_r(&seed) % 50000;
        timers_set(soon, deadline);
        uv_sem_wait(&alarm.rang);
        assert_true(alarm.rang_at >= deadline);
    }
    timers_stop(&alarm.timers);
    assert_int_not_equal(uv_sem_trywait(&alarm.rang), 0);
    uv_sem_destroy(&alarm.rang);
}

static void time_and_timers_stand_still_while_paused(void **state)
{
    (void)state;
    const uint64_t restored = UINT64_C(1) << 60;
    struct alarm alarm = {0};
    uv_sem_init(&alarm.rang, 0);
    assert_true(timers_start(&alarm.timers, &(struct error){0}));
    timers_freeze_clock(&alarm.timers, restored);
    timers_set(timers_add(&alarm.timers, alarm_ring, &alarm), restored);
    uv_sleep(20);
    assert_int_equal(timers_now(&alarm.timers), restored);
    assert_int_not_equal(uv_sem_trywait(&alarm.rang), 0);
    uint64_t before = uv_hrtime();
    timers_run_clock(&alarm.timers);
    timers_enable(&alarm.timers, true);
    uv_sem_wait(&alarm.rang);
    assert_in_range(alarm.rang_at, restored, restored + uv_hrtime() - before);
    timers_stop(&alarm.timers);
    uv_sem_destroy(&alarm.rang);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_smallest_region_that_holds_an_access_takes_it),
        cmocka_unit_test(regions_move_and_never_wrap),
        cmocka_unit_test(ram_is_found_only_inside_its_two_runs),
        cmocka_unit_test(timers_are_never_early_or_lost),
        cmocka_unit_test(time_and_timers_stand_still_while_paused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
