/* Shared by the files of devices/pci/ alone. */
#pragma once

#include "devices/pci/bus.h"

enum { PCI_BARS = 6, PCI_MSIX_ENTRY_WORDS = 4 };

struct pci_bar {
    enum pci_bar_kind kind;
    uint64_t size; /* 0 if there is none */
    uint64_t address;
    struct board_region *region;
};

struct pci_msix {
    unsigned capability; /* 0 if there is none */
    unsigned vectors;
    uint32_t table[PCI_MSIX_MAX_VECTORS][PCI_MSIX_ENTRY_WORDS];
    uint32_t pending[PCI_MSIX_MAX_VECTORS / 32];
};

struct pci_config_window {
    unsigned offset, size;
    const struct board_region_ops *ops;
    void *device;
};

struct pci_function {
    struct pci_bus *bus;
    unsigned slot;
    unsigned capabilities_end, last_link;
    struct pci_config_window window;

    uv_mutex_t lock;
    uint8_t config[PCI_CONFIG_SIZE], writable[PCI_CONFIG_SIZE];
    struct pci_bar bars[PCI_BARS];
    struct pci_msix msix;
    bool intx_level, intx_driven;
};

struct pci_bus {
    struct board *board;
    struct pci_function *functions[PCI_SLOTS];

    uv_mutex_t lock;
    uint32_t asserting[PCI_INTX_LINES]; /* a bit per slot */
};

void pci_bus_drive_intx(struct pci_bus *bus, unsigned slot, bool level);

uint32_t pci_function_read(struct pci_function *function, unsigned offset, unsigned size);
void pci_function_write(struct pci_function *function, unsigned offset, unsigned size,
                        uint32_t value);

/* These three need the function's lock. */
bool pci_msix_is_on(const struct pci_function *function);
void pci_msix_send_pending(struct pci_function *function);
void pci_msix_state(struct pci_function *function, struct state *state);
