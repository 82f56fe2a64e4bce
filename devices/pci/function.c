/* A function's configuration space, and the BARs and INTx line that follow from it. */
#include "devices/bytes.h"
#include "devices/pci/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { BAR_IS_PORTS = 1, BAR_IS_64 = 4, BAR_IS_PREFETCHABLE = 8, PORT_SPACE = 0x10000 };

struct pci_function *pci_function_create(struct pci_bus *bus, unsigned slot,
                                         const struct pci_identity *identity, struct error *error)
{
    if (slot >= PCI_SLOTS || bus->functions[slot]) {
        error_set(error, ERR_PCI_SLOT_UNAVAILABLE, "PCI slot %u is taken or does not exist", slot);
        return NULL;
    }
    struct pci_function *function = calloc(1, sizeof *function);
    if (!function) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for a PCI device");
        return NULL;
    }
    function->bus = bus;
    function->slot = slot;
    function->capabilities_end = PCI_HEADER_END;
    function->last_link = PCI_CAPABILITIES;
    uv_mutex_init(&function->lock);

    uint8_t *config = function->config;
    bytes_store(config + PCI_VENDOR, 2, identity->vendor);
    bytes_store(config + PCI_DEVICE, 2, identity->device);
    bytes_store(config + PCI_REVISION, 4, identity->class_code << 8 | identity->revision);
    bytes_store(config + PCI_SUBSYSTEM_VENDOR, 2, identity->subsystem_vendor);
    bytes_store(config + PCI_SUBSYSTEM, 2, identity->subsystem);
    config[PCI_INTERRUPT_PIN] = identity->uses_intx;
    bytes_store(function->writable + PCI_COMMAND, 2,
                PCI_COMMAND_PORTS | PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_NO_INTX);
    function->writable[PCI_CACHE_LINE_SIZE] = 0xff;
    function->writable[PCI_INTERRUPT_LINE] = 0xff;
    bus->functions[slot] = function;
    return function;
}

static unsigned bar_width(enum pci_bar_kind kind)
{
    return kind >= PCI_BAR_MEMORY64 ? 8 : 4;
}

static void set_bar_kind(struct pci_function *function, unsigned index, enum pci_bar_kind kind)
{
    static const uint8_t flags[] = {
        [PCI_BAR_PORTS] = BAR_IS_PORTS,
        [PCI_BAR_MEMORY64] = BAR_IS_64,
        [PCI_BAR_PREFETCHABLE] = BAR_IS_64 | BAR_IS_PREFETCHABLE,
    };
    struct pci_bar *bar = &function->bars[index];
    unsigned offset = PCI_BAR0 + 4 * index;

    assert(index + bar_width(kind) / 4 <= PCI_BARS && bar->size > flags[kind]);
    bar->kind = kind;
    function->config[offset] = flags[kind];
    bytes_store(function->writable + offset, bar_width(kind), ~(bar->size - 1));
}

void pci_add_bar(struct pci_function *function, unsigned index, enum pci_bar_kind kind,
                 uint64_t size, const struct board_region_ops *ops, void *device)
{
    enum board_space space = kind == PCI_BAR_PORTS ? BOARD_PORTS : BOARD_MMIO;

    assert(index < PCI_BARS && !(size & (size - 1)));
    function->bars[index] = (struct pci_bar){
        .size = size,
        .address = BOARD_UNMAPPED,
        .region =
            board_region_create(function->bus->board, space, BOARD_UNMAPPED, size, ops, device),
    };
    set_bar_kind(function, index, kind);
}

struct board_region *pci_add_memory_window(struct pci_function *function, unsigned index,
                                           enum pci_bar_kind kind, uint64_t size,
                                           const struct board_region_ops *ops, void *device)
{
    pci_add_bar(function, index, kind, size, ops, device);
    board_region_make_window(function->bars[index].region);
    return function->bars[index].region;
}

void pci_mark_doorbells(struct pci_function *function, unsigned index,
                        struct board_doorbells doorbells)
{
    board_region_mark_doorbells(function->bars[index].region, doorbells);
}

unsigned pci_add_capability(struct pci_function *function, uint8_t id, const void *body,
                            size_t size)
{
    unsigned offset = function->capabilities_end;

    assert(offset + 2 + size <= PCI_CONFIG_SIZE);
    function->config[PCI_STATUS] |= PCI_STATUS_CAPABILITIES;
    function->config[function->last_link] = (uint8_t)offset;
    function->config[offset] = id;
    memcpy(function->config + offset + 2, body, size);
    function->last_link = offset + 1;
    function->capabilities_end = (unsigned)(offset + 2 + size + 3) & ~3u;
    return offset;
}

void pci_add_config_window(struct pci_function *function, unsigned offset, unsigned size,
                           const struct board_region_ops *ops, void *device)
{
    function->window = (struct pci_config_window){offset, size, ops, device};
}

static unsigned command(const struct pci_function *function)
{
    return (unsigned)bytes_load(function->config + PCI_COMMAND, 2);
}

/* Zero means unassigned, and the top of the space is what sizing a BAR leaves behind. */
static uint64_t decoded_address(const struct pci_function *function, unsigned index)
{
    const struct pci_bar *bar = &function->bars[index];
    unsigned offset = PCI_BAR0 + 4 * index;
    uint64_t address = bytes_load(function->config + offset, bar_width(bar->kind)) & -bar->size;
    uint64_t last = address + bar->size - 1;
    bool decoded =
        bar->kind == PCI_BAR_PORTS
            ? command(function) & PCI_COMMAND_PORTS && last < PORT_SPACE
            : command(function) & PCI_COMMAND_MEMORY && last != UINT32_MAX && last != UINT64_MAX;

    return decoded && address ? address : BOARD_UNMAPPED;
}

static void update_bars(struct pci_function *function)
{
    for (unsigned index = 0; index < PCI_BARS; index++) {
        struct pci_bar *bar = &function->bars[index];
        if (!bar->size)
            continue;
        uint64_t address = decoded_address(function, index);
        if (address != bar->address)
            board_region_move(bar->region, address);
        bar->address = address;
    }
}

static void update_intx(struct pci_function *function)
{
    bool driven = function->intx_level && !(command(function) & PCI_COMMAND_NO_INTX) &&
                  !pci_msix_is_on(function);

    function->config[PCI_STATUS] &= ~PCI_STATUS_INTX;
    function->config[PCI_STATUS] |= function->intx_level ? PCI_STATUS_INTX : 0;
    if (driven != function->intx_driven)
        pci_bus_drive_intx(function->bus, function->slot, driven);
    function->intx_driven = driven;
}

static void store_writable(struct pci_function *function, unsigned offset, uint8_t value)
{
    uint8_t mask = function->writable[offset];
    function->config[offset] = (function->config[offset] & ~mask) | (value & mask);
}

static bool in_window(const struct pci_config_window *window, unsigned offset, unsigned size)
{
    return size != 3 && offset >= window->offset && offset + size <= window->offset + window->size;
}

uint32_t pci_function_read(struct pci_function *function, unsigned offset, unsigned size)
{
    const struct pci_config_window *window = &function->window;

    if (in_window(window, offset, size))
        return (uint32_t)window->ops->read(window->device, offset - window->offset, size);
    uv_mutex_lock(&function->lock);
    uint32_t value = (uint32_t)bytes_load(function->config + offset, size);
    uv_mutex_unlock(&function->lock);
    return value;
}

void pci_function_write(struct pci_function *function, unsigned offset, unsigned size,
                        uint32_t value)
{
    const struct pci_config_window *window = &function->window;

    if (in_window(window, offset, size)) {
        window->ops->write(window->device, offset - window->offset, size, value);
        return;
    }
    uv_mutex_lock(&function->lock);
    for (unsigned i = 0; i < size; i++)
        store_writable(function, offset + i, (uint8_t)(value >> 8 * i));
    update_bars(function);
    update_intx(function);
    pci_msix_send_pending(function);
    uv_mutex_unlock(&function->lock);
}

bool pci_is_bus_master(struct pci_function *function)
{
    return pci_function_read(function, PCI_COMMAND, 2) & PCI_COMMAND_MASTER;
}

void pci_set_intx(struct pci_function *function, bool level)
{
    uv_mutex_lock(&function->lock);
    function->intx_level = level;
    update_intx(function);
    uv_mutex_unlock(&function->lock);
}

/* Berth 0.1.0 gave NVMe a 64-bit BAR, which a saved guest may have placed above 4 GiB. Such a BAR
 * stays that wide until the guest reboots. */
static void restore_bar_widths(struct pci_function *function, const uint8_t *saved_config)
{
    for (unsigned index = 0; index + 1 < PCI_BARS; index++) {
        const struct pci_bar *bar = &function->bars[index];
        bool can_widen = bar->kind == PCI_BAR_MEMORY32 && !function->bars[index + 1].size;
        if (can_widen && saved_config[PCI_BAR0 + 4 * index] & BAR_IS_64)
            set_bar_kind(function, index, PCI_BAR_MEMORY64);
    }
}

void pci_function_state(struct pci_function *function, struct state *state, uint32_t tag)
{
    uint8_t config[PCI_CONFIG_SIZE];

    if (!state_enter(state, tag, 0))
        return;
    uv_mutex_lock(&function->lock);
    memcpy(config, function->config, sizeof config);
    state_bytes(state, 1, config, sizeof config);
    state_bool(state, 2, &function->intx_level);
    if (function->msix.capability && state_enter(state, 3, 0)) {
        pci_msix_state(function, state);
        state_leave(state);
    }
    if (state_loading(state) &&
        state_check(state, !memcmp(config, function->config, PCI_COMMAND), "PCI device id")) {
        restore_bar_widths(function, config);
        for (unsigned offset = 0; offset < PCI_CONFIG_SIZE; offset++)
            store_writable(function, offset, config[offset]);
        update_bars(function);
        update_intx(function);
    }
    uv_mutex_unlock(&function->lock);
    state_leave(state);
}
