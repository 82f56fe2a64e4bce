/* A display, and Vulkan compute work on one of the host's GPUs. */
#pragma once

#include "devices/device.h"
#include "devices/gpu/renderer.h"

struct pci_bus;

/* The device fills in the setup's `wake`. */
struct device *virtio_gpu_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct gpu_renderer_setup setup, struct error *error);

const struct gpu_card *virtio_gpu_card(struct device *device);
struct gpu_usage virtio_gpu_usage(struct device *device);

void virtio_gpu_lend(struct device *device, struct gpu_shares *shares); /* as gpu_renderer_lend() */

/* For an access to the window that an engine can neither carry out nor locate: maps one piece of
 * shared memory, as a touch would. False if none is left. */
bool virtio_gpu_map_waiting(struct device *device);

/* The screen as a PNG image, for free(), or NULL. */
uint8_t *virtio_gpu_screenshot(struct device *device, size_t *size, struct error *error);
