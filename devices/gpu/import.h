/* Vulkan memory that consists of our own pages, through VK_EXT_external_memory_host. */
#pragma once

#include "devices/gpu/driver.h"

struct gpu_bindable;
struct gpu_device;

#define GPU_IMPORT_HANDLE VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

/* For the pNext of a buffer that is to be bound to such memory. */
extern const VkExternalMemoryBufferCreateInfo gpu_import_buffer_info;

/* The most bytes that the driver imports at once, or 0 if it cannot import whole pages. */
uint64_t gpu_import_limit(const struct gpu_driver *vk, VkPhysicalDevice physical,
                          VkDriverId driver);

/* The memory types that our pages can be, one bit for each. */
uint32_t gpu_import_types(const struct gpu_device *device);

bool gpu_import_suits_image(const struct gpu_device *device, const VkImageCreateInfo *info);

/* A driver must know from a buffer's or image's creation that its memory will be imported, and may
 * then lay it out differently. So this replaces the driver's object, just before it is bound to
 * such memory. False if the new one does not fit where the guest has made room for the old. */
bool gpu_import_prepare(struct gpu_bindable *target, uint32_t type, uint64_t offset);
