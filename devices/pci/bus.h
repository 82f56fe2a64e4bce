/* The bus as the host bridge and firmware see it. */
#pragma once

#include "devices/pci/pci.h"

enum {
    PCI_SLOTS = 32,
    PCI_CONFIG_SIZE = 256,
    PCI_INTX_FIRST_LINE = 16,
    PCI_INTX_LINES = 8,
};

enum pci_register {
    PCI_VENDOR = 0x00,
    PCI_DEVICE = 0x02,
    PCI_COMMAND = 0x04,
    PCI_STATUS = 0x06,
    PCI_REVISION = 0x08,
    PCI_CACHE_LINE_SIZE = 0x0c,
    PCI_BAR0 = 0x10,
    PCI_SUBSYSTEM_VENDOR = 0x2c,
    PCI_SUBSYSTEM = 0x2e,
    PCI_CAPABILITIES = 0x34,
    PCI_INTERRUPT_LINE = 0x3c,
    PCI_INTERRUPT_PIN = 0x3d,
    PCI_HEADER_END = 0x40,
};

enum {
    PCI_COMMAND_PORTS = 1 << 0,
    PCI_COMMAND_MEMORY = 1 << 1,
    PCI_COMMAND_MASTER = 1 << 2,
    PCI_COMMAND_NO_INTX = 1 << 10,
    PCI_STATUS_INTX = 1 << 3,
    PCI_STATUS_CAPABILITIES = 1 << 4,
};

struct pci_bus *pci_bus_create(struct board *board); /* NULL when out of memory */
void pci_bus_destroy(struct pci_bus *bus);

/* Configuration accesses of up to four bytes within one doubleword. Others, and those to an empty
 * slot, read as ones and write nothing. */
uint32_t pci_bus_read(struct pci_bus *bus, unsigned slot, unsigned offset, unsigned size);
void pci_bus_write(struct pci_bus *bus, unsigned slot, unsigned offset, unsigned size,
                   uint32_t value);

/* The board line that a slot's INTA drives, and the PIC line that firmware routes it to. */
unsigned pci_slot_line(unsigned slot);
unsigned pci_line_legacy_irq(unsigned line);

/* Places every BAR in its window, turns decoding on and fills in the interrupt lines. */
bool pci_bus_assign(struct pci_bus *bus, struct error *error);
