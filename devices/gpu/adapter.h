/* The chosen card as guests see it: Vulkan 1.3, or else 1.2, with one queue, for compute and
 * transfer. */
#pragma once

#include "devices/gpu/driver.h"

struct gpu_adapter {
    struct gpu_driver vk;
    VkPhysicalDevice physical;
    const struct gpu_card *card;
    uint32_t family;
    VkQueueFamilyProperties family_properties;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceVulkan11Properties properties11;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroups; /* zeroed without the extension */
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t extension_versions[VENUS_EXTENSION_COUNT]; /* 0 for those that the card lacks */
    VkPhysicalDeviceDriverProperties driver;
    bool has_addresses, emulates_matrices;
    unsigned window_limits;
    bool imports; /* mappable RAM is pages of our own */
    bool shares;  /* memory with other processes */

    /* With its chain. Every device enables all of these, whatever its guest asks for. */
    VkPhysicalDeviceFeatures2 features;
    void *device_features; /* the end of that chain, without what Vulkan 1.3's struct repeats */
};

bool gpu_adapter_open(struct gpu_adapter *adapter, const char *choice, unsigned window_limits,
                      struct error *error);
void gpu_adapter_close(struct gpu_adapter *adapter);
bool gpu_adapter_start_sharing(struct gpu_adapter *adapter, struct error *error);

/* The first struct of that type in a pNext chain, or NULL. */
void *gpu_chain_find(const void *chain, VkStructureType type);

bool gpu_adapter_has(const struct gpu_adapter *adapter, const char *extension);
const void *gpu_adapter_features(const struct gpu_adapter *adapter, VkStructureType type);
bool gpu_adapter_allows(const struct gpu_adapter *adapter, uint32_t spirv_capability);

/* Fills in one struct that extends VkPhysicalDeviceProperties2. */
void gpu_adapter_get_properties(const struct gpu_adapter *adapter, void *properties);

/* All zero for formats that are not offered. */
VkFormatProperties gpu_adapter_format(const struct gpu_adapter *adapter, VkFormat format);
VkFormatProperties3 gpu_adapter_format3(const struct gpu_adapter *adapter, VkFormat format);
VkResult gpu_adapter_image_limits(const struct gpu_adapter *adapter, const VkImageCreateInfo *info,
                                  VkImageFormatProperties *limits);

/* Saving and zeroing copy and fill, so every buffer and image allows that. */
enum {
    GPU_BUFFER_TRANSFER = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT,
    GPU_IMAGE_TRANSFER = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT,
};

/* For the buffer that covers a whole allocation. */
static inline VkBufferUsageFlags gpu_whole_usage(const struct gpu_adapter *adapter)
{
    return GPU_BUFFER_TRANSFER |
           (adapter->has_addresses ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0);
}
