/* Barriers and events. */
#include "devices/gpu/call.h"

static const VkAccessFlags shader_accesses =
    VK_ACCESS_UNIFORM_READ_BIT | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
static const VkAccessFlags transfer_accesses =
    VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

/* The queue has no graphics stages, so all of its own stand in for any. */
static VkPipelineStageFlags stages_of(VkPipelineStageFlags stages)
{
    const VkPipelineStageFlags known =
        VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT |
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT |
        VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT | VK_PIPELINE_STAGE_HOST_BIT;
    return (stages & known) | (!stages || stages & ~known ? VK_PIPELINE_STAGE_ALL_COMMANDS_BIT : 0);
}

static VkAccessFlags accesses_of(VkPipelineStageFlags stages)
{
    VkAccessFlags accesses = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    if (stages & (VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT))
        accesses |= shader_accesses;
    if (stages & (VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT))
        accesses |= transfer_accesses;
    if (stages & (VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT))
        accesses |= VK_ACCESS_INDIRECT_COMMAND_READ_BIT;
    if (stages & VK_PIPELINE_STAGE_HOST_BIT)
        accesses |= VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT;
    return accesses;
}

/* With one queue and one layout, nearly every barrier comes down to one on all memory. Only an
 * image whose contents are dropped keeps its own, as its memory may have been in other use. */
bool venus_cmd_pipeline_barrier(struct venus_call *call, struct venus_cmd_pipeline_barrier *args)
{
    VkPipelineStageFlags before = stages_of(args->srcStageMask),
                         after = stages_of(args->dstStageMask);
    VkMemoryBarrier all = {.sType = GPU_TYPE(MEMORY_BARRIER)};
    VkImageMemoryBarrier *images = (VkImageMemoryBarrier *)args->pImageMemoryBarriers;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < args->memoryBarrierCount; i++) {
        all.srcAccessMask |= args->pMemoryBarriers[i].srcAccessMask;
        all.dstAccessMask |= args->pMemoryBarriers[i].dstAccessMask;
    }
    for (uint32_t i = 0; i < args->bufferMemoryBarrierCount; i++) {
        all.srcAccessMask |= args->pBufferMemoryBarriers[i].srcAccessMask;
        all.dstAccessMask |= args->pBufferMemoryBarriers[i].dstAccessMask;
    }
    for (uint32_t i = 0; i < args->imageMemoryBarrierCount; i++) {
        VkImageMemoryBarrier image = images[i];
        if (!gpu_need_subresources(call, (void *)image.image, &image.subresourceRange))
            return false;
        all.srcAccessMask |= image.srcAccessMask &= accesses_of(before);
        all.dstAccessMask |= image.dstAccessMask &= accesses_of(after);
        /* A change of layout makes earlier writes visible without being asked to. */
        if (image.oldLayout != image.newLayout) {
            all.srcAccessMask |= VK_ACCESS_MEMORY_WRITE_BIT;
            all.dstAccessMask |= VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
        }
        image.newLayout = VK_IMAGE_LAYOUT_GENERAL;
        image.srcQueueFamilyIndex = image.dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED;
        image.image = gpu_native(image.image);
        if (image.oldLayout == VK_IMAGE_LAYOUT_UNDEFINED)
            images[kept++] = image;
    }
    all.srcAccessMask &= accesses_of(before);
    all.dstAccessMask &= accesses_of(after);
    call->vk->CmdPipelineBarrier(gpu_native(args->commandBuffer), before, after, 0, 1, &all, 0,
                                 NULL, kept, images);
    return true;
}

/* The events must have been set earlier on the queue, or by the host before the submission. A
 * barrier then does as much, and cannot hang the GPU. */
bool venus_cmd_wait_events(struct venus_call *call, struct venus_cmd_wait_events *args)
{
    struct venus_cmd_pipeline_barrier barrier = {
        .commandBuffer = args->commandBuffer,
        .srcStageMask = args->srcStageMask,
        .dstStageMask = args->dstStageMask,
        .memoryBarrierCount = args->memoryBarrierCount,
        .pMemoryBarriers = args->pMemoryBarriers,
        .bufferMemoryBarrierCount = args->bufferMemoryBarrierCount,
        .pBufferMemoryBarriers = args->pBufferMemoryBarriers,
        .imageMemoryBarrierCount = args->imageMemoryBarrierCount,
        .pImageMemoryBarriers = args->pImageMemoryBarriers,
    };
    return venus_cmd_pipeline_barrier(call, &barrier);
}

bool venus_cmd_set_event(struct venus_call *call, struct venus_cmd_set_event *args)
{
    call->vk->CmdSetEvent(gpu_native(args->commandBuffer), gpu_native(args->event),
                          stages_of(args->stageMask & ~VK_PIPELINE_STAGE_HOST_BIT));
    return true;
}

bool venus_cmd_reset_event(struct venus_call *call, struct venus_cmd_reset_event *args)
{
    call->vk->CmdResetEvent(gpu_native(args->commandBuffer), gpu_native(args->event),
                            stages_of(args->stageMask & ~VK_PIPELINE_STAGE_HOST_BIT));
    return true;
}

bool venus_create_event(struct venus_call *call, struct venus_create_event *args)
{
    struct gpu_object *event =
        gpu_object_create(call, VK_OBJECT_TYPE_EVENT, args->pEvent, args->device, sizeof *event);
    if (!event)
        return false;
    VkEvent handle;
    /* Without flags, as saving reads every event from the host. */
    VkEventCreateInfo info = {.sType = GPU_TYPE(EVENT_CREATE_INFO)};
    args->result = call->vk->CreateEvent(call->device->handle, &info, NULL, &handle);
    event->handle = handle;
    return gpu_object_finish(call, event, args->result);
}

bool venus_get_event_status(struct venus_call *call, struct venus_get_event_status *args)
{
    args->result = call->vk->GetEventStatus(call->device->handle, gpu_native(args->event));
    return true;
}

bool venus_set_event(struct venus_call *call, struct venus_set_event *args)
{
    args->result = call->vk->SetEvent(call->device->handle, gpu_native(args->event));
    return true;
}

bool venus_reset_event(struct venus_call *call, struct venus_reset_event *args)
{
    args->result = call->vk->ResetEvent(call->device->handle, gpu_native(args->event));
    return true;
}
