/* Vulkan memory that comes from outside the driver: our own pages, or another VM's memory. */
#pragma once

#include "devices/gpu/driver.h"

struct gpu_allocation;
struct gpu_bindable;
struct gpu_device;

#define GPU_IMPORT_HANDLE VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
#define GPU_SHARE_HANDLE VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT

/* For the pNext of a buffer that is to be bound to the allocation, unless it has no handle types.
 */
VkExternalMemoryBufferCreateInfo gpu_external_buffer_info(const struct gpu_allocation *allocation);

/* The most bytes that the driver imports at once, or 0 if it cannot import whole pages. */
uint64_t gpu_import_limit(const struct gpu_driver *vk, VkPhysicalDevice physical,
                          VkDriverId driver);

/* The memory types that our pages can be, one bit for each. */
uint32_t gpu_import_types(const struct gpu_device *device);

bool gpu_import_suits_image(const struct gpu_device *device, const VkImageCreateInfo *info);

/* A driver must know from a buffer's or image's creation that its memory will be imported, and may
 * then lay it out differently. So this replaces the driver's object, just before it is bound to
 * such memory. False if the new one does not fit where the guest has made room for the old. */
bool gpu_import_prepare(struct gpu_bindable *target, const struct gpu_allocation *allocation,
                        uint64_t offset);
