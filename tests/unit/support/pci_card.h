/* One PCI device on a fake board, as a driver sees it. */
#pragma once

#include "devices/pci/bus.h"
#include "tests/unit/support/fake_board.h"

enum { PCI_CARD_SLOT = 3 };

struct pci_card {
    struct board *board;
    struct pci_bus *bus;
    struct device *device; /* the test makes it, in PCI_CARD_SLOT */
    uint64_t registers;
};

struct pci_card pci_card_create(struct board *board);
void pci_card_destroy(struct pci_card *card); /* with the board */

/* Places the BARs, resumes the device and, with `msix`, unmasks every vector, its number as data.
 */
void pci_card_start(struct pci_card *card, unsigned register_bar, bool msix);

/* Moves the device's state to `next`, which is on a clone of the board, and takes its place. */
void pci_card_move(struct pci_card *card, struct pci_card next);

uint64_t pci_card_read(const struct pci_card *card, uint64_t offset, unsigned size);
void pci_card_write(const struct pci_card *card, uint64_t offset, unsigned size, uint64_t value);
bool pci_card_intx(const struct pci_card *card);

/* The first capability with this id whose fourth byte is `kind`; any, for a negative `kind`. */
unsigned pci_card_capability(const struct pci_card *card, uint8_t id, int kind);
