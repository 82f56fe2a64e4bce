#include "devices/layout.h"
#include "devices/pci/bus.h"
#include "tests/unit/support/pc.h"

#include <stdlib.h>

enum { SLOT = 3, MSIX_CONTROL = 0x42, MSIX_ON = 0x8000, MSIX_MASKED = 0x4000 };

struct card {
    struct device device;
    struct board *board;
    struct pci_bus *bus;
    struct pci_function *function;
};

static uint64_t echo_offset(void *device, uint64_t offset, unsigned size)
{
    (void)device, (void)size;
    return offset;
}

static void card_state(struct device *device, struct state *state)
{
    pci_function_state(((struct card *)device)->function, state, 1);
}

static const struct pci_identity identity = {0x1234, 0x5678, .uses_intx = true};
static const struct board_region_ops echo = {.read = echo_offset};

static int card_create(void **state)
{
    static const struct device_ops ops = {.name = "card", .state = card_state};
    struct card *card = *state = calloc(1, sizeof *card);
    struct error error;

    card->device.ops = &ops;
    card->board = fake_board_create(4096);
    card->bus = pci_bus_create(card->board);
    card->function = pci_function_create(card->bus, SLOT, &identity, &error);
    pci_add_bar(card->function, 0, PCI_BAR_PORTS, 32, &echo, NULL);
    pci_add_msix(card->function, 1, 40);
    pci_add_bar(card->function, 2, PCI_BAR_PREFETCHABLE, 8ull << 30, &echo, NULL);
    return 0;
}

static int card_destroy(void **state)
{
    struct card *card = *state;

    pci_bus_destroy(card->bus);
    fake_board_destroy(card->board);
    free(card);
    return 0;
}

static struct card *restore(void **state)
{
    void *old = *state;

    card_create(state);
    fake_device_round_trip(old, *state);
    card_destroy(&old);
    return *state;
}

static void bars_are_sized_assigned_and_moved(void **state)
{
    static const uint32_t masks[] = {0xffffffe1, 0xfffff000, 0x0000000c, 0xfffffffe, 0, 0};
    struct card *card = *state;
    struct error error;

    pci_bus_write(card->bus, SLOT, PCI_COMMAND, 2, 3);
    for (unsigned i = 0; i < 6; i++)
        pci_bus_write(card->bus, SLOT, PCI_BAR0 + 4 * i, 4, UINT32_MAX);
    for (unsigned i = 0; i < 6; i++)
        assert_int_equal(pci_bus_read(card->bus, SLOT, PCI_BAR0 + 4 * i, 4), masks[i]);
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, 0xfffff000, 1), 0xff);
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, 0xfffffffe00000000, 1), 0xff);

    assert_true(pci_bus_assign(card->bus, &error));
    card = restore(state);
    assert_int_equal(fake_board_read(card->board, BOARD_PORTS, 0xc007, 1), 7);
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, LAYOUT_PCI64_START + 64, 8), 64);
    pci_bus_write(card->bus, SLOT, PCI_BAR0, 4, 0xd000);
    assert_int_equal(fake_board_read(card->board, BOARD_PORTS, 0xd007, 1), 7);
    pci_bus_write(card->bus, SLOT, PCI_COMMAND, 2, 0);
    assert_int_equal(fake_board_read(card->board, BOARD_PORTS, 0xd007, 1), 0xff);
}

static void a_bar_keeps_the_width_that_it_was_saved_with(void **state)
{
    const uint64_t address = 0xe000004000;
    struct card *card = *state;

    pci_add_bar(card->function, 4, PCI_BAR_MEMORY64, 0x4000, &echo, NULL);
    pci_bus_write(card->bus, SLOT, PCI_BAR0 + 16, 4, (uint32_t)address);
    pci_bus_write(card->bus, SLOT, PCI_BAR0 + 20, 4, address >> 32);
    pci_bus_write(card->bus, SLOT, PCI_COMMAND, 2, PCI_COMMAND_MEMORY);
    for (int restores = 0; restores < 2; restores++) {
        void *old = card;
        card_create(state);
        card = *state;
        pci_add_bar(card->function, 4, PCI_BAR_MEMORY32, 0x4000, &echo, NULL);
        fake_device_round_trip(old, *state);
        card_destroy(&old);
        assert_int_equal(fake_board_read(card->board, BOARD_MMIO, address + 64, 8), 64);
    }
}

static void a_full_window_or_taken_slot_is_an_error(void **state)
{
    struct card *card = *state;
    struct error error;

    assert_null(pci_function_create(card->bus, SLOT, &identity, &error));
    pci_add_bar(card->function, 4, PCI_BAR_MEMORY32, 1 << 30, &echo, NULL);
    assert_false(pci_bus_assign(card->bus, &error));
    assert_int_equal(error.code, ERR_PCI_WINDOW_FULL);
}

static void masked_vectors_wait_and_survive_a_restore(void **state)
{
    const uint64_t entry = LAYOUT_PCI32_START + 33 * 16, pending = LAYOUT_PCI32_START + 0x800;
    struct card *card = *state;
    struct error error;

    assert_true(pci_bus_assign(card->bus, &error));
    assert_int_equal(pci_bus_read(card->bus, SLOT, MSIX_CONTROL, 2), 39);
    pci_bus_write(card->bus, SLOT, MSIX_CONTROL, 2, MSIX_ON | MSIX_MASKED);
    fake_board_write(card->board, BOARD_MMIO, entry, 8, 0xfee01000);
    fake_board_write(card->board, BOARD_MMIO, entry + 8, 4, 0x45);
    pci_msix_notify(card->function, 33);
    pci_msix_notify(card->function, 40);
    card = restore(state);
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, pending, 8), 1ull << 33);
    fake_board_write(card->board, BOARD_MMIO, entry + 12, 4, 0);
    assert_int_equal(fake_board_log(card->board).msi_count, 0);
    pci_bus_write(card->bus, SLOT, MSIX_CONTROL, 2, MSIX_ON);

    struct fake_board_log log = fake_board_log(card->board);
    assert_int_equal(log.msi_count, 1);
    assert_int_equal(log.msi_address, 0xfee01000);
    assert_int_equal(log.msi_data, 0x45);
    assert_int_equal(fake_board_read(card->board, BOARD_MMIO, pending, 8), 0);
}

static bool line_is_up(struct card *card)
{
    return fake_board_log(card->board).irq_level[pci_slot_line(SLOT)];
}

static void intx_is_shared_and_can_be_disabled(void **state)
{
    struct card *card = *state;
    struct error error;

    pci_set_intx(card->function, true);
    card = restore(state);
    struct pci_function *other = pci_function_create(card->bus, SLOT + 8, &identity, &error);
    pci_set_intx(other, true);
    pci_set_intx(other, false);
    assert_true(line_is_up(card));
    pci_bus_write(card->bus, SLOT, PCI_COMMAND, 2, PCI_COMMAND_NO_INTX);
    assert_false(line_is_up(card));
    assert_true(pci_bus_read(card->bus, SLOT, PCI_STATUS, 2) & PCI_STATUS_INTX);
    pci_bus_write(card->bus, SLOT, PCI_COMMAND, 2, 0);
    assert_true(line_is_up(card));
    pci_bus_write(card->bus, SLOT, MSIX_CONTROL, 2, MSIX_ON);
    assert_false(line_is_up(card));
}

static void random_writes_keep_the_identity_and_restore(void **state)
{
    unsigned seed = 1;

    for (unsigned round = 0; round < 50; round++) {
        struct card *card = restore(state);
        for (unsigned step = 0; step < 500; step++)
            pci_bus_write(card->bus, SLOT, rand_r(&seed) % 260, 1 << rand_r(&seed) % 4,
                          (uint32_t)rand_r(&seed) << 1 ^ step);
        assert_int_equal(pci_bus_read(card->bus, SLOT, PCI_VENDOR, 4), 0x56781234);
        assert_int_equal(pci_bus_read(card->bus, SLOT, PCI_CAPABILITIES, 4), 0x40);
    }
}

#define CARD_TEST(function) cmocka_unit_test_setup_teardown(function, card_create, card_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CARD_TEST(bars_are_sized_assigned_and_moved),
        CARD_TEST(a_bar_keeps_the_width_that_it_was_saved_with),
        CARD_TEST(a_full_window_or_taken_slot_is_an_error),
        CARD_TEST(masked_vectors_wait_and_survive_a_restore),
        CARD_TEST(intx_is_shared_and_can_be_disabled),
        CARD_TEST(random_writes_keep_the_identity_and_restore),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
