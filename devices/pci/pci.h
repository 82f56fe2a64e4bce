/* One PCI bus of single-function devices. This layer owns configuration space, BAR decoding, MSI-X
 * and INTx; a device supplies its identity and the handlers behind its BARs.
 *
 * The pci_add_ calls belong to a device's create function. The rest may be called from any thread,
 * with the device's own lock held: this layer never calls a device while holding a lock. */
#pragma once

#include "devices/device.h"

struct pci_bus;
struct pci_function;

enum {
    PCI_FIRST_FREE_SLOT = 1, /* slots 0 and 31 are the chipset's */
    PCI_LAST_FREE_SLOT = 30,
    PCI_MSIX_MAX_VECTORS = 128,
    PCI_CAPABILITY_VENDOR = 0x09,
};

struct pci_identity {
    uint16_t vendor, device, subsystem_vendor, subsystem;
    uint32_t class_code; /* class, subclass and interface, as in 0x010802 */
    uint8_t revision;
    bool uses_intx;
};

/* The bus frees its functions. NULL if the slot is taken or does not exist. */
struct pci_function *pci_function_create(struct pci_bus *bus, unsigned slot,
                                         const struct pci_identity *identity, struct error *error);

enum pci_bar_kind {
    PCI_BAR_PORTS,
    PCI_BAR_MEMORY32,
    /* The 64-bit kinds also take the next index. Firmware may place them out of its own reach, so
     * they do not suit the registers of a device that it boots from. */
    PCI_BAR_MEMORY64,
    PCI_BAR_PREFETCHABLE, /* 64-bit, and placed in the window above RAM */
};

/* `size` is a power of two. The handlers get offsets into the BAR. */
void pci_add_bar(struct pci_function *function, unsigned index, enum pci_bar_kind kind,
                 uint64_t size, const struct board_region_ops *ops, void *device);

/* A BAR that is a window: see board_region_make_window(). */
struct board_region *pci_add_memory_window(struct pci_function *function, unsigned index,
                                           enum pci_bar_kind kind, uint64_t size,
                                           const struct board_region_ops *ops, void *device);

/* See board_region_mark_doorbells(). */
void pci_mark_doorbells(struct pci_function *function, unsigned index,
                        struct board_doorbells doorbells);

/* Adds a read-only capability and returns its offset. `body` follows the id and next bytes. */
unsigned pci_add_capability(struct pci_function *function, uint8_t id, const void *body,
                            size_t size);

/* Hands the guest's accesses to a range of configuration space to the device, with offsets into
 * that range. One range per function. */
void pci_add_config_window(struct pci_function *function, unsigned offset, unsigned size,
                           const struct board_region_ops *ops, void *device);

/* Adds the MSI-X capability, with its table and pending bits in a 32-bit BAR of their own. */
void pci_add_msix(struct pci_function *function, unsigned bar_index, unsigned vectors);

bool pci_msix_enabled(struct pci_function *function);

/* Sends the message, or leaves it pending while masked. Ignores a vector outside the table. */
void pci_msix_notify(struct pci_function *function, unsigned vector);

/* The level of INTA. It reaches the guest unless MSI-X is on or the command register forbids it. */
void pci_set_intx(struct pci_function *function, bool level);

bool pci_is_bus_master(struct pci_function *function);

/* Call from the device's state function. Covers configuration space, MSI-X and the INTx level as
 * the group `tag`; a load maps the BARs again. */
void pci_function_state(struct pci_function *function, struct state *state, uint32_t tag);
