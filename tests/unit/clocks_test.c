/* The PIT, the RTC and the ACPI timer. */
#include "devices/chipset/calendar.h"
#include "devices/chipset/ticks.h"
#include "tests/unit/support/pc.h"

#include <stdlib.h>
#include <time.h>

enum { MS = 1000000 };

static void program_pit(struct pc *pc, unsigned channel, uint8_t control, uint16_t count)
{
    pc_out(pc, 0x43, 1, channel << 6 | control);
    pc_out(pc, 0x40 + channel, 1, count & 0xff);
    pc_out(pc, 0x40 + channel, 1, count >> 8);
}

static unsigned read_pit(struct pc *pc, unsigned channel)
{
    unsigned low = pc_in(pc, 0x40 + channel, 1);
    return low | pc_in(pc, 0x40 + channel, 1) << 8;
}

static unsigned edges(struct pc *pc, unsigned line)
{
    return fake_board_log(pc->board).irq_edges[line];
}

static void pit_ticks_at_its_rate_across_a_restore(void **state)
{
    struct pc *pc = *state;

    program_pit(pc, 0, 0x34, 11932);
    fake_board_advance(pc->board, 505 * MS);
    assert_int_equal(edges(pc, 0), 50);
    *state = pc = pc_restore(pc);
    fake_board_advance(pc->board, 496 * MS);
    assert_int_equal(edges(pc, 0), 50);

    program_pit(pc, 0, 0x38, 1000);
    fake_board_advance(pc->board, 500 * MS);
    assert_int_equal(edges(pc, 0), 51);

    program_pit(pc, 0, 0x34, 2);
    fake_board_advance(pc->board, MS);
    assert_int_equal(edges(pc, 0), 51 + 20);
}

static void pit_latches_and_counts_in_bcd(void **state)
{
    struct pc *pc = *state;

    program_pit(pc, 0, 0x35, 0x5000);
    fake_board_advance(pc->board, MS);
    pc_out(pc, 0x43, 1, 0xc2);
    fake_board_advance(pc->board, MS);
    assert_int_equal(pc_in(pc, 0x40, 1), 0xb5);
    assert_int_equal(read_pit(pc, 0), 0x3807);
    assert_int_equal(read_pit(pc, 0), 0x2614);
}

static void speaker_channel_calibrates_through_its_gate(void **state)
{
    struct pc *pc = *state;

    program_pit(pc, 2, 0x30, 11932);
    fake_board_advance(pc->board, 20 * MS);
    assert_int_equal(read_pit(pc, 2), 11932);
    pc_out(pc, 0x61, 1, 1);
    fake_board_advance(pc->board, 9 * MS);
    assert_int_equal(read_pit(pc, 2), 11932 - 10738);
    assert_false(pc_in(pc, 0x61, 1) & 0x20);
    fake_board_advance(pc->board, 2 * MS);
    assert_true(pc_in(pc, 0x61, 1) & 0x20);
}

static void acpi_timer_counts_24_bits(void **state)
{
    struct pc *pc = *state;
    uint64_t start = pc_in(pc, 0x608, 4);

    fake_board_advance(pc->board, 5 * NS_PER_SECOND);
    assert_int_equal(pc_in(pc, 0x608, 4), (start + 5 * 3579545) & 0xffffff);
}

static void calendar_agrees_with_the_c_library(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (unsigned i = 0; i < 20000; i++) {
        time_t seconds = (time_t)rand_r(&seed) * 100 - 50000000000 + i;
        struct calendar_date date = calendar_from_seconds(seconds);
        struct tm expected;

        gmtime_r(&seconds, &expected);
        assert_int_equal(date.year, expected.tm_year + 1900);
        assert_int_equal(date.month, expected.tm_mon + 1);
        assert_int_equal(date.day, expected.tm_mday);
        assert_int_equal(date.weekday, expected.tm_wday + 1);
        assert_int_equal(calendar_to_seconds(&date), seconds);
    }
}

static unsigned cmos_read(struct pc *pc, uint8_t index)
{
    pc_out(pc, 0x70, 1, index);
    return pc_in(pc, 0x71, 1);
}

static void cmos_write(struct pc *pc, uint8_t index, uint8_t value)
{
    pc_out(pc, 0x70, 1, index);
    pc_out(pc, 0x71, 1, value);
}

static int64_t rtc_seconds(struct pc *pc)
{
    cmos_write(pc, 0xb, 0x06);
    return calendar_to_seconds(&(struct calendar_date){
        cmos_read(pc, 0x32) * 100 + cmos_read(pc, 9), cmos_read(pc, 8), cmos_read(pc, 7),
        cmos_read(pc, 4), cmos_read(pc, 2), cmos_read(pc, 0), 0});
}

static void rtc_shows_the_hosts_time_after_a_restore(void **state)
{
    struct pc *pc = *state;
    time_t before = time(NULL);

    /* Guest time and the host's have parted, as they do while a VM is saved. */
    fake_board_advance(pc->board, 3600 * NS_PER_SECOND);
    assert_true(rtc_seconds(pc) > before + 3000);
    *state = pc = pc_restore(pc);
    assert_in_range(rtc_seconds(pc), before, time(NULL) + 1);
}

static void set_clock_to_the_end_of_a_leap_february_28(struct pc *pc, uint8_t control)
{
    static const uint8_t fields[][2] = {{0, 0x59}, {2, 0x59}, {4, 0x91},   {7, 0x28},
                                        {8, 0x02}, {9, 0x00}, {0x32, 0x20}};

    cmos_write(pc, 0xb, 0x80);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        cmos_write(pc, fields[i][0], fields[i][1]);
    fake_board_advance(pc->board, 3 * NS_PER_SECOND);
    cmos_read(pc, 0xc);
    cmos_write(pc, 0xb, control);
}

static void rtc_keeps_the_guests_setting(void **state)
{
    struct pc *pc = *state;

    set_clock_to_the_end_of_a_leap_february_28(pc, 0);
    fake_board_advance(pc->board, NS_PER_SECOND);
    assert_int_equal(cmos_read(pc, 4), 0x12);
    assert_int_equal(cmos_read(pc, 7), 0x29);
    *state = pc = pc_restore(pc);
    assert_int_equal(cmos_read(pc, 9), 0);
}

static void rtc_alarm_rings_at_its_second(void **state)
{
    struct pc *pc = *state;

    cmos_write(pc, 1, 0x04);
    cmos_write(pc, 3, 0xff);
    cmos_write(pc, 5, 0x12);
    set_clock_to_the_end_of_a_leap_february_28(pc, 0x20);
    fake_board_advance(pc->board, 4 * NS_PER_SECOND);
    assert_int_equal(edges(pc, 8), 0);
    fake_board_advance(pc->board, NS_PER_SECOND);
    assert_int_equal(edges(pc, 8), 1);
    assert_int_equal(cmos_read(pc, 0xc) & 0xa0, 0xa0);
    assert_false(fake_board_log(pc->board).irq_level[8]);
}

static void rtc_periodic_interrupt_keeps_its_rate(void **state)
{
    struct pc *pc = *state;

    cmos_read(pc, 0xc);
    cmos_write(pc, 0xb, 0x42);
    for (unsigned step = 0; step < 10000; step++) {
        fake_board_advance(pc->board, MS / 10);
        if (fake_board_log(pc->board).irq_level[8])
            assert_int_equal(cmos_read(pc, 0xc) & 0xc0, 0xc0);
    }
    assert_int_equal(edges(pc, 8), 1024);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PC_TEST(pit_ticks_at_its_rate_across_a_restore),
        PC_TEST(pit_latches_and_counts_in_bcd),
        PC_TEST(speaker_channel_calibrates_through_its_gate),
        PC_TEST(acpi_timer_counts_24_bits),
        cmocka_unit_test(calendar_agrees_with_the_c_library),
        PC_TEST(rtc_shows_the_hosts_time_after_a_restore),
        PC_TEST(rtc_keeps_the_guests_setting),
        PC_TEST(rtc_alarm_rings_at_its_second),
        PC_TEST(rtc_periodic_interrupt_keeps_its_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
