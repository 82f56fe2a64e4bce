/* The disk controllers. One serves several disks, which must stay open until it is destroyed.
 * When the host's disk is full it reports BOARD_HOST_FAILURE, and tries again on resume. */
#pragma once

#include "devices/block/block.h"
#include "devices/device.h"

#define DISK_CONTROLLER_DISKS_MAX 32

struct pci_bus;

struct disk_controller_config {
    struct board *board;
    struct pci_bus *bus;
    unsigned slot;
    struct block *const *disks; /* namespaces, targets or ports, in this order */
    unsigned disk_count;
    unsigned cpu_count; /* one queue each */
};

struct device *nvme_create(const struct disk_controller_config *config, struct error *error);
struct device *virtio_scsi_create(const struct disk_controller_config *config, struct error *error);
struct device *ahci_create(const struct disk_controller_config *config, struct error *error);
