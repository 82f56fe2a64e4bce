/* A display, and Vulkan compute work on one of the host's GPUs. */
#pragma once

#include "devices/device.h"
#include "devices/gpu/renderer.h"

struct pci_bus;

/* `choice` and the limits are as in struct gpu_renderer_setup. */
struct device *virtio_gpu_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 const char *choice, uint64_t memory_limit, unsigned window_limits,
                                 struct error *error);

const struct gpu_card *virtio_gpu_card(struct device *device);
struct gpu_usage virtio_gpu_usage(struct device *device);

/* The screen as a PNG image, for free(), or NULL. */
uint8_t *virtio_gpu_screenshot(struct device *device, size_t *size, struct error *error);
