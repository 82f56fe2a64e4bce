/* COM1, a 16550A that sends and receives as fast as the guest can. */
#pragma once

#include "devices/device.h"

enum { SERIAL_PORT = 0x3f8, SERIAL_PORTS = 8, SERIAL_IRQ = 4 };

struct serial;

/* Both are called on the loop's thread. Output comes in batches, a few milliseconds after the guest
 * wrote it; pausing or destroying the device delivers the rest. */
struct serial_backend {
    void *context;
    void (*output)(void *context, const uint8_t *bytes, size_t size);
    void (*input_ready)(void *context); /* room again after a short serial_input(); may be NULL */
};

struct serial *serial_create(struct board *board, const struct serial_backend *backend,
                             struct error *error);
struct device *serial_device(struct serial *serial);

/* Queues input, which the guest receives as fast as it reads. Returns how much was taken. */
size_t serial_input(struct serial *serial, const uint8_t *bytes, size_t size);
