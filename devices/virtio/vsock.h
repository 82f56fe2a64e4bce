/* virtio-vsock: streams from the host to ports of the guest. It runs on the loop's thread. */
#pragma once

#include "devices/device.h"

#define VSOCK_STREAMS_MAX 1024

struct pci_bus;

/* The guest's own attempts to connect are refused, and then reported. */
typedef void vsock_knock_handler(void *context, uint32_t port);

struct device *virtio_vsock_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                   vsock_knock_handler *knocked, void *context,
                                   struct error *error);

/* Joins `connection`, which suits uv_pipe_open(), to a port of the guest, which first gets
 * `preface`. The connection is closed when the stream ends, or at once if it cannot be made.
 * With -1 for a connection, the stream ends after the preface and the answer is dropped. */
void virtio_vsock_connect(struct device *device, uint32_t port, uv_file connection,
                          const void *preface, size_t size, bool is_users);

/* When a stream that `is_users` was last open, by uv_hrtime(); or 0. */
uint64_t virtio_vsock_last_use(struct device *device);
