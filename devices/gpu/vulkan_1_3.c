/* Vulkan 1.3's second forms of barriers, copies and submissions. Each becomes its first form, so
 * there is one set of checks. */
#include <string.h>

#include "devices/gpu/call.h"

#define ARRAY_FOR(call, array, count)                                                              \
    ((array) = wire_allocate(&(call)->decoder, (size_t)(count) * sizeof *(array)))

static VkPipelineStageFlags stages_narrow(VkPipelineStageFlags2 stages)
{
    VkPipelineStageFlags2 transfers = VK_PIPELINE_STAGE_2_COPY_BIT | VK_PIPELINE_STAGE_2_CLEAR_BIT;
    return (uint32_t)stages | (stages & transfers ? VK_PIPELINE_STAGE_TRANSFER_BIT : 0) |
           ((stages & ~transfers) >> 32 ? VK_PIPELINE_STAGE_ALL_COMMANDS_BIT : 0);
}

static VkAccessFlags accesses_narrow(VkAccessFlags2 accesses)
{
    VkAccessFlags2 reads =
        VK_ACCESS_2_SHADER_SAMPLED_READ_BIT | VK_ACCESS_2_SHADER_STORAGE_READ_BIT;
    return (uint32_t)accesses | (accesses & reads ? VK_ACCESS_SHADER_READ_BIT : 0) |
           (accesses & VK_ACCESS_2_SHADER_STORAGE_WRITE_BIT ? VK_ACCESS_SHADER_WRITE_BIT : 0);
}

/* The three kinds of barrier start alike. */
static void barrier_merge(VkMemoryBarrier2 *all, const void *barrier)
{
    VkMemoryBarrier2 start;
    memcpy(&start, barrier, sizeof start);
    all->srcStageMask |= start.srcStageMask;
    all->srcAccessMask |= start.srcAccessMask;
    all->dstStageMask |= start.dstStageMask;
    all->dstAccessMask |= start.dstAccessMask;
}

static bool dependency_record(struct venus_call *call, VkCommandBuffer buffer,
                              const VkDependencyInfo *info)
{
    VkMemoryBarrier2 all = {0};
    VkImageMemoryBarrier *images;
    if (!ARRAY_FOR(call, images, info->imageMemoryBarrierCount))
        return false;
    for (uint32_t i = 0; i < info->memoryBarrierCount; i++)
        barrier_merge(&all, &info->pMemoryBarriers[i]);
    for (uint32_t i = 0; i < info->bufferMemoryBarrierCount; i++)
        barrier_merge(&all, &info->pBufferMemoryBarriers[i]);
    for (uint32_t i = 0; i < info->imageMemoryBarrierCount; i++) {
        const VkImageMemoryBarrier2 *image = &info->pImageMemoryBarriers[i];
        barrier_merge(&all, image);
        images[i] = (VkImageMemoryBarrier){.sType = GPU_TYPE(IMAGE_MEMORY_BARRIER),
                                           .srcAccessMask = accesses_narrow(image->srcAccessMask),
                                           .dstAccessMask = accesses_narrow(image->dstAccessMask),
                                           .oldLayout = image->oldLayout,
                                           .newLayout = image->newLayout,
                                           .image = image->image,
                                           .subresourceRange = image->subresourceRange};
    }
    VkMemoryBarrier memory = {.srcAccessMask = accesses_narrow(all.srcAccessMask),
                              .dstAccessMask = accesses_narrow(all.dstAccessMask)};
    struct venus_cmd_pipeline_barrier first = {
        .commandBuffer = buffer,
        .srcStageMask = stages_narrow(all.srcStageMask),
        .dstStageMask = stages_narrow(all.dstStageMask),
        .memoryBarrierCount = 1,
        .pMemoryBarriers = &memory,
        .imageMemoryBarrierCount = info->imageMemoryBarrierCount,
        .pImageMemoryBarriers = images,
    };
    return venus_cmd_pipeline_barrier(call, &first);
}

bool venus_cmd_pipeline_barrier2(struct venus_call *call, struct venus_cmd_pipeline_barrier2 *args)
{
    return dependency_record(call, args->commandBuffer, args->pDependencyInfo);
}

bool venus_cmd_wait_events2(struct venus_call *call, struct venus_cmd_wait_events2 *args)
{
    for (uint32_t i = 0; i < args->eventCount; i++)
        if (!dependency_record(call, args->commandBuffer, &args->pDependencyInfos[i]))
            return false;
    return true;
}

bool venus_cmd_set_event2(struct venus_call *call, struct venus_cmd_set_event2 *args)
{
    struct venus_cmd_set_event first = {args->commandBuffer, args->event,
                                        VK_PIPELINE_STAGE_ALL_COMMANDS_BIT};
    return venus_cmd_set_event(call, &first);
}

bool venus_cmd_reset_event2(struct venus_call *call, struct venus_cmd_reset_event2 *args)
{
    struct venus_cmd_reset_event first = {args->commandBuffer, args->event,
                                          stages_narrow(args->stageMask)};
    return venus_cmd_reset_event(call, &first);
}

bool venus_cmd_write_timestamp2(struct venus_call *call, struct venus_cmd_write_timestamp2 *args)
{
    struct venus_cmd_write_timestamp first = {args->commandBuffer, stages_narrow(args->stage),
                                              args->queryPool, args->query};
    return venus_cmd_write_timestamp(call, &first);
}

bool venus_cmd_copy_buffer2(struct venus_call *call, struct venus_cmd_copy_buffer2 *args)
{
    const VkCopyBufferInfo2 *info = args->pCopyBufferInfo;
    VkBufferCopy *regions;
    if (!ARRAY_FOR(call, regions, info->regionCount))
        return false;
    for (uint32_t i = 0; i < info->regionCount; i++) {
        const VkBufferCopy2 *region = &info->pRegions[i];
        regions[i] = (VkBufferCopy){region->srcOffset, region->dstOffset, region->size};
    }
    struct venus_cmd_copy_buffer first = {args->commandBuffer, info->srcBuffer, info->dstBuffer,
                                          info->regionCount, regions};
    return venus_cmd_copy_buffer(call, &first);
}

bool venus_cmd_copy_image2(struct venus_call *call, struct venus_cmd_copy_image2 *args)
{
    const VkCopyImageInfo2 *info = args->pCopyImageInfo;
    VkImageCopy *regions;
    if (!ARRAY_FOR(call, regions, info->regionCount))
        return false;
    for (uint32_t i = 0; i < info->regionCount; i++) {
        const VkImageCopy2 *region = &info->pRegions[i];
        regions[i] = (VkImageCopy){region->srcSubresource, region->srcOffset,
                                   region->dstSubresource, region->dstOffset, region->extent};
    }
    struct venus_cmd_copy_image first = {.commandBuffer = args->commandBuffer,
                                         .srcImage = info->srcImage,
                                         .dstImage = info->dstImage,
                                         .regionCount = info->regionCount,
                                         .pRegions = regions};
    return venus_cmd_copy_image(call, &first);
}

static VkBufferImageCopy *regions_narrow(struct venus_call *call, const VkBufferImageCopy2 *given,
                                         uint32_t count)
{
    VkBufferImageCopy *regions;
    if (!ARRAY_FOR(call, regions, count))
        return NULL;
    for (uint32_t i = 0; i < count; i++)
        regions[i] = (VkBufferImageCopy){given[i].bufferOffset,      given[i].bufferRowLength,
                                         given[i].bufferImageHeight, given[i].imageSubresource,
                                         given[i].imageOffset,       given[i].imageExtent};
    return regions;
}

bool venus_cmd_copy_buffer_to_image2(struct venus_call *call,
                                     struct venus_cmd_copy_buffer_to_image2 *args)
{
    const VkCopyBufferToImageInfo2 *info = args->pCopyBufferToImageInfo;
    struct venus_cmd_copy_buffer_to_image first = {
        .commandBuffer = args->commandBuffer,
        .srcBuffer = info->srcBuffer,
        .dstImage = info->dstImage,
        .regionCount = info->regionCount,
        .pRegions = regions_narrow(call, info->pRegions, info->regionCount),
    };
    return first.pRegions && venus_cmd_copy_buffer_to_image(call, &first);
}

bool venus_cmd_copy_image_to_buffer2(struct venus_call *call,
                                     struct venus_cmd_copy_image_to_buffer2 *args)
{
    const VkCopyImageToBufferInfo2 *info = args->pCopyImageToBufferInfo;
    struct venus_cmd_copy_image_to_buffer first = {
        .commandBuffer = args->commandBuffer,
        .srcImage = info->srcImage,
        .dstBuffer = info->dstBuffer,
        .regionCount = info->regionCount,
        .pRegions = regions_narrow(call, info->pRegions, info->regionCount),
    };
    return first.pRegions && venus_cmd_copy_image_to_buffer(call, &first);
}

static bool semaphores_split(struct venus_call *call, const VkSemaphoreSubmitInfo *given,
                             uint32_t count, const VkSemaphore **handles, const uint64_t **numbers)
{
    VkSemaphore *semaphores;
    uint64_t *values;
    if (!ARRAY_FOR(call, semaphores, count) || !ARRAY_FOR(call, values, count))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        semaphores[i] = given[i].semaphore;
        values[i] = given[i].value;
    }
    *handles = semaphores;
    *numbers = values;
    return true;
}

static bool batch_narrow(struct venus_call *call, const VkSubmitInfo2 *given, VkSubmitInfo *batch)
{
    VkTimelineSemaphoreSubmitInfo *values;
    VkCommandBuffer *buffers;
    VkPipelineStageFlags *stages; /* left empty: a wait holds up all of them */
    if (!ARRAY_FOR(call, values, 1) || !ARRAY_FOR(call, buffers, given->commandBufferInfoCount) ||
        !ARRAY_FOR(call, stages, given->waitSemaphoreInfoCount))
        return false;
    for (uint32_t i = 0; i < given->commandBufferInfoCount; i++)
        buffers[i] = given->pCommandBufferInfos[i].commandBuffer;
    *values = (VkTimelineSemaphoreSubmitInfo){
        .sType = GPU_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO),
        .waitSemaphoreValueCount = given->waitSemaphoreInfoCount,
        .signalSemaphoreValueCount = given->signalSemaphoreInfoCount,
    };
    *batch = (VkSubmitInfo){.pNext = values,
                            .waitSemaphoreCount = given->waitSemaphoreInfoCount,
                            .pWaitDstStageMask = stages,
                            .commandBufferCount = given->commandBufferInfoCount,
                            .pCommandBuffers = buffers,
                            .signalSemaphoreCount = given->signalSemaphoreInfoCount};
    return semaphores_split(call, given->pWaitSemaphoreInfos, given->waitSemaphoreInfoCount,
                            &batch->pWaitSemaphores, &values->pWaitSemaphoreValues) &&
           semaphores_split(call, given->pSignalSemaphoreInfos, given->signalSemaphoreInfoCount,
                            &batch->pSignalSemaphores, &values->pSignalSemaphoreValues);
}

bool venus_queue_submit2(struct venus_call *call, struct venus_queue_submit2 *args)
{
    VkSubmitInfo *batches;
    if (!ARRAY_FOR(call, batches, args->submitCount))
        return false;
    for (uint32_t i = 0; i < args->submitCount; i++)
        if (!batch_narrow(call, &args->pSubmits[i], &batches[i]))
            return false;
    struct venus_queue_submit first = {VK_SUCCESS, args->queue, args->submitCount, batches,
                                       args->fence};
    return gpu_queue_submit(call, &first);
}
