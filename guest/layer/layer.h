/* Berth's Vulkan layer, which runs in a guest above Mesa's Venus driver. It adds what Venus does
 * not carry, from facts that the renderer sends (common/gpu_facts.h). Other drivers, and Venus on
 * other hosts, have no facts, and so stay as they are. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vk_layer.h>

#include "common/gpu_facts.h"

/* clang-format off */
#define INSTANCE_HOOKS(F)                                                                          \
    F(DestroyInstance) F(EnumerateDeviceExtensionProperties) F(GetPhysicalDeviceFeatures2)         \
    F(GetPhysicalDeviceMemoryProperties2) F(GetPhysicalDeviceProperties)                           \
    F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceQueueFamilyProperties)                      \
    F(GetPhysicalDeviceQueueFamilyProperties2)                                                     \
    F(GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV)
/* clang-format on */

#define DECLARE_HOOK(name) __typeof__(*(PFN_vk##name)0) layer_##name;
INSTANCE_HOOKS(DECLARE_HOOK)
DECLARE_HOOK(CreateInstance)
DECLARE_HOOK(CreateDevice)
DECLARE_HOOK(GetDeviceProcAddr)
DECLARE_HOOK(AllocateMemory)

/* What the layer keeps for an instance, a physical device or a device starts with this. */
struct entry {
    struct entry *next;
    const void *key;
};

void entry_add(struct entry **list, struct entry *entry, const void *key);
void *entry_find(struct entry *const *list, const void *key);
void entry_remove(struct entry **list, const struct entry *entry);

/* A dispatchable handle starts with a pointer to the loader's table, which an instance shares with
 * its physical devices. */
static inline const void *dispatch_key(const void *handle)
{
    return *(const void *const *)handle;
}

struct instance {
    struct entry entry;
    VkInstance handle;
    struct entry *cards;
    bool wants_graphics_bit, wants_host_pointers;

    /* The functions of the next layer, or of the driver. */
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    PFN_GetPhysicalDeviceProcAddr GetPhysicalDeviceProcAddr;
    PFN_vkGetPhysicalDeviceSparseImageFormatProperties2
        GetPhysicalDeviceSparseImageFormatProperties2;
#define DECLARE_NEXT(name) PFN_vk##name name;
    INSTANCE_HOOKS(DECLARE_NEXT)
};

struct instance *instance_of(const void *instance_or_physical_device);

struct device {
    struct entry entry;
    bool is_berth;
    uint32_t host_pointer_types; /* a bit for each memory type; none unless the layer stands in */
    struct entry *imports;

    PFN_vkGetDeviceProcAddr GetDeviceProcAddr;
    PFN_vkDestroyDevice DestroyDevice;
    PFN_vkAllocateMemory AllocateMemory;
    PFN_vkFreeMemory FreeMemory;
    PFN_vkMapMemory MapMemory;
    PFN_vkGetDeviceMemoryCommitment GetDeviceMemoryCommitment;
};

struct device *device_of(VkDevice handle);

static inline void *chain_find(const void *chain, VkStructureType type)
{
    const VkBaseInStructure *link = chain;
    while (link && link->sType != type)
        link = link->pNext;
    return (void *)link;
}

/* A stand-in for VK_EXT_external_memory_host. */
void host_pointers_offer(struct gpu_fact **facts);
uint32_t host_pointers_types(VkPhysicalDevice physical);
__typeof__(*(PFN_vkGetMemoryHostPointerPropertiesEXT)0) host_pointer_properties;
__typeof__(*(PFN_vkAllocateMemory)0) host_pointer_import;
__typeof__(*(PFN_vkFreeMemory)0) host_pointer_free;

/* A list of facts ends with one of the kind GPU_FACT_END. NULL is an empty list. */

/* The facts that do not change. They last as long as the instance. */
const struct gpu_fact *card_facts(VkPhysicalDevice physical);
void cards_forget(struct instance *instance);

struct gpu_fact *facts_ask(VkPhysicalDevice physical, enum gpu_question question); /* for free() */

/* Returns false if memory runs out, and then leaves the list as it was. */
bool fact_append(struct gpu_fact **facts, uint32_t kind, const void *bytes, uint32_t size);

/* The first of that kind from `facts` on, or NULL. */
const struct gpu_fact *fact_find(const struct gpu_fact *facts, uint32_t kind);

static inline const struct gpu_fact *fact_after(const struct gpu_fact *fact)
{
    return (const struct gpu_fact *)((const char *)(fact + 1) + fact->size);
}

#define EACH_FACT(fact, facts, kind)                                                               \
    for (const struct gpu_fact *(fact) = fact_find(facts, kind); (fact);                           \
         (fact) = fact_find(fact_after(fact), kind))
