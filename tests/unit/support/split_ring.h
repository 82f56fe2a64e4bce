/* The driver's side of virtio over PCI. */
#pragma once

#include <stdatomic.h>

#include "tests/unit/support/pci_card.h"

enum { COMMON_FEATURE_SELECT = 8, COMMON_FEATURE = 12, COMMON_CONFIG_VECTOR = 16 };
enum { COMMON_STATUS = 20, COMMON_QUEUE_SELECT = 22, COMMON_QUEUE_SIZE = 24 };
enum { COMMON_QUEUE_VECTOR = 26, COMMON_QUEUE_ENABLE = 28, COMMON_QUEUE_ADDRESSES = 32 };
enum { STATUS_FEATURES_OK = 8, STATUS_RUNNING = 15, STATUS_NEEDS_RESET = 64 };
enum { SPLIT_NEXT = 1, SPLIT_WRITE = 2, SPLIT_INDIRECT = 4, SPLIT_RING_BYTES = 0x3000 };
enum { SPLIT_AVAILABLE_AT = 0x1000, SPLIT_USED_AT = 0x2000, SPLIT_EVENT_INDEX = 1 << 29 };

struct split_descriptor {
    uint64_t address;
    uint32_t size;
    uint16_t flags, next;
};

struct split_ring {
    const struct pci_card *card;
    uint64_t address;
    uint16_t index, size, offered, kicked, taken;
    unsigned kicks;
};

/* Resets the device and agrees on indirect descriptors, and on `features`. */
void split_negotiate(const struct pci_card *card, uint64_t features);

/* The queue's vector is one more than its index. */
struct split_ring split_ring_create(const struct pci_card *card, uint16_t index, uint16_t size,
                                    uint64_t address);

struct split_descriptor *split_ring_descriptors(const struct split_ring *ring);
_Atomic uint16_t *split_ring_used_event(const struct split_ring *ring);
void split_ring_offer(struct split_ring *ring, uint16_t head);
void split_ring_notify(const struct split_ring *ring);

/* Notifies only if the device's event index asks for it. */
void split_ring_kick(struct split_ring *ring);

/* Also asks for an interrupt with the next chain. */
bool split_ring_take(struct split_ring *ring, uint16_t *head, uint32_t *written);
