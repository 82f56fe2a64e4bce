/* virtio-net, with checksums and TCP segmentation offloaded in both directions. */
#pragma once

#include "devices/device.h"

struct nat;
struct pci_bus;

/* A loaded state brings its own address. `nat` must outlive the device. */
struct device *virtio_net_create(struct board *board, struct pci_bus *bus, unsigned slot,
                                 struct nat *nat, const uint8_t mac[6], struct error *error);
