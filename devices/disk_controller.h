/* The disk controllers. One serves several disks, which must stay open until it is destroyed.
 * When the host's disk is full it reports BOARD_HOST_FAILURE, and tries again on resume. */
#pragma once

#include "devices/block/block.h"
#include "devices/device.h"

#define DISK_CONTROLLER_DISKS_MAX 32
#define DISK_CONTROLLER_QUEUES_MAX 64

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

/* For the controllers themselves. */

/* With this many requests at the drive, a queue stops asking the guest to notify it, as the next
 * completion will come soon and look for more. */
#define DISK_CONTROLLER_BUSY_DEPTH 8

struct disk_set {
    struct block *disks[DISK_CONTROLLER_DISKS_MAX];
    unsigned count;
};

bool disk_set_init(struct disk_set *set, const struct disk_controller_config *config,
                   struct error *error);
void disk_set_drain(const struct disk_set *set);

/* A state is of no use with other disks than it was saved with. */
void disk_set_state(const struct disk_set *set, struct state *state, uint32_t tag);

void disk_report_host_full(struct board *board, const struct block *disk);

/* Fills an identity field, which is padded with spaces. */
void disk_store_text(void *field, size_t size, const char *text);
