#include "vmm/bus.h"

#include <assert.h>

struct board_region *bus_add(struct bus *bus, uint64_t address, uint64_t size,
                             const struct board_region_ops *ops, void *device)
{
    assert(bus->count < BUS_MAX_REGIONS);
    struct board_region *region = &bus->regions[bus->count++];
    *region = (struct board_region){.address = address, .size = size, .ops = ops, .device = device};
    return region;
}

/* A machine has a dozen or two regions per space, which a scan gets through in nanoseconds. */
static const struct board_region *region_find(struct bus *bus, uint64_t address, unsigned size,
                                              uint64_t *offset)
{
    const struct board_region *found = NULL;
    for (unsigned i = 0; i < bus->count; i++) {
        const struct board_region *region = &bus->regions[i];
        uint64_t start = region->address;
        if (address - start < region->size && start != BOARD_UNMAPPED && address >= start &&
            size <= region->size - (address - start) && (!found || region->size < found->size)) {
            found = region;
            *offset = address - start;
        }
    }
    return found;
}

static uint64_t size_mask(unsigned size)
{
    return UINT64_MAX >> (64 - 8 * size);
}

uint64_t bus_read(struct bus *bus, uint64_t address, unsigned size)
{
    uint64_t offset = 0;
    const struct board_region *region = region_find(bus, address, size, &offset);
    if (!region || !region->ops->read)
        return size_mask(size);
    return region->ops->read(region->device, offset, size) & size_mask(size);
}

void bus_write(struct bus *bus, uint64_t address, unsigned size, uint64_t value)
{
    uint64_t offset = 0;
    const struct board_region *region = region_find(bus, address, size, &offset);
    if (region && region->ops->write)
        region->ops->write(region->device, offset, size, value & size_mask(size));
}

bool bus_is_doorbell(struct bus *bus, uint64_t address, uv_file *file)
{
    uint64_t offset = 0;
    const struct board_region *region = region_find(bus, address, 1, &offset);
    if (!region || offset - region->doorbells_at >= region->doorbells_size)
        return false;
    *file = region->doorbells_file;
    return true;
}
