/* virtio-rng: the host's random numbers. */
#pragma once

#include "devices/device.h"

struct pci_bus;

struct device *virtio_rng_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct error *error);
