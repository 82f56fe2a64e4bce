/* Devices. Commands and submissions do not pass through the layer. */
#include <stdlib.h>
#include <string.h>

#include "guest/layer/layer.h"

enum { MAX_HIDDEN = 16 };

static struct entry *devices;

struct device *device_of(VkDevice handle)
{
    return entry_find(&devices, dispatch_key(handle));
}

/* Mesa refuses features that it does not know of, and the renderer enables them all anyway. A chain
 * cannot be copied without knowing each struct's size, so their structs are unlinked from it during
 * the call. The loader drops the names of the extensions itself. */
static VkResult create_without_our_features(PFN_vkCreateDevice create, VkPhysicalDevice physical,
                                            VkDeviceCreateInfo info,
                                            const VkAllocationCallbacks *allocator,
                                            VkDevice *handle)
{
    const struct gpu_fact *facts = card_facts(physical);
    VkBaseOutStructure *before[MAX_HIDDEN], *hidden[MAX_HIDDEN];
    unsigned count = 0;
    for (VkBaseOutStructure *link = (void *)&info; link->pNext && count < MAX_HIDDEN;) {
        if (fact_find(facts, link->pNext->sType)) {
            before[count] = link;
            hidden[count++] = link->pNext;
            link->pNext = link->pNext->pNext;
        } else {
            link = link->pNext;
        }
    }
    VkResult result = create(physical, &info, allocator, handle);
    while (count--)
        before[count]->pNext = hidden[count];
    return result;
}

VkResult layer_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                            const VkAllocationCallbacks *allocator, VkDevice *handle)
{
    VkLayerDeviceCreateInfo *link = chain_find(info, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    while (link && link->function != VK_LAYER_LINK_INFO)
        link = chain_find(link->pNext, link->sType);
    struct device *device = link ? calloc(1, sizeof *device) : NULL;
    if (!device)
        return VK_ERROR_INITIALIZATION_FAILED;
    const VkLayerDeviceLink *next = link->u.pLayerInfo;
    link->u.pLayerInfo = next->pNext;
    PFN_vkCreateDevice create = (PFN_vkCreateDevice)next->pfnNextGetInstanceProcAddr(
        instance_of(physical)->handle, "vkCreateDevice");
    VkResult result = create_without_our_features(create, physical, *info, allocator, handle);
    if (result != VK_SUCCESS) {
        free(device);
        return result;
    }
    device->is_berth = card_facts(physical);
    device->host_pointer_types = host_pointers_types(physical);
    device->GetDeviceProcAddr = next->pfnNextGetDeviceProcAddr;
#define LOAD(name) device->name = (PFN_vk##name)device->GetDeviceProcAddr(*handle, "vk" #name)
    LOAD(DestroyDevice);
    LOAD(AllocateMemory);
    LOAD(FreeMemory);
    LOAD(MapMemory);
    LOAD(GetDeviceMemoryCommitment);
    entry_add(&devices, &device->entry, dispatch_key(*handle));
    return VK_SUCCESS;
}

static void layer_DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator)
{
    if (!handle)
        return;
    struct device *device = device_of(handle);
    entry_remove(&devices, &device->entry);
    device->DestroyDevice(handle, allocator);
    free(device);
}

/* Mesa reports success without waiting for the host, but programs need to see a failure in order
 * to try other memory. Asking for the commitment waits, and gives 0 if the allocation failed. */
VkResult layer_AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    const struct device *device = device_of(handle);
    VkDeviceSize size = 0;
    VkResult result = device->AllocateMemory(handle, info, allocator, memory);
    if (result != VK_SUCCESS)
        return result;
    device->GetDeviceMemoryCommitment(handle, *memory, &size);
    if (size)
        return VK_SUCCESS;
    device->FreeMemory(handle, *memory, allocator);
    *memory = VK_NULL_HANDLE;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

PFN_vkVoidFunction layer_GetDeviceProcAddr(VkDevice handle, const char *name)
{
    const struct device *device = device_of(handle);
    if (strcmp(name, "vkGetDeviceProcAddr") == 0)
        return (PFN_vkVoidFunction)layer_GetDeviceProcAddr;
    if (strcmp(name, "vkDestroyDevice") == 0)
        return (PFN_vkVoidFunction)layer_DestroyDevice;
    if (device->host_pointer_types) {
        if (strcmp(name, "vkGetMemoryHostPointerPropertiesEXT") == 0)
            return (PFN_vkVoidFunction)host_pointer_properties;
        if (strcmp(name, "vkAllocateMemory") == 0)
            return (PFN_vkVoidFunction)host_pointer_import;
        if (strcmp(name, "vkFreeMemory") == 0)
            return (PFN_vkVoidFunction)host_pointer_free;
    }
    if (strcmp(name, "vkAllocateMemory") == 0 && device->is_berth)
        return (PFN_vkVoidFunction)layer_AllocateMemory;
    return device->GetDeviceProcAddr(handle, name);
}
