/* What programs are told of a physical device. */
#include <stdlib.h>
#include <string.h>

#include "guest/layer/layer.h"

static void struct_fill(VkBaseOutStructure *structure, const struct gpu_fact *fact)
{
    if (fact)
        memcpy(structure + 1, fact + 1, fact->size);
}

static void chain_fill(void *chain, const struct gpu_fact *facts)
{
    for (VkBaseOutStructure *link = chain; link; link = link->pNext)
        struct_fill(link, fact_find(facts, link->sType));
}

VkResult layer_EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer,
                                                  uint32_t *count, VkExtensionProperties *list)
{
    uint32_t room = *count;
    VkResult result =
        instance_of(physical)->EnumerateDeviceExtensionProperties(physical, layer, count, list);
    if (result != VK_SUCCESS || (layer && *layer))
        return result;
    EACH_FACT (extension, card_facts(physical), GPU_FACT_EXTENSION) {
        if (list && *count == room)
            return VK_INCOMPLETE;
        if (list)
            memcpy(&list[*count], extension + 1, sizeof *list);
        ++*count;
    }
    return VK_SUCCESS;
}

void layer_GetPhysicalDeviceFeatures2(VkPhysicalDevice physical,
                                      VkPhysicalDeviceFeatures2 *features)
{
    instance_of(physical)->GetPhysicalDeviceFeatures2(physical, features);
    chain_fill(features->pNext, card_facts(physical));
}

/* Programs decode the version according to the driver's id, so it is replaced along with that. */
static void version_fill(VkPhysicalDeviceProperties *properties, const struct gpu_fact *facts)
{
    const struct gpu_fact *version = fact_find(facts, GPU_FACT_DRIVER_VERSION);
    if (version)
        memcpy(&properties->driverVersion, version + 1, sizeof properties->driverVersion);
}

void layer_GetPhysicalDeviceProperties(VkPhysicalDevice physical,
                                       VkPhysicalDeviceProperties *properties)
{
    instance_of(physical)->GetPhysicalDeviceProperties(physical, properties);
    version_fill(properties, card_facts(physical));
}

void layer_GetPhysicalDeviceProperties2(VkPhysicalDevice physical,
                                        VkPhysicalDeviceProperties2 *properties)
{
    const struct gpu_fact *facts = card_facts(physical);
    instance_of(physical)->GetPhysicalDeviceProperties2(physical, properties);
    version_fill(&properties->properties, facts);
    chain_fill(properties->pNext, facts);

    /* VkPhysicalDeviceVulkan12Properties starts with the same members as the driver's struct. */
    VkPhysicalDeviceVulkan12Properties *all =
        chain_find(properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    const struct gpu_fact *driver =
        fact_find(facts, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    if (all && driver)
        memcpy(&all->driverID, driver + 1, driver->size);
}

void layer_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice physical,
                                              VkPhysicalDeviceMemoryProperties2 *properties)
{
    const VkPhysicalDeviceMemoryProperties *memory = &properties->memoryProperties;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget =
        chain_find(properties, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    instance_of(physical)->GetPhysicalDeviceMemoryProperties2(physical, properties);
    if (!budget || !card_facts(physical))
        return;
    struct gpu_fact *facts = facts_ask(physical, GPU_ASK_MEMORY);
    chain_fill(budget, facts);
    free(facts);
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++)
        if (budget->heapBudget[i] > memory->memoryHeaps[i].size)
            budget->heapBudget[i] = memory->memoryHeaps[i].size;
}

static VkQueueFlags added_queue_flags(VkPhysicalDevice physical)
{
    return instance_of(physical)->wants_graphics_bit && card_facts(physical) ? VK_QUEUE_GRAPHICS_BIT
                                                                             : 0;
}

void layer_GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count,
                                                  VkQueueFamilyProperties *families)
{
    instance_of(physical)->GetPhysicalDeviceQueueFamilyProperties(physical, count, families);
    if (families && *count)
        families->queueFlags |= added_queue_flags(physical);
}

void layer_GetPhysicalDeviceQueueFamilyProperties2(VkPhysicalDevice physical, uint32_t *count,
                                                   VkQueueFamilyProperties2 *families)
{
    instance_of(physical)->GetPhysicalDeviceQueueFamilyProperties2(physical, count, families);
    if (families && *count)
        families->queueFamilyProperties.queueFlags |= added_queue_flags(physical);
}

VkResult layer_GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV(
    VkPhysicalDevice physical, uint32_t *count,
    VkCooperativeMatrixFlexibleDimensionsPropertiesNV *shapes)
{
    const struct instance *instance = instance_of(physical);
    const struct gpu_fact *facts = card_facts(physical);
    if (!facts && instance->GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV)
        return instance->GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV(
            physical, count, shapes);
    uint32_t room = *count;
    *count = 0;
    EACH_FACT (shape, facts,
               VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV) {
        if (shapes && *count == room)
            return VK_INCOMPLETE;
        if (shapes)
            struct_fill((VkBaseOutStructure *)&shapes[*count], shape);
        ++*count;
    }
    return VK_SUCCESS;
}
