/* The host's Vulkan loader, opened at run time, and the cards that it offers. */
#pragma once

#include <uv.h>

#include "devices/gpu/renderer.h"
#include "devices/gpu/wire.h"

#define GPU_TYPE(name) VK_STRUCTURE_TYPE_##name

/* clang-format off */
#define GPU_DRIVER_FUNCTIONS(F)                                                                    \
    F(AllocateCommandBuffers) F(AllocateDescriptorSets) F(AllocateMemory) F(BeginCommandBuffer)    \
    F(BindBufferMemory) F(BindImageMemory) F(CmdBindDescriptorSets) F(CmdBindPipeline)             \
    F(CmdClearColorImage) F(CmdCopyBuffer) F(CmdCopyBufferToImage) F(CmdCopyImage)                 \
    F(CmdCopyImageToBuffer) F(CmdCopyQueryPoolResults) F(CmdDispatch) F(CmdDispatchBase)           \
    F(CmdDispatchIndirect) F(CmdExecuteCommands) F(CmdFillBuffer) F(CmdPipelineBarrier)            \
    F(CmdPushConstants) F(CmdResetEvent) F(CmdResetQueryPool) F(CmdSetEvent) F(CmdUpdateBuffer)    \
    F(CmdWriteTimestamp) F(CreateBuffer) F(CreateBufferView) F(CreateCommandPool)                  \
    F(CreateComputePipelines) F(CreateDescriptorPool) F(CreateDescriptorSetLayout) F(CreateDevice) \
    F(CreateEvent) F(CreateImage) F(CreateImageView) F(CreatePipelineLayout) F(CreateQueryPool)    \
    F(CreateSampler) F(CreateSemaphore) F(CreateShaderModule) F(DestroyBuffer)                     \
    F(DestroyBufferView) F(DestroyCommandPool) F(DestroyDescriptorPool)                            \
    F(DestroyDescriptorSetLayout) F(DestroyDevice) F(DestroyEvent) F(DestroyImage)                 \
    F(DestroyImageView) F(DestroyInstance) F(DestroyPipeline) F(DestroyPipelineLayout)             \
    F(DestroyQueryPool) F(DestroySampler) F(DestroySemaphore) F(DestroyShaderModule)               \
    F(EndCommandBuffer) F(EnumerateDeviceExtensionProperties) F(EnumeratePhysicalDevices)          \
    F(FreeCommandBuffers) F(FreeDescriptorSets) F(FreeMemory) F(GetBufferMemoryRequirements)       \
    F(GetDeviceQueue) F(GetEventStatus) F(GetImageMemoryRequirements)                              \
    F(GetImageSubresourceLayout) F(GetPhysicalDeviceFeatures2)                                     \
    F(GetPhysicalDeviceFormatProperties) F(GetPhysicalDeviceImageFormatProperties)                 \
    F(GetPhysicalDeviceImageFormatProperties2) F(GetPhysicalDeviceFormatProperties2)               \
    F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceProperties)                            \
    F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceQueueFamilyProperties)                      \
    F(GetPhysicalDeviceMemoryProperties2) F(GetBufferDeviceAddress) F(GetQueryPoolResults)         \
    F(MapMemory) F(QueueSubmit)                                                                    \
    F(ResetCommandBuffer) F(ResetCommandPool) F(ResetDescriptorPool) F(ResetEvent)                 \
    F(ResetQueryPool) F(SetEvent) F(TrimCommandPool) F(UpdateDescriptorSets) F(WaitSemaphores)
/* clang-format on */

struct gpu_driver {
    uv_lib_t library;
    VkInstance instance;
#define DECLARE(name) PFN_vk##name name;
    GPU_DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR GetCooperativeMatrixProperties;
    PFN_vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV GetFlexibleDimensions;
    PFN_vkGetMemoryFdKHR GetMemoryFd;
    PFN_vkGetMemoryHostPointerPropertiesEXT GetMemoryHostPointerProperties;

    struct gpu_cards cards;
    VkPhysicalDevice physicals[GPU_MAX_CARDS];
};

bool gpu_driver_open(struct gpu_driver *vk, struct error *error);
void gpu_driver_close(struct gpu_driver *vk);

/* A list that ends with an empty name, for free(), or NULL. */
VkExtensionProperties *gpu_driver_extensions(const struct gpu_driver *vk,
                                             VkPhysicalDevice physical);
uint32_t gpu_extension_version(const VkExtensionProperties *list, const char *name); /* or 0 */

/* The queue family that guests get, or UINT32_MAX. */
uint32_t gpu_driver_family(const struct gpu_driver *vk, VkPhysicalDevice physical,
                           VkQueueFamilyProperties *properties);
