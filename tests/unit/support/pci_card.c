#include "tests/unit/support/pci_card.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { CAPABILITY_MSIX = 0x11, MSIX_ON = 0x8000 };

struct pci_card pci_card_create(struct board *board)
{
    return (struct pci_card){.board = board, .bus = pci_bus_create(board)};
}

void pci_card_destroy(struct pci_card *card)
{
    card->device->ops->destroy(card->device);
    pci_bus_destroy(card->bus);
    fake_board_destroy(card->board);
}

static uint32_t config(const struct pci_card *card, unsigned offset, unsigned size)
{
    return pci_bus_read(card->bus, PCI_CARD_SLOT, offset, size);
}

static uint64_t bar(const struct pci_card *card, unsigned index)
{
    return config(card, PCI_BAR0 + 4 * index, 4) & ~15U;
}

unsigned pci_card_capability(const struct pci_card *card, uint8_t id, int kind)
{
    unsigned at = config(card, PCI_CAPABILITIES, 1);
    while (at && (config(card, at, 1) != id || (kind >= 0 && (int)config(card, at + 3, 1) != kind)))
        at = config(card, at + 1, 1);
    assert_int_not_equal(at, 0);
    return at;
}

void pci_card_start(struct pci_card *card, unsigned register_bar, bool msix)
{
    assert_non_null(card->device);
    assert_true(pci_bus_assign(card->bus, &(struct error){0}));
    pci_bus_write(card->bus, PCI_CARD_SLOT, PCI_COMMAND, 2,
                  PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    card->registers = bar(card, register_bar);
    card->device->ops->resume(card->device);
    if (!msix)
        return;
    unsigned at = pci_card_capability(card, CAPABILITY_MSIX, -1);
    uint64_t table = bar(card, config(card, at + 4, 4) & 7);
    for (uint64_t vector = 0; vector <= (config(card, at + 2, 2) & 0x7ff); vector++) {
        fake_board_write(card->board, BOARD_MMIO, table + 16 * vector, 4, 0xfee00000);
        fake_board_write(card->board, BOARD_MMIO, table + 16 * vector + 8, 4, vector);
        fake_board_write(card->board, BOARD_MMIO, table + 16 * vector + 12, 4, 0);
    }
    pci_bus_write(card->bus, PCI_CARD_SLOT, at + 2, 2, MSIX_ON);
}

void pci_card_move(struct pci_card *card, struct pci_card next)
{
    fake_device_round_trip(card->device, next.device);
    next.registers = card->registers;
    pci_card_destroy(card);
    *card = next;
}

uint64_t pci_card_read(const struct pci_card *card, uint64_t offset, unsigned size)
{
    return fake_board_read(card->board, BOARD_MMIO, card->registers + offset, size);
}

void pci_card_write(const struct pci_card *card, uint64_t offset, unsigned size, uint64_t value)
{
    fake_board_write(card->board, BOARD_MMIO, card->registers + offset, size, value);
}

bool pci_card_intx(const struct pci_card *card)
{
    return fake_board_log(card->board).irq_level[pci_slot_line(PCI_CARD_SLOT)];
}
