#include "devices/gpu/addresses.h"

#include <stdlib.h>

#include "devices/gpu/address_table.h"

static uint64_t real_address(const struct gpu_allocation *allocation)
{
    VkBufferDeviceAddressInfo info = {GPU_TYPE(BUFFER_DEVICE_ADDRESS_INFO), NULL,
                                      allocation->whole};
    return allocation->device->vk->GetBufferDeviceAddress(allocation->device->handle, &info);
}

static struct gpu_address_slot *slot_of(const struct gpu_memory *memory)
{
    const struct gpu_allocation *table = memory->object.device->addresses.table;
    if (!table || !memory->address_slot)
        return NULL;
    return &((struct gpu_address_table *)table->view.bytes)->slots[memory->address_slot];
}

void gpu_address_update(const struct gpu_memory *memory)
{
    struct gpu_address_slot *slot = slot_of(memory);
    if (slot)
        *slot = (struct gpu_address_slot){real_address(memory->allocation),
                                          memory->allocation->view.size};
}

void gpu_address_release(const struct gpu_memory *memory)
{
    struct gpu_device *device = memory->object.device;
    struct gpu_address_slot *slot = slot_of(memory);
    if (slot) {
        gpu_device_wait(device, device->addresses.busy, UINT64_MAX);
        *slot = (struct gpu_address_slot){0};
    }
    if (memory->address_slot)
        device->addresses.owners[memory->address_slot] = NULL;
}

void gpu_addresses_close(struct gpu_device *device)
{
    if (device->addresses.table)
        gpu_allocation_release(device->addresses.table);
    free(device->addresses.owners);
}

static bool need_addresses(struct venus_call *call)
{
    struct gpu_addresses *addresses = &call->device->addresses;
    if (!gpu_need(call, call->adapter->has_addresses, "device addresses are not offered"))
        return false;
    addresses->owners = addresses->owners ?: calloc(GPU_ADDRESS_SLOTS, sizeof *addresses->owners);
    return gpu_need(call, addresses->owners, "the host is out of memory");
}

uint64_t gpu_addresses_table(struct venus_call *call)
{
    struct gpu_addresses *addresses = &call->device->addresses;
    if (addresses->table)
        return real_address(addresses->table);
    if (!need_addresses(call))
        return 0;
    VkResult result = gpu_allocation_create_mapped(
        call->device, &call->context->renderer->overhead, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
        sizeof(struct gpu_address_table), &addresses->table);
    if (!gpu_need(call, result == VK_SUCCESS, "there is no memory for the table of addresses"))
        return 0;
    for (uint32_t slot = 1; slot < GPU_ADDRESS_SLOTS; slot++)
        if (addresses->owners[slot])
            gpu_address_update(addresses->owners[slot]);
    return real_address(addresses->table);
}

static bool slot_take(struct venus_call *call, struct gpu_memory *memory, uint32_t slot)
{
    struct gpu_addresses *addresses = &call->device->addresses;
    if (!gpu_need(call, slot && slot < GPU_ADDRESS_SLOTS && !addresses->owners[slot],
                  "a device has addresses for 65,535 allocations, each its own"))
        return false;
    addresses->owners[slot] = memory;
    addresses->last_slot = memory->address_slot = slot;
    gpu_address_update(memory);
    return true;
}

/* Slots are taken in turn, so that a stale address points to an empty slot for as long as
 * possible. */
static uint32_t free_slot(const struct gpu_addresses *addresses)
{
    for (uint32_t step = 1; step <= GPU_ADDRESS_SLOTS; step++) {
        uint32_t slot = (addresses->last_slot + step) % GPU_ADDRESS_SLOTS;
        if (slot && !addresses->owners[slot])
            return slot;
    }
    return 0;
}

bool venus_get_buffer_device_address(struct venus_call *call,
                                     struct venus_get_buffer_device_address *args)
{
    const struct gpu_bindable *buffer = (void *)args->pInfo->buffer;
    struct gpu_memory *memory = (struct gpu_memory *)buffer->object.backing;
    if (!need_addresses(call) || !gpu_need_usable(call, buffer))
        return false;
    if (!memory->address_slot && !slot_take(call, memory, free_slot(&call->device->addresses)))
        return false;
    args->result = (uint64_t)memory->address_slot << GPU_ADDRESS_OFFSET_BITS | buffer->offset;
    return true;
}

bool venus_restore_address(struct venus_call *call, struct venus_restore_address *args)
{
    struct gpu_memory *memory = (void *)args->memory;
    if (!need_addresses(call))
        return false;
    if (!gpu_need(call, !memory->address_slot, "the memory has an address already"))
        return false;
    return slot_take(call, memory, args->slot);
}
