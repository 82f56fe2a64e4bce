/* virtio-balloon, for its free page reporting: memory that the guest has freed goes back to the
 * host. It never asks the guest to inflate. */
#pragma once

#include "devices/device.h"

struct pci_bus;

struct device *virtio_balloon_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                     struct error *error);
