/* FFmpeg 7.1 downloads a frame correctly only into memory that it has imported from its own
 * pointer, which Venus cannot do. For that program the layer stands in with copies: one as the
 * memory is imported, and one back as it is freed, which FFmpeg does before it reads the frame. */
#include <stdlib.h>
#include <string.h>

#include "guest/layer/layer.h"

enum { PAGE = 4096 };

struct import {
    struct entry entry;
    uint8_t *pointer, *mapped;
    size_t size;
    uint8_t before[];
};

#define PROPERTIES VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT

void host_pointers_offer(struct gpu_fact **facts)
{
    static const VkExtensionProperties extension = {VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME,
                                                    VK_EXT_EXTERNAL_MEMORY_HOST_SPEC_VERSION};
    static const VkDeviceSize alignment = PAGE;
    if (fact_append(facts, PROPERTIES, &alignment, sizeof alignment))
        fact_append(facts, GPU_FACT_EXTENSION, &extension, sizeof extension);
}

uint32_t host_pointers_types(VkPhysicalDevice physical)
{
    const VkMemoryPropertyFlags wanted =
        VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    VkPhysicalDeviceMemoryProperties2 all = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    if (!fact_find(card_facts(physical), PROPERTIES))
        return 0;
    instance_of(physical)->GetPhysicalDeviceMemoryProperties2(physical, &all);
    uint32_t coherent = 0, cached = 0;
    for (uint32_t i = 0; i < all.memoryProperties.memoryTypeCount; i++) {
        VkMemoryPropertyFlags flags = all.memoryProperties.memoryTypes[i].propertyFlags;
        coherent |= (uint32_t) !!(flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) << i;
        cached |= (uint32_t)((flags & wanted) == wanted) << i;
    }
    return cached ?: coherent;
}

VkResult host_pointer_properties(VkDevice handle, VkExternalMemoryHandleTypeFlagBits type,
                                 const void *pointer, VkMemoryHostPointerPropertiesEXT *properties)
{
    (void)type, (void)pointer;
    properties->memoryTypeBits = device_of(handle)->host_pointer_types;
    return VK_SUCCESS;
}

VkResult host_pointer_import(VkDevice handle, const VkMemoryAllocateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    const VkImportMemoryHostPointerInfoEXT *given =
        chain_find(info, VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT);
    if (!given)
        return layer_AllocateMemory(handle, info, allocator, memory);
    struct device *device = device_of(handle);
    struct import *import = malloc(sizeof *import + info->allocationSize);
    if (!import)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    *import = (struct import){.pointer = given->pHostPointer, .size = info->allocationSize};
    VkMemoryAllocateInfo plain = {info->sType, NULL, import->size, info->memoryTypeIndex};
    VkResult result = layer_AllocateMemory(handle, &plain, allocator, memory);
    if (result == VK_SUCCESS) {
        result = device->MapMemory(handle, *memory, 0, import->size, 0, (void **)&import->mapped);
        if (result != VK_SUCCESS)
            device->FreeMemory(handle, *memory, allocator);
    }
    if (result != VK_SUCCESS) {
        free(import);
        return result;
    }
    memcpy(import->before, import->pointer, import->size);
    memcpy(import->mapped, import->before, import->size);
    entry_add(&device->imports, &import->entry, *memory);
    return VK_SUCCESS;
}

/* Only what the GPU has changed goes back. An uploaded frame may be gone by now, and the first and
 * last pages also hold the frame's neighbours. */
static void changes_return(const struct import *import)
{
    for (size_t page = 0; page + PAGE <= import->size; page += PAGE) {
        if (memcmp(import->mapped + page, import->before + page, PAGE) == 0)
            continue;
        if (page && page + PAGE < import->size) {
            memcpy(import->pointer + page, import->mapped + page, PAGE);
            continue;
        }
        for (size_t at = page; at < page + PAGE; at++)
            if (import->mapped[at] != import->before[at])
                import->pointer[at] = import->mapped[at];
    }
}

void host_pointer_free(VkDevice handle, VkDeviceMemory memory,
                       const VkAllocationCallbacks *allocator)
{
    struct device *device = device_of(handle);
    struct import *import = entry_find(&device->imports, memory);
    if (import) {
        changes_return(import);
        entry_remove(&device->imports, &import->entry);
        free(import);
    }
    device->FreeMemory(handle, memory, allocator);
}
