/* A guest's driver for one virtio device on the fake board. Each chain has a buffer to read and a
 * buffer to write, either of which may be empty. */
#pragma once

#include "tests/unit/support/split_ring.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DRIVER_QUEUES = 3, DRIVER_CHAINS = 64, DRIVER_BUFFER_SIZE = 72 << 10 };

struct virtio_driver {
    struct pci_card card;
    struct split_ring queues[DRIVER_QUEUES];
};

void driver_init(struct virtio_driver *driver);
void driver_start(struct virtio_driver *driver, uint64_t features, unsigned queue_count);
void driver_destroy(struct virtio_driver *driver);

/* Saves the device and destroys it. Make a new one, and then call driver_load(). */
uint8_t *driver_save(struct virtio_driver *driver, size_t *size);
void driver_load(struct virtio_driver *driver, uint8_t *state, size_t size); /* frees `state` */

uint64_t driver_config(struct virtio_driver *driver, unsigned offset, unsigned size);

/* Where the next chain's readable bytes go. */
uint8_t *driver_next_buffer(struct virtio_driver *driver, unsigned queue);

/* `bytes` may be NULL if they are in place already. The device must use chains in order. */
void driver_offer(struct virtio_driver *driver, unsigned queue, const void *bytes, size_t size,
                  size_t room);
void driver_kick(struct virtio_driver *driver, unsigned queue);

/* The written bytes of the next used chain. The first returns NULL if there is none; the second
 * runs the loop, and fails the test after a minute. */
uint8_t *driver_used(struct virtio_driver *driver, unsigned queue, uint32_t *size);
uint8_t *driver_await(struct virtio_driver *driver, unsigned queue, uint32_t *size);
