#include "devices/bytes.h"
#include "devices/layout.h"
#include "devices/pci/internal.h"

#include <stdlib.h>

enum { PAGE_SIZE_BYTES = 4096, LAST_ROTATING_SLOT = 24 };

struct pci_bus *pci_bus_create(struct board *board)
{
    struct pci_bus *bus = calloc(1, sizeof *bus);
    if (!bus)
        return NULL;
    bus->board = board;
    uv_mutex_init(&bus->lock);
    return bus;
}

void pci_bus_destroy(struct pci_bus *bus)
{
    for (unsigned slot = 0; slot < PCI_SLOTS; slot++) {
        if (bus->functions[slot])
            uv_mutex_destroy(&bus->functions[slot]->lock);
        free(bus->functions[slot]);
    }
    uv_mutex_destroy(&bus->lock);
    free(bus);
}

static struct pci_function *target(struct pci_bus *bus, unsigned slot, unsigned offset,
                                   unsigned size)
{
    bool valid = slot < PCI_SLOTS && offset < PCI_CONFIG_SIZE && offset % 4 + size <= 4;
    return valid ? bus->functions[slot] : NULL;
}

uint32_t pci_bus_read(struct pci_bus *bus, unsigned slot, unsigned offset, unsigned size)
{
    struct pci_function *function = target(bus, slot, offset, size);
    if (!function)
        return size < 4 ? (1u << 8 * size) - 1 : UINT32_MAX;
    return pci_function_read(function, offset, size);
}

void pci_bus_write(struct pci_bus *bus, unsigned slot, unsigned offset, unsigned size,
                   uint32_t value)
{
    struct pci_function *function = target(bus, slot, offset, size);
    if (function)
        pci_function_write(function, offset, size, value);
}

/* SeaBIOS and OVMF work out interrupt lines without asking, and these two agree with them. */
unsigned pci_slot_line(unsigned slot)
{
    return PCI_INTX_FIRST_LINE + (slot <= LAST_ROTATING_SLOT ? slot % PCI_INTX_LINES : 0);
}

unsigned pci_line_legacy_irq(unsigned line)
{
    return line % 4 < 2 ? 10 : 11;
}

void pci_bus_drive_intx(struct pci_bus *bus, unsigned slot, bool level)
{
    unsigned line = pci_slot_line(slot);
    uint32_t *asserting = &bus->asserting[line - PCI_INTX_FIRST_LINE];

    uv_mutex_lock(&bus->lock);
    *asserting = (*asserting & ~(1u << slot)) | (uint32_t)level << slot;
    board_set_irq(bus->board, line, *asserting != 0);
    uv_mutex_unlock(&bus->lock);
}

struct window {
    uint64_t next, end, alignment;
};

struct windows {
    struct window ports, low, high;
};

static bool assign_bar(struct pci_function *function, unsigned index, struct windows *windows,
                       struct error *error)
{
    const struct pci_bar *bar = &function->bars[index];
    struct window *window = bar->kind == PCI_BAR_PORTS          ? &windows->ports
                            : bar->kind == PCI_BAR_PREFETCHABLE ? &windows->high
                                                                : &windows->low;
    uint64_t size = max_u64(bar->size, window->alignment);
    uint64_t address = align_up(window->next, size);

    if (address > window->end || size > window->end - address)
        return error_set(error, ERR_PCI_WINDOW_FULL,
                         "no address space is left for BAR %u of the PCI device in slot %u", index,
                         function->slot);
    window->next = address + size;
    pci_function_write(function, PCI_BAR0 + 4 * index, 4, (uint32_t)address);
    if (bar->kind >= PCI_BAR_MEMORY64)
        pci_function_write(function, PCI_BAR0 + 4 * index + 4, 4, (uint32_t)(address >> 32));
    return true;
}

static bool assign_function(struct pci_function *function, struct windows *windows,
                            struct error *error)
{
    uint32_t command = 0;

    for (unsigned index = 0; index < PCI_BARS; index++) {
        if (!function->bars[index].size)
            continue;
        if (!assign_bar(function, index, windows, error))
            return false;
        command |=
            function->bars[index].kind == PCI_BAR_PORTS ? PCI_COMMAND_PORTS : PCI_COMMAND_MEMORY;
    }
    if (function->config[PCI_INTERRUPT_PIN])
        pci_function_write(function, PCI_INTERRUPT_LINE, 1,
                           pci_line_legacy_irq(pci_slot_line(function->slot)));
    pci_function_write(function, PCI_COMMAND, 2, command);
    return true;
}

bool pci_bus_assign(struct pci_bus *bus, struct error *error)
{
    struct windows windows = {
        .ports = {LAYOUT_PCI_PORTS_START, LAYOUT_PCI_PORTS_END, 4},
        .low = {LAYOUT_PCI32_START, LAYOUT_PCI32_END, PAGE_SIZE_BYTES},
        .high = {LAYOUT_PCI64_START, LAYOUT_PCI64_END, PAGE_SIZE_BYTES},
    };

    for (unsigned slot = 0; slot < PCI_SLOTS; slot++)
        if (bus->functions[slot] && !assign_function(bus->functions[slot], &windows, error))
            return false;
    return true;
}
