/* A small driver for each disk controller behind one interface, for tests and benchmarks. */
#pragma once

#include "devices/block/request.h"
#include "devices/disk_controller.h"
#include "tests/unit/support/split_ring.h"

enum { DRIVER_TAGS = 32, DRIVER_QUEUE_SIZE = 64, DRIVER_BUFFER_SIZE = 256 << 10 };

/* Guest memory: the rings, two pages for each tag's command, and then each tag's buffer. */
enum { DRIVER_RINGS_AT = 0x1000, DRIVER_COMMANDS_AT = 0x40000, DRIVER_BUFFERS_AT = 0x100000 };
enum { DRIVER_RAM = DRIVER_BUFFERS_AT + DRIVER_TAGS * DRIVER_BUFFER_SIZE };

struct driver_io {
    unsigned tag, disk;
    enum block_operation operation;
    uint64_t sector;
    uint32_t count;
    uint32_t skew; /* from the start of the tag's buffer to the data */
    bool write_through;
};

struct driver {
    const struct driver_kind *kind;
    struct pci_card card;
    struct disk_set set;
    unsigned doorbells; /* those that announced commands */
    uint32_t status;    /* of the last command reaped, as the controller words it; 0 is success */

    struct split_ring requests, control;
    struct {
        uint16_t tail, rung, head;
        bool phase;
    } nvme[2];
    uint32_t issued[DISK_CONTROLLER_DISKS_MAX];
};

struct driver_kind {
    const char *name;
    struct device *(*create)(const struct disk_controller_config *config, struct error *error);
    unsigned register_bar;
    void (*start)(struct driver *driver); /* resets the controller first */
    void (*submit)(struct driver *driver, struct driver_io io);
    void (*kick)(struct driver *driver);
    int (*reap)(struct driver *driver); /* a finished tag, or -1 */
};

extern const struct driver_kind driver_nvme, driver_scsi, driver_sata;

struct driver *disk_driver_create(const struct driver_kind *kind, struct disk_set set, bool msix);
void disk_driver_destroy(struct driver *driver);

/* A new controller on `board`, not yet resumed. */
struct pci_card disk_driver_new_card(const struct driver *driver, struct board *board);

/* Saves the controller, and carries on with a new one loaded from that. */
void disk_driver_restore(struct driver *driver);

void *disk_driver_ram(const struct driver *driver, uint64_t address);
uint64_t disk_driver_command_address(unsigned tag);
uint64_t disk_driver_buffer_address(unsigned tag);
uint8_t *disk_driver_buffer(const struct driver *driver, unsigned tag);

/* Kicks, and waits for the next finished tag. */
int disk_driver_wait(struct driver *driver);
uint32_t disk_driver_run(struct driver *driver, struct driver_io io); /* returns the status */

/* Commands as the controllers spell them, on tag 0 and with its buffer. They return the status. */
struct nvme_command;
uint32_t disk_driver_nvme_run(struct driver *driver, unsigned queue,
                              const struct nvme_command *command);
uint32_t disk_driver_scsi_run(struct driver *driver, unsigned target, unsigned unit,
                              const uint8_t cdb[16], uint32_t size, bool write);
uint32_t disk_driver_sata_run(struct driver *driver, unsigned port, const uint8_t fis[20],
                              const uint8_t packet[16], uint32_t size);
