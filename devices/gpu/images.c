/* Colour images, their views, and samplers. */
#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/gpu/import.h"

VkExtent3D gpu_image_extent(const struct gpu_image *image, uint32_t level)
{
    const VkExtent3D *full = &image->info.extent;
    return (VkExtent3D){full->width >> level ?: 1, full->height >> level ?: 1,
                        full->depth >> level ?: 1};
}

void gpu_image_initialize(const struct gpu_image *image, VkCommandBuffer chore)
{
    VkImageMemoryBarrier barrier = {
        .sType = GPU_TYPE(IMAGE_MEMORY_BARRIER),
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
        .oldLayout = image->info.initialLayout,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
        .image = gpu_native(image),
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, image->info.mipLevels, 0,
                             image->info.arrayLayers},
    };
    image->bindable.object.device->vk->CmdPipelineBarrier(chore, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                                          VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0,
                                                          NULL, 0, NULL, 1, &barrier);
}

bool gpu_image_is_within(const VkImageCreateInfo *info, const VkImageFormatProperties *limits)
{
    const VkExtent3D *size = &info->extent, *most = &limits->maxExtent;
    uint32_t longest = max_u64(size->width, max_u64(size->height, size->depth));
    bool cube = info->imageType == VK_IMAGE_TYPE_2D && size->width == size->height &&
                info->arrayLayers >= 6;
    return size->width - 1 < most->width && size->height - 1 < most->height &&
           size->depth - 1 < most->depth && info->arrayLayers - 1 < limits->maxArrayLayers &&
           info->mipLevels - 1 < limits->maxMipLevels && longest >> (info->mipLevels - 1) &&
           info->samples == VK_SAMPLE_COUNT_1_BIT &&
           (cube || !(info->flags & VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT)) &&
           (uint64_t)size->width * size->height * size->depth * info->arrayLayers <=
               limits->maxResourceSize / venus_texel_sizes[info->format];
}

static VkResult image_make(struct venus_call *call, VkImageCreateInfo *info, VkImage *handle,
                           VkMemoryRequirements *requirements)
{
    VkImageFormatProperties limits;
    if (gpu_adapter_image_limits(call->adapter, info, &limits) ||
        !gpu_image_is_within(info, &limits))
        return VK_ERROR_FORMAT_NOT_SUPPORTED;
    info->usage |= GPU_IMAGE_TRANSFER;
    info->sharingMode = VK_SHARING_MODE_EXCLUSIVE;
    info->queueFamilyIndexCount = 0;
    info->pQueueFamilyIndices = NULL;
    info->initialLayout = info->tiling == VK_IMAGE_TILING_LINEAR ? VK_IMAGE_LAYOUT_PREINITIALIZED
                                                                 : VK_IMAGE_LAYOUT_UNDEFINED;
    VkResult result = call->vk->CreateImage(call->device->handle, info, NULL, handle);
    if (result == VK_SUCCESS) {
        call->vk->GetImageMemoryRequirements(call->device->handle, *handle, requirements);
        const struct gpu_memory_types *types = &call->device->types;
        requirements->memoryTypeBits &= types->usable & ~types->withheld;
        if (types->imported && !gpu_import_suits_image(call->device, info))
            requirements->memoryTypeBits &= ~types->imported;
    }
    return result;
}

bool venus_create_image(struct venus_call *call, struct venus_create_image *args)
{
    struct gpu_image *image =
        gpu_object_create(call, VK_OBJECT_TYPE_IMAGE, args->pImage, args->device, sizeof *image);
    if (!image)
        return false;
    VkImage handle = NULL;
    image->info = *args->pCreateInfo;
    args->result = image_make(call, &image->info, &handle, &image->bindable.requirements);
    image->bindable.object.handle = handle;
    return gpu_object_finish(call, &image->bindable.object, args->result);
}

bool venus_get_image_memory_requirements2(struct venus_call *call,
                                          struct venus_get_image_memory_requirements2 *args)
{
    (void)call;
    args->pMemoryRequirements->memoryRequirements =
        ((struct gpu_bindable *)args->pInfo->image)->requirements;
    return true;
}

bool venus_get_device_image_memory_requirements(
    struct venus_call *call, struct venus_get_device_image_memory_requirements *args)
{
    VkImageCreateInfo info = *args->pInfo->pCreateInfo;
    VkImage handle;
    if (!image_make(call, &info, &handle, &args->pMemoryRequirements->memoryRequirements))
        call->vk->DestroyImage(call->device->handle, handle, NULL);
    return true;
}

bool venus_get_image_sparse_memory_requirements2(
    struct venus_call *call, struct venus_get_image_sparse_memory_requirements2 *args)
{
    (void)call;
    *args->pSparseMemoryRequirementCount = 0;
    return true;
}

bool venus_get_device_image_sparse_memory_requirements(
    struct venus_call *call, struct venus_get_device_image_sparse_memory_requirements *args)
{
    (void)call;
    *args->pSparseMemoryRequirementCount = 0;
    return true;
}

bool gpu_need_subresources(struct venus_call *call, const struct gpu_image *image,
                           VkImageSubresourceRange *range)
{
    const VkImageCreateInfo *info = &image->info;
    if (range->levelCount == VK_REMAINING_MIP_LEVELS)
        range->levelCount = info->mipLevels - range->baseMipLevel;
    if (range->layerCount == VK_REMAINING_ARRAY_LAYERS)
        range->layerCount = info->arrayLayers - range->baseArrayLayer;
    return gpu_need(call,
                    range->aspectMask == VK_IMAGE_ASPECT_COLOR_BIT && range->levelCount &&
                        range->layerCount &&
                        gpu_range_fits(range->baseMipLevel, range->levelCount, info->mipLevels) &&
                        gpu_range_fits(range->baseArrayLayer, range->layerCount, info->arrayLayers),
                    "the image has no such aspect, level or layer");
}

bool venus_get_image_subresource_layout(struct venus_call *call,
                                        struct venus_get_image_subresource_layout *args)
{
    const struct gpu_image *image = (void *)args->image;
    const VkImageSubresource *part = args->pSubresource;
    VkImageSubresourceRange range = {part->aspectMask, part->mipLevel, 1, part->arrayLayer, 1};
    if (!gpu_need_subresources(call, image, &range))
        return false;
    if (image->info.tiling == VK_IMAGE_TILING_LINEAR)
        call->vk->GetImageSubresourceLayout(call->device->handle, gpu_native(image), part,
                                            args->pLayout);
    return true;
}

static bool has_shape(const VkImageCreateInfo *image, VkImageViewType view, uint32_t layers)
{
    bool cube = image->flags & VK_IMAGE_CREATE_CUBE_COMPATIBLE_BIT;
    switch (view) {
    case VK_IMAGE_VIEW_TYPE_1D: return image->imageType == VK_IMAGE_TYPE_1D && layers == 1;
    case VK_IMAGE_VIEW_TYPE_2D: return image->imageType == VK_IMAGE_TYPE_2D && layers == 1;
    case VK_IMAGE_VIEW_TYPE_3D: return image->imageType == VK_IMAGE_TYPE_3D;
    case VK_IMAGE_VIEW_TYPE_CUBE: return cube && layers == 6;
    case VK_IMAGE_VIEW_TYPE_1D_ARRAY: return image->imageType == VK_IMAGE_TYPE_1D;
    case VK_IMAGE_VIEW_TYPE_2D_ARRAY: return image->imageType == VK_IMAGE_TYPE_2D;
    default: return cube && layers % 6 == 0;
    }
}

/* What shaders may do with a view of that format; nothing if the image cannot take it. */
static VkImageUsageFlags view_usage(struct venus_call *call, const VkImageCreateInfo *image,
                                    VkFormat format)
{
    VkFormatProperties has = gpu_adapter_format(call->adapter, format);
    VkFormatFeatureFlags features = image->tiling == VK_IMAGE_TILING_LINEAR
                                        ? has.linearTilingFeatures
                                        : has.optimalTilingFeatures;
    if (!features || venus_texel_sizes[format] != venus_texel_sizes[image->format] ||
        (format != image->format && !(image->flags & VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT)))
        return 0;
    return image->usage &
           ((features & VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT ? VK_IMAGE_USAGE_SAMPLED_BIT : 0) |
            (features & VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT ? VK_IMAGE_USAGE_STORAGE_BIT : 0));
}

bool venus_create_image_view(struct venus_call *call, struct venus_create_image_view *args)
{
    VkImageViewCreateInfo info = *args->pCreateInfo;
    struct gpu_image *image = (void *)info.image;
    VkImageViewUsageCreateInfo usage = {GPU_TYPE(IMAGE_VIEW_USAGE_CREATE_INFO), NULL,
                                        view_usage(call, &image->info, info.format)};
    if (!gpu_need_usable(call, image) ||
        !gpu_need_subresources(call, image, &info.subresourceRange) ||
        !gpu_need(call,
                  usage.usage &&
                      has_shape(&image->info, info.viewType, info.subresourceRange.layerCount),
                  "the view's type or format does not suit its image"))
        return false;
    struct gpu_view *view =
        gpu_object_create(call, VK_OBJECT_TYPE_IMAGE_VIEW, args->pView, args->device, sizeof *view);
    if (!view)
        return false;
    VkImageView handle;
    view->sampled = usage.usage & VK_IMAGE_USAGE_SAMPLED_BIT;
    view->storage = usage.usage & VK_IMAGE_USAGE_STORAGE_BIT;
    gpu_object_watch(&view->object.backing, &image->bindable.object);
    info.pNext = &usage;
    info.image = gpu_native(image);
    args->result = call->vk->CreateImageView(call->device->handle, &info, NULL, &handle);
    view->object.handle = handle;
    return gpu_object_finish(call, &view->object, args->result);
}

bool venus_create_sampler(struct venus_call *call, struct venus_create_sampler *args)
{
    const VkPhysicalDeviceLimits *limits = &call->adapter->properties.limits;
    VkSamplerCreateInfo info = *args->pCreateInfo;
    /* Unused members may hold anything, and there are no depth images to compare with. */
    info.compareEnable = VK_FALSE;
    info.compareOp = VK_COMPARE_OP_NEVER;
    if ((uint32_t)info.borderColor > VK_BORDER_COLOR_INT_OPAQUE_WHITE)
        info.borderColor = VK_BORDER_COLOR_FLOAT_TRANSPARENT_BLACK;
    if (!gpu_need(
            call,
            info.minLod <= info.maxLod &&
                __builtin_fabsf(info.mipLodBias) <= limits->maxSamplerLodBias &&
                (!info.anisotropyEnable ||
                 (info.maxAnisotropy >= 1 && info.maxAnisotropy <= limits->maxSamplerAnisotropy)),
            "its levels of detail or its anisotropy are out of range"))
        return false;
    struct gpu_object *sampler = gpu_object_create(call, VK_OBJECT_TYPE_SAMPLER, args->pSampler,
                                                   args->device, sizeof *sampler);
    if (!sampler)
        return false;
    VkSampler handle;
    args->result = call->vk->CreateSampler(call->device->handle, &info, NULL, &handle);
    sampler->handle = handle;
    return gpu_object_finish(call, sampler, args->result);
}
