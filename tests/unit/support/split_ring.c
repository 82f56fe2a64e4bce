#include "tests/unit/support/split_ring.h"

#include <string.h>

enum { NOTIFY_AT = 0x3000, FEATURE_INDIRECT = 1 << 28 };

void split_negotiate(const struct pci_card *card, uint64_t features)
{
    pci_card_write(card, COMMON_STATUS, 1, 0);
    pci_card_write(card, COMMON_CONFIG_VECTOR, 2, 0);
    pci_card_write(card, COMMON_FEATURE, 4, (uint32_t)features | FEATURE_INDIRECT);
    pci_card_write(card, COMMON_FEATURE_SELECT, 4, 1);
    pci_card_write(card, COMMON_FEATURE, 4, features >> 32 | 1);
    pci_card_write(card, COMMON_STATUS, 1, 3 | STATUS_FEATURES_OK);
}

static void *area(const struct split_ring *ring, uint64_t offset)
{
    return board_ram(ring->card->board, ring->address + offset, 0x1000);
}

struct split_ring split_ring_create(const struct pci_card *card, uint16_t index, uint16_t size,
                                    uint64_t address)
{
    void *memory = board_ram(card->board, address, SPLIT_RING_BYTES);
    if (memory)
        memset(memory, 0, SPLIT_RING_BYTES);
    pci_card_write(card, COMMON_QUEUE_SELECT, 2, index);
    pci_card_write(card, COMMON_QUEUE_SIZE, 2, size);
    pci_card_write(card, COMMON_QUEUE_VECTOR, 2, index + 1);
    for (unsigned i = 0; i < 3; i++)
        pci_card_write(card, COMMON_QUEUE_ADDRESSES + 8 * i, 4, address + 0x1000 * i);
    pci_card_write(card, COMMON_QUEUE_ENABLE, 2, 1);
    return (struct split_ring){.card = card, .address = address, .index = index, .size = size};
}

struct split_descriptor *split_ring_descriptors(const struct split_ring *ring)
{
    return area(ring, 0);
}

_Atomic uint16_t *split_ring_used_event(const struct split_ring *ring)
{
    return (_Atomic uint16_t *)area(ring, SPLIT_AVAILABLE_AT) + 2 + ring->size;
}

void split_ring_offer(struct split_ring *ring, uint16_t head)
{
    uint16_t *available = area(ring, SPLIT_AVAILABLE_AT);
    available[2 + ring->offered % ring->size] = head;
    __atomic_store_n(&available[1], ++ring->offered, __ATOMIC_SEQ_CST);
}

void split_ring_notify(const struct split_ring *ring)
{
    pci_card_write(ring->card, NOTIFY_AT + 4 * ring->index, 2, ring->index);
}

void split_ring_kick(struct split_ring *ring)
{
    uint16_t event = ((_Atomic uint16_t *)area(ring, SPLIT_USED_AT))[2 + 4 * ring->size];
    bool wanted = (uint16_t)(ring->offered - event - 1) < (uint16_t)(ring->offered - ring->kicked);
    ring->kicked = ring->offered;
    ring->kicks += wanted;
    if (wanted)
        split_ring_notify(ring);
}

bool split_ring_take(struct split_ring *ring, uint16_t *head, uint32_t *written)
{
    uint32_t *used = area(ring, SPLIT_USED_AT);
    if (((_Atomic uint16_t *)used)[1] == ring->taken)
        return false;
    *head = (uint16_t)used[1 + 2 * (ring->taken % ring->size)];
    *written = used[2 + 2 * (ring->taken % ring->size)];
    *split_ring_used_event(ring) = ++ring->taken;
    return true;
}
