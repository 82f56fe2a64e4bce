#include "devices/gpu/import.h"

#include <stdlib.h>

#include "devices/gpu/objects.h"
#include "host/pages.h"

VkExternalMemoryBufferCreateInfo gpu_external_buffer_info(const struct gpu_allocation *allocation)
{
    return (VkExternalMemoryBufferCreateInfo){
        .sType = GPU_TYPE(EXTERNAL_MEMORY_BUFFER_CREATE_INFO),
        .handleTypes = (allocation->is_imported ? GPU_IMPORT_HANDLE : 0) |
                       (allocation->view.is_shared ? GPU_SHARE_HANDLE : 0)};
}

uint64_t gpu_import_limit(const struct gpu_driver *vk, VkPhysicalDevice physical, VkDriverId driver)
{
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host = {
        .sType = GPU_TYPE(PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT)};
    VkPhysicalDeviceProperties2 all = {GPU_TYPE(PHYSICAL_DEVICE_PROPERTIES_2), &host, {0}};
    VkExtensionProperties *list = gpu_driver_extensions(vk, physical);
    bool found = list && gpu_extension_version(list, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
    free(list);
    if (!found)
        return 0;
    vk->GetPhysicalDeviceProperties2(physical, &all);
    if (host.minImportedHostPointerAlignment > GPU_PAGE)
        return 0;
    /* Mesa's driver for Intel cuts the size to 32 bits. */
    return driver == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA ? UINT32_MAX : UINT64_MAX;
}

uint32_t gpu_import_types(const struct gpu_device *device)
{
    VkMemoryHostPointerPropertiesEXT found = {.sType =
                                                  GPU_TYPE(MEMORY_HOST_POINTER_PROPERTIES_EXT)};
    void *page = host_pages_allocate(GPU_PAGE);
    if (!page)
        return 0;
    VkResult result =
        device->vk->GetMemoryHostPointerProperties(device->handle, GPU_IMPORT_HANDLE, page, &found);
    host_pages_free(page, GPU_PAGE);
    return result == VK_SUCCESS ? found.memoryTypeBits : 0;
}

bool gpu_import_suits_image(const struct gpu_device *device, const VkImageCreateInfo *info)
{
    VkPhysicalDeviceExternalImageFormatInfo handle = {
        GPU_TYPE(PHYSICAL_DEVICE_EXTERNAL_IMAGE_FORMAT_INFO), NULL, GPU_IMPORT_HANDLE};
    VkPhysicalDeviceImageFormatInfo2 asked = {
        .sType = GPU_TYPE(PHYSICAL_DEVICE_IMAGE_FORMAT_INFO_2),
        .pNext = &handle,
        .format = info->format,
        .type = info->imageType,
        .tiling = info->tiling,
        .usage = info->usage,
        .flags = info->flags,
    };
    VkExternalImageFormatProperties external = {.sType =
                                                    GPU_TYPE(EXTERNAL_IMAGE_FORMAT_PROPERTIES)};
    VkImageFormatProperties2 found = {.sType = GPU_TYPE(IMAGE_FORMAT_PROPERTIES_2),
                                      .pNext = &external};
    VkResult result = device->vk->GetPhysicalDeviceImageFormatProperties2(
        device->renderer->adapter.physical, &asked, &found);
    VkExternalMemoryFeatureFlags can = external.externalMemoryProperties.externalMemoryFeatures;
    return result == VK_SUCCESS && can & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT &&
           !(can & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) &&
           gpu_image_is_within(info, &found.imageFormatProperties);
}

static bool buffer_replace(struct gpu_buffer *buffer, const struct gpu_allocation *allocation,
                           VkMemoryRequirements *needs)
{
    struct gpu_object *object = &buffer->bindable.object;
    const struct gpu_device *device = object->device;
    VkExternalMemoryBufferCreateInfo external = gpu_external_buffer_info(allocation);
    VkBufferCreateInfo info = {.sType = GPU_TYPE(BUFFER_CREATE_INFO),
                               .pNext = external.handleTypes ? &external : NULL,
                               .size = buffer->size,
                               .usage = buffer->usage | GPU_BUFFER_TRANSFER};
    VkBuffer handle;
    if (device->vk->CreateBuffer(device->handle, &info, NULL, &handle) != VK_SUCCESS)
        return false;
    device->vk->DestroyBuffer(device->handle, object->handle, NULL);
    object->handle = handle;
    device->vk->GetBufferMemoryRequirements(device->handle, handle, needs);
    return true;
}

static bool image_replace(struct gpu_image *image, VkMemoryRequirements *needs)
{
    struct gpu_object *object = &image->bindable.object;
    const struct gpu_device *device = object->device;
    VkExternalMemoryImageCreateInfo external = {GPU_TYPE(EXTERNAL_MEMORY_IMAGE_CREATE_INFO), NULL,
                                                GPU_IMPORT_HANDLE};
    /* Vulkan allows no other initial layout for an external image. Drivers still leave a linear
     * image's bytes alone. */
    image->info.initialLayout = VK_IMAGE_LAYOUT_UNDEFINED;
    VkImageCreateInfo info = image->info;
    info.pNext = &external;
    VkImage handle;
    if (device->vk->CreateImage(device->handle, &info, NULL, &handle) != VK_SUCCESS)
        return false;
    device->vk->DestroyImage(device->handle, object->handle, NULL);
    object->handle = handle;
    device->vk->GetImageMemoryRequirements(device->handle, handle, needs);
    return true;
}

bool gpu_import_prepare(struct gpu_bindable *target, const struct gpu_allocation *allocation,
                        uint64_t offset)
{
    VkMemoryRequirements needs;
    bool replaced = target->object.type == VK_OBJECT_TYPE_IMAGE
                        ? image_replace((struct gpu_image *)target, &needs)
                        : buffer_replace((struct gpu_buffer *)target, allocation, &needs);
    return replaced && needs.memoryTypeBits >> allocation->driver_type & 1 &&
           offset % needs.alignment == 0 && needs.size <= target->requirements.size;
}
