/* One address space, ports or MMIO. Accesses take no lock: regions are only added while the machine
 * is built, and moving one is a single store. */
#pragma once

#include "devices/device.h"

enum { BUS_MAX_REGIONS = 256 }; /* 32 PCI slots of six BARs, and the chipset */

struct board_region {
    _Atomic uint64_t address;
    uint64_t size;
    const struct board_region_ops *ops;
    void *device;
    struct board *board;
    _Atomic uint64_t doorbells_at, doorbells_size;
    _Atomic uv_file doorbells_file;
};

struct bus {
    unsigned count;
    struct board_region regions[BUS_MAX_REGIONS];
};

struct board_region *bus_add(struct bus *bus, uint64_t address, uint64_t size,
                             const struct board_region_ops *ops, void *device);

/* The smallest region that holds the whole access takes it. Without one, reads give all ones. */
uint64_t bus_read(struct bus *bus, uint64_t address, unsigned size);
void bus_write(struct bus *bus, uint64_t address, unsigned size, uint64_t value);

bool bus_is_doorbell(struct bus *bus, uint64_t address, uv_file *file);
