/* Power management, the ACPI tables, and properties of the whole chipset. */
#include "devices/bytes.h"
#include "devices/chipset/acpi_tables.h"
#include "devices/layout.h"
#include "tests/unit/support/pc.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

static void each_way_of_ending_is_told_apart(void **state)
{
    static const struct {
        uint16_t port, size, harmless, value;
        enum board_event event;
    } cases[] = {
        {0x604, 2, 0x3400, 0x2000, BOARD_POWER_OFF}, {0xcf9, 1, 0x02, 0x06, BOARD_REBOOT},
        {0x64, 1, 0xff, 0xfe, BOARD_REBOOT},         {0x92, 1, 0x02, 0x03, BOARD_REBOOT},
        {0x505, 1, 0x02, 0x01, BOARD_PANIC},
    };
    struct pc *pc = *state;

    pc_out(pc, 0xcf8, 4, 0x80000400); /* covers port 0xcf9 without meaning it */
    for (unsigned i = 0; i < sizeof cases / sizeof *cases; i++) {
        pc_out(pc, cases[i].port, cases[i].size, cases[i].harmless);
        assert_int_equal(fake_board_log(pc->board).event_count, i);
        pc_out(pc, cases[i].port, cases[i].size, cases[i].value);
        assert_int_equal(fake_board_log(pc->board).event_count, i + 1);
        assert_int_equal(fake_board_log(pc->board).event, cases[i].event);
    }
}

static bool sci(struct pc *pc)
{
    return fake_board_log(pc->board).irq_level[9];
}

static void power_button_raises_the_sci_until_cleared(void **state)
{
    struct pc *pc = *state;

    chipset_press_power_button(pc->chipset);
    assert_false(sci(pc));
    *state = pc = pc_restore(pc);
    pc_out(pc, 0x602, 2, 0x100);
    assert_true(sci(pc));
    assert_int_equal(pc_in(pc, 0x600, 2), 0x100);
    pc_out(pc, 0x600, 2, 0x100);
    assert_false(sci(pc));
}

static uint64_t generation(struct pc *pc)
{
    return fake_board_read(pc->board, BOARD_MMIO, LAYOUT_GENERATION_ID + 8, 8);
}

static void generation_changes_only_when_asked(void **state)
{
    struct pc *pc = *state;
    uint64_t first = generation(pc);
    struct error error;

    pc_out(pc, 0x621, 1, 1);
    *state = pc = pc_restore(pc);
    assert_int_equal(generation(pc), first);
    assert_true(chipset_new_generation(pc->chipset, &error));
    assert_int_not_equal(generation(pc), first);
    assert_true(sci(pc));
    pc_out(pc, 0x620, 1, 1);
    assert_false(sci(pc));
}

static bool lacks_entropy;

/* Takes the place of libuv's. */
int uv_random(uv_loop_t *loop, uv_random_t *req, void *buf, size_t buflen, unsigned flags,
              uv_random_cb cb)
{
    (void)loop, (void)req, (void)cb;
    return !lacks_entropy && getrandom(buf, buflen, flags) == (ssize_t)buflen ? 0 : UV_EIO;
}

static void a_generation_that_cannot_be_drawn_is_reported(void **state)
{
    struct pc *pc = *state;
    struct error error;

    pc_out(pc, 0x621, 1, 1);
    lacks_entropy = true;
    bool drawn = chipset_new_generation(pc->chipset, &error);
    lacks_entropy = false;
    assert_false(drawn);
    assert_int_equal(error.code, ERR_NO_ENTROPY);
    assert_false(sci(pc));
}

static void configuration_space_has_two_doors(void **state)
{
    struct pc *pc = *state;

    pc_out(pc, 0xcf8, 4, 0x8000f800);
    assert_int_equal(pc_in(pc, 0xcfe, 2), 0x2918);
    pc_out(pc, 0xcf8, 4, 0x8001f800);
    assert_int_equal(pc_in(pc, 0xcfc, 4), UINT32_MAX);
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, LAYOUT_ECAM, 4), UINT32_MAX);
    pc_out(pc, 0xcf8, 4, 0x80000060);
    pc_out(pc, 0xcfc, 4, 0xe0000001);
    *state = pc = pc_restore(pc);
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, 0xe0000000, 4), 0x29c08086);
    assert_int_equal(fake_board_read(pc->board, BOARD_MMIO, 0xe0001000, 4), UINT32_MAX);
}

/* Disassembles the table, and compiles that again with warnings as errors: but for the two about
 * what macOS needs, Processor objects and an _ADR beside a _HID. */
static void check_with_iasl(const uint8_t *table)
{
    char folder[] = "/tmp/berth-acpi-XXXXXX", text[512];
    size_t size = bytes_load(table + 4, 4);

    assert_int_equal(bytes_checksum(table, size), 0);
    assert_non_null(mkdtemp(folder));
    snprintf(text, sizeof text, "%s/t.dat", folder);
    FILE *file = fopen(text, "wb");
    assert_int_equal(fwrite(table, 1, size, file), size);
    fclose(file);
    snprintf(text, sizeof text,
             "cd %s && { iasl -d t.dat && iasl -we -vw 3168 -vw 3073 t.dsl; } >log 2>&1 && "
             "! grep -E '[*]{4}|Incorrect|^(Firmware )?(Warning|Error)' t.dsl log; "
             "status=$?; [ $status = 0 ] || cat log; rm -r %s; exit $status",
             folder, folder);
    assert_int_equal(system(text), 0);
}

static const uint8_t *follow(struct pc *pc, const uint8_t *pointer, const char *signature)
{
    const uint8_t *table = board_ram(pc->board, bytes_load(pointer, 4), 36);

    assert_non_null(table);
    assert_memory_equal(table, signature, 4);
    return table;
}

static void tables_are_linked_and_pass_iasl(void **state)
{
    static const char *const signatures[] = {"FACP", "APIC", "MCFG", "HPET", "WAET"};
    static const struct {
        unsigned cpus, tables;
        struct platform platform;
    } machines[] = {
        {1, 3, {.profile = PROFILE_LINUX}},
        {64, 3, {PROFILE_LINUX, .keyboard = true, .vga = true}},
        {64, 5, {PROFILE_WINDOWS, .keyboard = true, .vga = true}},
        {64, 4, {PROFILE_MACOS, .keyboard = true, .smc = true}},
    };
    struct error error;

    (void)state;
    for (size_t n = 0; n < sizeof machines / sizeof *machines; n++) {
        struct pc *pc = pc_create_platform(machines[n].cpus, machines[n].platform);
        assert_true(chipset_prepare_direct_boot(pc->chipset, &error));
        const uint8_t *rsdp = board_ram(pc->board, LAYOUT_ACPI_TABLES, ACPI_RSDP_SIZE);
        assert_int_equal(bytes_checksum(rsdp, 20) | bytes_checksum(rsdp, ACPI_RSDP_SIZE), 0);
        const uint8_t *rsdt = follow(pc, rsdp + 16, "RSDT"), *xsdt = follow(pc, rsdp + 24, "XSDT");
        check_with_iasl(rsdt);
        check_with_iasl(xsdt);
        for (unsigned i = 0; i < machines[n].tables; i++) {
            check_with_iasl(follow(pc, xsdt + 36 + 8 * i, signatures[i]));
            follow(pc, rsdt + 36 + 4 * i, signatures[i]);
        }
        const uint8_t *fadt = follow(pc, xsdt + 36, "FACP");
        follow(pc, fadt + 36, "FACS");
        check_with_iasl(follow(pc, fadt + 40, "DSDT"));
        pc_destroy(pc);
    }
}

static void poke_at_random(struct pc *pc, unsigned *seed)
{
    static const uint16_t ports[][2] = {{0x20, 2}, {0xa0, 2},  {0x4d0, 2},    {0x40, 4}, {0x61, 1},
                                        {0x70, 2}, {0xcf8, 8}, {0x600, 0x24}, {0x70, 2}};
    const uint16_t *range = ports[rand_r(seed) % 9];
    unsigned port = range[0] + rand_r(seed) % range[1];
    unsigned size = rand_r(seed) % 4 ? 1 : 2 << rand_r(seed) % 2;
    uint32_t value = (uint32_t)rand_r(seed) << 1 ^ rand_r(seed);

    switch (rand_r(seed) % 12) {
    case 0: fake_board_advance(pc->board, value % 1000000); break;
    case 1: chipset_set_irq(pc->chipset, value % 24, value & 64); break;
    case 2: chipset_pic_acknowledge(pc->chipset); break;
    case 3: fake_board_write(pc->board, BOARD_MMIO, LAYOUT_IOAPIC + port % 5 * 16, 4, value); break;
    case 4: pc_out(pc, 0xcf8, 4, 0x80000000 | (value & 0xfc) | (value & 1 ? 0xf800 : 0)); break;
    case 5: pc_out(pc, 0x70, 1, value % 14); break;
    case 6: pc_in(pc, port, size); break;
    default: pc_out(pc, port, size, value);
    }
}

static void whatever_a_guest_reaches_restores(void **state)
{
    unsigned seed = 2;

    for (unsigned round = 0; round < 20; round++) {
        for (unsigned step = 0; step < 3000; step++)
            poke_at_random(*state, &seed);
        *state = pc_restore(*state);
    }
}

static void a_damaged_state_is_refused_or_harmless(void **state)
{
    unsigned seed = 3, refused = 0;
    struct error error;
    size_t size;

    for (unsigned step = 0; step < 3000; step++)
        poke_at_random(*state, &seed);
    uint8_t *bytes = fake_device_save(chipset_device(((struct pc *)*state)->chipset), &size);
    for (unsigned round = 0; round < 600; round++) {
        struct pc *pc = pc_create(2);
        size_t place = rand_r(&seed) % size;
        uint8_t change = 1 + rand_r(&seed) % 255;

        bytes[place] ^= change;
        if (fake_device_load(chipset_device(pc->chipset), bytes, size, &error))
            for (unsigned step = 0; step < 200; step++)
                poke_at_random(pc, &seed);
        else
            refused++;
        bytes[place] ^= change;
        pc_destroy(pc);
    }
    assert_in_range(refused, 100, 500);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PC_TEST(each_way_of_ending_is_told_apart),
        PC_TEST(power_button_raises_the_sci_until_cleared),
        PC_TEST(generation_changes_only_when_asked),
        PC_TEST(a_generation_that_cannot_be_drawn_is_reported),
        PC_TEST(configuration_space_has_two_doors),
        cmocka_unit_test(tables_are_linked_and_pass_iasl),
        PC_TEST(whatever_a_guest_reaches_restores),
        PC_TEST(a_damaged_state_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
