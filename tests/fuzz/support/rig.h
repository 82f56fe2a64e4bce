/* One kind of device on the fake board, for the devices' fuzzer. */
#pragma once

#include "tests/fuzz/support/input.h"
#include "tests/unit/support/disk_driver.h"

enum { RIG_RAM = 512 << 10, RIG_QUEUES = 4, RIG_PARTS = 5, RIG_DISKS = 2 };

/* Guest memory: the rings, then a buffer to read and one to write for each of a few messages. */
enum { RIG_BUFFERS_AT = 0x10000, RIG_BUFFER_SIZE = 0x4000, RIG_BUFFERS = 8 };

struct rig {
    const struct rig_kind *kind;
    struct driver driver; /* its card has the board */
    struct device *parts[RIG_PARTS];
    unsigned part_count, posted;
    bool is_damaged; /* it may now be where no guest could have taken it */
    struct split_ring queues[RIG_QUEUES];
    struct drive *drives[RIG_DISKS];
};

struct rig_window {
    enum board_space space;
    uint64_t address, size;
};

struct rig_kind {
    void (*create)(struct rig *rig);                     /* the parts, in the power-on state */
    void (*start)(struct rig *rig, struct input *input); /* as a driver would */
    /* A request in one of its queues, or whatever else it takes from outside. */
    void (*post)(struct rig *rig, unsigned queue, struct input message, uint32_t room);
    void (*observe)(struct rig *rig); /* as the host would; may be NULL */
    unsigned register_bar;
    const struct rig_window *windows; /* NULL for a PCI card; ends with an empty one */
    uint64_t ram_size;                /* if it needs more than RIG_RAM */
};

void rig_add(struct rig *rig, struct device *part);

/* Puts a message in the next pair of buffers, and returns the first one's address. */
uint64_t rig_place(struct rig *rig, struct input message);

/* The first disk is a hard disk, the second a CD-ROM if `cdrom`. */
struct device *rig_controller(struct rig *rig, __typeof__(nvme_create) *create, bool cdrom);

/* Stands in for the NAT, so that no frame of a fuzzer reaches a socket. */
struct nat *rig_mirror(void);

/* Lets the fences and blobs of the stand-in renderer go. */
void rig_renderer_release(void);

extern const struct rig_kind rig_pc, rig_nvme, rig_sata, rig_e1000, rig_vga;
extern const struct rig_kind rig_scsi, rig_net, rig_rng, rig_balloon, rig_vsock, rig_fs, rig_gpu;
