/* The virtio core, through its simplest device. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "devices/virtio/rng.h"
#include "tests/unit/support/split_ring.h"

#include <cmocka.h>

enum { RAM = 0x10000, RING_AT = 0x1000, TABLE_AT = 0x5000, DATA_AT = 0x8000, SIZE = 8 };
enum { ISR_AT = 0x1000, CAPABILITY_WINDOW = 5 };

struct rig {
    struct pci_card card;
    struct split_ring ring;
};

static struct pci_card new_card(struct board *board)
{
    struct pci_card card = pci_card_create(board);
    card.device = virtio_rng_create(board, card.bus, PCI_CARD_SLOT, &(struct error){0});
    return card;
}

static void start(struct rig *rig, uint32_t features)
{
    split_negotiate(&rig->card, features);
    rig->ring = split_ring_create(&rig->card, 0, SIZE, RING_AT);
    pci_card_write(&rig->card, COMMON_STATUS, 1, STATUS_RUNNING);
}

static int set_up(void **state)
{
    struct rig *rig = calloc(1, sizeof *rig);
    rig->card = new_card(fake_board_create(RAM));
    pci_card_start(&rig->card, 0, *state == NULL);
    start(rig, SPLIT_EVENT_INDEX);
    *state = rig;
    return 0;
}

static int tear_down(void **state)
{
    pci_card_destroy(&((struct rig *)*state)->card);
    free(*state);
    return 0;
}

static void restore(struct rig *rig)
{
    pci_card_move(&rig->card, new_card(fake_board_clone(rig->card.board)));
}

static void offer(struct rig *rig, uint16_t head)
{
    split_ring_descriptors(&rig->ring)[head] =
        (struct split_descriptor){DATA_AT + 64 * head, 64, SPLIT_WRITE, 0};
    split_ring_offer(&rig->ring, head);
}

static void assert_served(struct rig *rig, uint16_t expected, uint32_t size)
{
    uint16_t head = 0;
    uint32_t written = 0;
    assert_true(split_ring_take(&rig->ring, &head, &written));
    assert_int_equal(head, expected);
    assert_int_equal(written, size);
}

static unsigned interrupts(const struct rig *rig)
{
    return fake_board_log(rig->card.board).msi_count;
}

static unsigned status(const struct rig *rig)
{
    return (unsigned)pci_card_read(&rig->card, COMMON_STATUS, 1);
}

static void a_batch_gets_random_bytes_and_one_interrupt(void **state)
{
    struct rig *rig = *state;
    for (int head = 0; head < SIZE; head++)
        offer(rig, head);
    split_ring_kick(&rig->ring);
    for (int head = 0; head < SIZE; head++)
        assert_served(rig, head, 64);
    const char *data = board_ram(rig->card.board, DATA_AT, 128);
    assert_memory_not_equal(data, data + 64, 64);
    assert_int_equal(interrupts(rig), 1);
    assert_int_equal(fake_board_log(rig->card.board).msi_data, 1);
    assert_true(fake_board_log(rig->card.board).bytes_written > SIZE * 64);
}

static void event_indexes_hold_back_interrupts_as_they_wrap(void **state)
{
    struct rig *rig = *state;
    for (unsigned i = 0; i < 66000; i++) {
        *split_ring_used_event(&rig->ring) = (uint16_t)(i | 3);
        split_ring_descriptors(&rig->ring)[0] = (struct split_descriptor){0, 0, SPLIT_WRITE, 0};
        split_ring_offer(&rig->ring, 0);
        split_ring_kick(&rig->ring);
        assert_served(rig, 0, 0);
    }
    assert_int_equal(interrupts(rig), 66000 / 4);
}

static void without_event_indexes_a_flag_holds_them_back(void **state)
{
    struct rig *rig = *state;
    start(rig, 0);
    for (uint16_t quiet = 0; quiet < 2; quiet++) {
        board_ram_write(rig->card.board, RING_AT + SPLIT_AVAILABLE_AT, &quiet, 2);
        offer(rig, 0);
        split_ring_notify(&rig->ring);
        assert_served(rig, 0, 64);
        assert_int_equal(interrupts(rig), 1);
    }
}

static void a_chain_may_end_in_an_indirect_table(void **state)
{
    struct rig *rig = *state;
    const struct split_descriptor table[] = {{DATA_AT + 100, 10, SPLIT_WRITE | SPLIT_NEXT, 1},
                                             {DATA_AT + 200, 20, SPLIT_WRITE, 0}};
    board_ram_write(rig->card.board, TABLE_AT + 1, table, sizeof table);
    struct split_descriptor *descriptors = split_ring_descriptors(&rig->ring);
    descriptors[5] = (struct split_descriptor){DATA_AT, 3, SPLIT_WRITE | SPLIT_NEXT, 2};
    descriptors[2] = (struct split_descriptor){TABLE_AT + 1, sizeof table, SPLIT_INDIRECT, 0};
    split_ring_offer(&rig->ring, 5);
    split_ring_kick(&rig->ring);
    assert_served(rig, 5, 33);
}

static void assert_needs_reset_and_recovers(struct rig *rig)
{
    assert_int_equal(status(rig), STATUS_RUNNING | STATUS_NEEDS_RESET);
    restore(rig);
    assert_int_equal(status(rig), STATUS_RUNNING | STATUS_NEEDS_RESET);
    start(rig, SPLIT_EVENT_INDEX);
    offer(rig, 1);
    split_ring_kick(&rig->ring);
    assert_served(rig, 1, 64);
}

static void a_malformed_queue_needs_a_reset(void **state)
{
    static const struct split_descriptor chains[][2] = {
        {{DATA_AT, 1, SPLIT_NEXT, 1}, {DATA_AT, 1, SPLIT_NEXT, 0}},      /* a loop */
        {{DATA_AT, 1, SPLIT_NEXT, SIZE}},                                /* out of the table */
        {{RAM - 1, 2, SPLIT_WRITE, 0}},                                  /* out of RAM */
        {{UINT64_MAX, 2, SPLIT_WRITE, 0}},                               /* around it */
        {{DATA_AT, 1, SPLIT_WRITE | SPLIT_NEXT, 1}, {DATA_AT, 1, 0, 0}}, /* read after write */
        {{RING_AT, 16, SPLIT_INDIRECT, 0}},                              /* nested */
        {{TABLE_AT, 17, SPLIT_INDIRECT, 0}},                             /* part of a descriptor */
        {{TABLE_AT, 0, SPLIT_INDIRECT, 0}},                              /* an empty table */
        {{TABLE_AT, 0x8000, SPLIT_INDIRECT, 0}},                         /* a huge one */
    };
    struct rig *rig = *state;
    for (size_t i = 0; i < sizeof chains / sizeof *chains; i++) {
        unsigned before = interrupts(rig);
        memcpy(split_ring_descriptors(&rig->ring), chains[i], sizeof chains[i]);
        split_ring_offer(&rig->ring, 0);
        offer(rig, 3);
        split_ring_kick(&rig->ring);
        assert_false(split_ring_take(&rig->ring, &(uint16_t){0}, &(uint32_t){0}));
        assert_int_equal(interrupts(rig), before + 1);
        assert_int_equal(fake_board_log(rig->card.board).msi_data, 0);
        assert_needs_reset_and_recovers(rig);
    }
    split_ring_offer(&rig->ring, SIZE);
    split_ring_kick(&rig->ring);
    assert_needs_reset_and_recovers(rig);

    for (int i = 0; i <= SIZE; i++)
        offer(rig, 0);
    split_ring_kick(&rig->ring);
    assert_needs_reset_and_recovers(rig);

    split_negotiate(&rig->card, 0);
    split_ring_create(&rig->card, 0, SIZE, RAM - 0x2000);
    pci_card_write(&rig->card, COMMON_STATUS, 1, STATUS_RUNNING);
    assert_needs_reset_and_recovers(rig);
}

static void unknown_features_are_refused(void **state)
{
    struct rig *rig = *state;
    start(rig, 1);
    assert_int_equal(status(rig), 3);
}

static void a_selector_past_the_last_queue_restores(void **state)
{
    struct rig *rig = *state;
    pci_card_write(&rig->card, COMMON_QUEUE_SELECT, 2, 1);
    restore(rig);
    assert_int_equal(pci_card_read(&rig->card, COMMON_QUEUE_SELECT, 2), 1);
    assert_int_equal(pci_card_read(&rig->card, COMMON_QUEUE_SIZE, 2), 0);
}

static void a_restore_finds_chains_that_were_never_announced(void **state)
{
    struct rig *rig = *state;
    offer(rig, 4);
    restore(rig);
    assert_served(rig, 4, 64);
    assert_int_equal(interrupts(rig), 1);
}

static void the_pin_stays_up_until_the_status_is_read(void **state)
{
    struct rig *rig = *state;
    offer(rig, 0);
    split_ring_kick(&rig->ring);
    assert_true(pci_card_intx(&rig->card));
    restore(rig);
    assert_int_equal(pci_card_read(&rig->card, ISR_AT, 1), 1);
    assert_false(pci_card_intx(&rig->card));
}

static void configuration_space_has_a_window_on_the_registers(void **state)
{
    struct rig *rig = *state;
    unsigned at = pci_card_capability(&rig->card, PCI_CAPABILITY_VENDOR, CAPABILITY_WINDOW);
    pci_bus_write(rig->card.bus, PCI_CARD_SLOT, at + 8, 4, COMMON_STATUS);
    pci_bus_write(rig->card.bus, PCI_CARD_SLOT, at + 12, 4, 1);
    assert_int_equal(pci_bus_read(rig->card.bus, PCI_CARD_SLOT, at + 16, 1), STATUS_RUNNING);
    pci_bus_write(rig->card.bus, PCI_CARD_SLOT, at + 16, 1, 0);
    assert_int_equal(status(rig), 0);
}

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_batch_gets_random_bytes_and_one_interrupt),
        RIG_TEST(event_indexes_hold_back_interrupts_as_they_wrap),
        RIG_TEST(without_event_indexes_a_flag_holds_them_back),
        RIG_TEST(a_chain_may_end_in_an_indirect_table),
        RIG_TEST(a_malformed_queue_needs_a_reset),
        RIG_TEST(unknown_features_are_refused),
        RIG_TEST(a_selector_past_the_last_queue_restores),
        RIG_TEST(a_restore_finds_chains_that_were_never_announced),
        RIG_TEST(configuration_space_has_a_window_on_the_registers),
        cmocka_unit_test_prestate_setup_teardown(the_pin_stays_up_until_the_status_is_read, set_up,
                                                 tear_down, "no MSI-X"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
