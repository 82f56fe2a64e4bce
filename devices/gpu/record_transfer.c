/* Recording copies, fills and clears. Robust access does not cover these, so we do. */
#include "devices/gpu/sharing.h"

enum { MAX_UPDATE = 65536 };

static bool need_range(struct venus_call *call, const void *buffer, uint64_t offset, uint64_t size)
{
    return gpu_need(call, gpu_range_fits(offset, size, ((const struct gpu_buffer *)buffer)->size),
                    "a range does not fit its buffer");
}

static bool need_words(struct venus_call *call, const void *buffer, uint64_t offset, uint64_t size)
{
    return gpu_need(call, (offset | size) % 4 == 0, "a range is not in whole words") &&
           need_range(call, buffer, offset, size);
}

bool venus_cmd_copy_buffer(struct venus_call *call, struct venus_cmd_copy_buffer *args)
{
    VkBufferCopy *regions = (VkBufferCopy *)args->pRegions;
    uint32_t count = 0;
    for (uint32_t i = 0; i < args->regionCount; i++) {
        if (!need_range(call, args->srcBuffer, regions[i].srcOffset, regions[i].size) ||
            !need_range(call, args->dstBuffer, regions[i].dstOffset, regions[i].size))
            return false;
        if (regions[i].size)
            regions[count++] = regions[i];
    }
    if (count)
        call->vk->CmdCopyBuffer(gpu_native(args->commandBuffer), gpu_native(args->srcBuffer),
                                gpu_native(args->dstBuffer), count, regions);
    return gpu_recording_write(call, args->dstBuffer);
}

bool venus_cmd_fill_buffer(struct venus_call *call, struct venus_cmd_fill_buffer *args)
{
    const struct gpu_buffer *buffer = (void *)args->dstBuffer;
    uint64_t size =
        args->size == VK_WHOLE_SIZE ? (buffer->size - args->dstOffset) / 4 * 4 : args->size;
    if (!need_words(call, buffer, args->dstOffset, size))
        return false;
    if (size)
        call->vk->CmdFillBuffer(gpu_native(args->commandBuffer), gpu_native(buffer),
                                args->dstOffset, size, args->data);
    return gpu_recording_write(call, args->dstBuffer);
}

bool venus_cmd_update_buffer(struct venus_call *call, struct venus_cmd_update_buffer *args)
{
    if (!gpu_need(call, args->dataSize && args->dataSize <= MAX_UPDATE,
                  "its size is out of range") ||
        !need_words(call, args->dstBuffer, args->dstOffset, args->dataSize))
        return false;
    call->vk->CmdUpdateBuffer(gpu_native(args->commandBuffer), gpu_native(args->dstBuffer),
                              args->dstOffset, args->dataSize, args->pData);
    return gpu_recording_write(call, args->dstBuffer);
}

static bool need_box(struct venus_call *call, const struct gpu_image *image,
                     const VkImageSubresourceLayers *part, VkOffset3D at, VkExtent3D size)
{
    VkImageSubresourceRange range = {part->aspectMask, part->mipLevel, 1, part->baseArrayLayer,
                                     part->layerCount};
    if (!gpu_need_subresources(call, image, &range))
        return false;
    VkExtent3D level = gpu_image_extent(image, part->mipLevel);
    return gpu_need(call,
                    range.layerCount == part->layerCount && size.width && size.height &&
                        size.depth && gpu_range_fits((uint32_t)at.x, size.width, level.width) &&
                        gpu_range_fits((uint32_t)at.y, size.height, level.height) &&
                        gpu_range_fits((uint32_t)at.z, size.depth, level.depth),
                    "a region does not fit its image");
}

static bool need_regions(struct venus_call *call, const void *buffer, const struct gpu_image *image,
                         const VkBufferImageCopy *regions, uint32_t count)
{
    uint64_t texel = venus_texel_sizes[image->info.format];
    for (uint32_t i = 0; i < count; i++) {
        const VkBufferImageCopy *region = &regions[i];
        const VkExtent3D *size = &region->imageExtent;
        uint64_t row = region->bufferRowLength ?: size->width;
        uint64_t rows = region->bufferImageHeight ?: size->height;
        uint64_t slices = (uint64_t)size->depth * region->imageSubresource.layerCount;
        /* Drivers keep the sizes of rows and slices in 32 bits. */
        if (!need_box(call, image, &region->imageSubresource, region->imageOffset, *size) ||
            !gpu_need(call,
                      row >= size->width && rows >= size->height &&
                          row * rows <= INT32_MAX / texel && region->bufferOffset % texel == 0,
                      "a region's rows or its offset are out of range") ||
            !need_range(call, buffer, region->bufferOffset,
                        (((slices - 1) * rows + size->height - 1) * row + size->width) * texel))
            return false;
    }
    return gpu_need(call, count, "it has no regions");
}

bool venus_cmd_copy_buffer_to_image(struct venus_call *call,
                                    struct venus_cmd_copy_buffer_to_image *args)
{
    if (!need_regions(call, args->srcBuffer, (void *)args->dstImage, args->pRegions,
                      args->regionCount))
        return false;
    call->vk->CmdCopyBufferToImage(gpu_native(args->commandBuffer), gpu_native(args->srcBuffer),
                                   gpu_native(args->dstImage), VK_IMAGE_LAYOUT_GENERAL,
                                   args->regionCount, args->pRegions);
    return true;
}

bool venus_cmd_copy_image_to_buffer(struct venus_call *call,
                                    struct venus_cmd_copy_image_to_buffer *args)
{
    if (!need_regions(call, args->dstBuffer, (void *)args->srcImage, args->pRegions,
                      args->regionCount))
        return false;
    call->vk->CmdCopyImageToBuffer(gpu_native(args->commandBuffer), gpu_native(args->srcImage),
                                   VK_IMAGE_LAYOUT_GENERAL, gpu_native(args->dstBuffer),
                                   args->regionCount, args->pRegions);
    return gpu_recording_write(call, args->dstBuffer);
}

/* Between a 3D image and another, the slices of the one are the layers of the other. */
static VkExtent3D extent_in(const struct gpu_image *image, const struct gpu_image *other,
                            VkExtent3D extent)
{
    if (image->info.imageType != VK_IMAGE_TYPE_3D && other->info.imageType == VK_IMAGE_TYPE_3D)
        extent.depth = 1;
    return extent;
}

bool venus_cmd_copy_image(struct venus_call *call, struct venus_cmd_copy_image *args)
{
    const struct gpu_image *from = (void *)args->srcImage, *to = (void *)args->dstImage;
    if (!gpu_need(call,
                  args->regionCount &&
                      venus_texel_sizes[from->info.format] == venus_texel_sizes[to->info.format],
                  "it has no regions, or the images' texels differ in size"))
        return false;
    for (uint32_t i = 0; i < args->regionCount; i++) {
        const VkImageCopy *region = &args->pRegions[i];
        VkExtent3D read = extent_in(from, to, region->extent);
        VkExtent3D written = extent_in(to, from, region->extent);
        if (!need_box(call, from, &region->srcSubresource, region->srcOffset, read) ||
            !need_box(call, to, &region->dstSubresource, region->dstOffset, written) ||
            !gpu_need(call,
                      read.depth * region->srcSubresource.layerCount ==
                          written.depth * region->dstSubresource.layerCount,
                      "a region's two sides differ in depth"))
            return false;
    }
    call->vk->CmdCopyImage(gpu_native(args->commandBuffer), gpu_native(from),
                           VK_IMAGE_LAYOUT_GENERAL, gpu_native(to), VK_IMAGE_LAYOUT_GENERAL,
                           args->regionCount, args->pRegions);
    return true;
}

bool venus_cmd_clear_color_image(struct venus_call *call, struct venus_cmd_clear_color_image *args)
{
    bool good = gpu_need(call, args->pColor && args->rangeCount, "it has no colour or no ranges");
    for (uint32_t i = 0; good && i < args->rangeCount; i++)
        good = gpu_need_subresources(call, (void *)args->image,
                                     (VkImageSubresourceRange *)&args->pRanges[i]);
    if (good)
        call->vk->CmdClearColorImage(gpu_native(args->commandBuffer), gpu_native(args->image),
                                     VK_IMAGE_LAYOUT_GENERAL, args->pColor, args->rangeCount,
                                     args->pRanges);
    return good;
}
