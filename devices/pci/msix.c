#include "devices/bytes.h"
#include "devices/pci/internal.h"

#include <assert.h>

enum {
    CAPABILITY_ID = 0x11,
    CONTROL_HIGH = 3, /* the capability's byte that holds the next two bits */
    ALL_MASKED = 1 << 6,
    ENABLED = 1 << 7,
    ENTRY_SIZE = 4 * PCI_MSIX_ENTRY_WORDS,
    PENDING_OFFSET = PCI_MSIX_MAX_VECTORS * ENTRY_SIZE,
    BAR_SIZE = 4096,
};

enum { ADDRESS_LOW, ADDRESS_HIGH, DATA, MASKED };

static unsigned control(const struct pci_function *function)
{
    unsigned capability = function->msix.capability;
    return capability ? function->config[capability + CONTROL_HIGH] : 0;
}

bool pci_msix_is_on(const struct pci_function *function)
{
    return control(function) & ENABLED;
}

static void send_if_due(struct pci_function *function, unsigned vector)
{
    const uint32_t *entry = function->msix.table[vector];
    uint32_t *pending = &function->msix.pending[vector / 32];
    uint32_t bit = 1u << vector % 32;

    if (!(*pending & bit) || entry[MASKED] || control(function) != ENABLED)
        return;
    *pending &= ~bit;
    board_send_msi(function->bus->board, (uint64_t)entry[ADDRESS_HIGH] << 32 | entry[ADDRESS_LOW],
                   entry[DATA]);
}

void pci_msix_send_pending(struct pci_function *function)
{
    for (unsigned vector = 0; vector < function->msix.vectors; vector++)
        send_if_due(function, vector);
}

bool pci_msix_enabled(struct pci_function *function)
{
    uv_mutex_lock(&function->lock);
    bool enabled = pci_msix_is_on(function);
    uv_mutex_unlock(&function->lock);
    return enabled;
}

void pci_msix_notify(struct pci_function *function, unsigned vector)
{
    if (vector >= function->msix.vectors)
        return;
    uv_mutex_lock(&function->lock);
    if (pci_msix_is_on(function)) {
        function->msix.pending[vector / 32] |= 1u << vector % 32;
        send_if_due(function, vector);
    }
    uv_mutex_unlock(&function->lock);
}

static uint32_t read_word(const struct pci_msix *msix, uint64_t offset)
{
    if (offset / ENTRY_SIZE < msix->vectors)
        return msix->table[offset / ENTRY_SIZE][offset % ENTRY_SIZE / 4];
    if (offset >= PENDING_OFFSET && offset < PENDING_OFFSET + sizeof msix->pending)
        return msix->pending[(offset - PENDING_OFFSET) / 4];
    return 0;
}

static uint64_t table_read(void *device, uint64_t offset, unsigned size)
{
    struct pci_function *function = device;

    uv_mutex_lock(&function->lock);
    uint64_t value =
        read_word(&function->msix, offset) | (uint64_t)read_word(&function->msix, offset + 4) << 32;
    uv_mutex_unlock(&function->lock);
    return register_extract(value, offset % 4, size);
}

static void table_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct pci_function *function = device;
    unsigned vector = (unsigned)(offset / ENTRY_SIZE);

    if (size < 4 || offset % size || vector >= function->msix.vectors)
        return;
    uint32_t *entry = function->msix.table[vector];
    uv_mutex_lock(&function->lock);
    bytes_store(entry + offset % ENTRY_SIZE / 4, size, value);
    entry[MASKED] &= 1;
    send_if_due(function, vector);
    uv_mutex_unlock(&function->lock);
}

void pci_add_msix(struct pci_function *function, unsigned bar_index, unsigned vectors)
{
    static const struct board_region_ops ops = {table_read, table_write};
    struct pci_msix *msix = &function->msix;
    uint8_t body[10];

    assert(vectors >= 1 && vectors <= PCI_MSIX_MAX_VECTORS);
    bytes_store(body, 2, vectors - 1);
    bytes_store(body + 2, 4, bar_index);
    bytes_store(body + 6, 4, PENDING_OFFSET | bar_index);
    msix->capability = pci_add_capability(function, CAPABILITY_ID, body, sizeof body);
    msix->vectors = vectors;
    for (unsigned vector = 0; vector < vectors; vector++)
        msix->table[vector][MASKED] = 1;
    function->writable[msix->capability + CONTROL_HIGH] = ENABLED | ALL_MASKED;
    pci_add_bar(function, bar_index, PCI_BAR_MEMORY32, BAR_SIZE, &ops, function);
}

void pci_msix_state(struct pci_function *function, struct state *state)
{
    struct pci_msix *msix = &function->msix;

    state_growing_bytes(state, 1, msix->table, msix->vectors * sizeof msix->table[0]);
    state_bytes(state, 2, msix->pending, sizeof msix->pending);
    for (unsigned vector = 0; vector < PCI_MSIX_MAX_VECTORS; vector++) {
        bool pending = msix->pending[vector / 32] >> vector % 32 & 1;
        state_check(state, vector < msix->vectors ? msix->table[vector][MASKED] <= 1 : !pending,
                    "MSI-X vector");
    }
}
