/* Memory, buffers and their views, and binding. */
#include <stdio.h>

#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/gpu/heaps.h"
#include "devices/gpu/import.h"
#include "devices/gpu/sharing.h"

static void starve(struct gpu_context *context, uint64_t size)
{
    const struct gpu_budget *budget = &context->renderer->memory;
    char cause[128];
    snprintf(cause, sizeof cause,
             "it asked for %llu MiB, and the VM has %llu of its %llu MiB in use",
             (unsigned long long)size >> 20, (unsigned long long)budget->used >> 20,
             (unsigned long long)budget->limit >> 20);
    gpu_context_log(context, "is out of GPU memory", cause);
    context->starved = true;
}

static VkResult memory_publish(struct gpu_memory *memory)
{
    struct gpu_context *context = memory->object.context;
    memory->allocation->entry.id = memory->object.entry.id;
    uv_mutex_lock(&context->renderer->lock);
    bool added = gpu_table_add(&context->mappable, &memory->allocation->entry);
    uv_mutex_unlock(&context->renderer->lock);
    if (!added)
        gpu_allocation_release(memory->allocation);
    return added ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY;
}

bool venus_allocate_memory(struct venus_call *call, struct venus_allocate_memory *args)
{
    struct gpu_renderer *renderer = call->context->renderer;
    const VkMemoryAllocateInfo *info = args->pAllocateInfo;
    if (gpu_memory_is_being_freed(call) &&
        !gpu_allocation_fits(call->device, &renderer->memory, info->memoryTypeIndex,
                             info->allocationSize))
        return venus_call_again(call);
    struct gpu_memory *memory = gpu_object_create(call, VK_OBJECT_TYPE_DEVICE_MEMORY, args->pMemory,
                                                  args->device, sizeof *memory);
    if (!memory)
        return false;
    args->result = gpu_memory_allocate(call, memory, info) ?: memory_publish(memory);
    if (args->result != VK_SUCCESS)
        starve(call->context, info->allocationSize);
    if (args->result != VK_SUCCESS && call->decoder.place == WIRE_RESTORE)
        return gpu_need(call, false, "the card, or the VM's GPU memory limit, has too little room");
    return gpu_object_finish(call, &memory->object, args->result);
}

static VkResult buffer_make(struct venus_call *call, const VkBufferCreateInfo *asked,
                            VkBuffer *handle, VkMemoryRequirements *requirements)
{
    /* The decoder does not check these flags, as vk.xml leaves them to prose. */
    const VkBufferUsageFlags usages =
        (2 * VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT - 1) | gpu_whole_usage(call->adapter);
    VkBufferCreateInfo info = {
        .sType = asked->sType, .size = asked->size, .usage = asked->usage | GPU_BUFFER_TRANSFER};
    if (!info.size || asked->flags || info.usage & ~usages)
        return VK_ERROR_FEATURE_NOT_PRESENT;
    if (info.size > call->adapter->properties11.maxMemoryAllocationSize)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkResult result = call->vk->CreateBuffer(call->device->handle, &info, NULL, handle);
    if (result == VK_SUCCESS) {
        call->vk->GetBufferMemoryRequirements(call->device->handle, *handle, requirements);
        requirements->memoryTypeBits &= call->device->types.usable & ~call->device->types.withheld;
    }
    return result;
}

bool venus_create_buffer(struct venus_call *call, struct venus_create_buffer *args)
{
    struct gpu_buffer *buffer =
        gpu_object_create(call, VK_OBJECT_TYPE_BUFFER, args->pBuffer, args->device, sizeof *buffer);
    if (!buffer)
        return false;
    VkBuffer handle = NULL;
    args->result = buffer_make(call, args->pCreateInfo, &handle, &buffer->bindable.requirements);
    buffer->bindable.object.handle = handle;
    buffer->size = args->pCreateInfo->size;
    buffer->usage = args->pCreateInfo->usage;
    return gpu_object_finish(call, &buffer->bindable.object, args->result);
}

bool venus_get_buffer_memory_requirements2(struct venus_call *call,
                                           struct venus_get_buffer_memory_requirements2 *args)
{
    (void)call;
    args->pMemoryRequirements->memoryRequirements =
        ((struct gpu_bindable *)args->pInfo->buffer)->requirements;
    return true;
}

bool venus_get_device_buffer_memory_requirements(
    struct venus_call *call, struct venus_get_device_buffer_memory_requirements *args)
{
    VkBuffer handle;
    if (buffer_make(call, args->pInfo->pCreateInfo, &handle,
                    &args->pMemoryRequirements->memoryRequirements) == VK_SUCCESS)
        call->vk->DestroyBuffer(call->device->handle, handle, NULL);
    return true;
}

/* What failed unheard stays unbound: the guest can still clean up, and dies only if it uses it. */
static bool memory_bind(struct venus_call *call, struct gpu_bindable *target,
                        struct gpu_memory *memory, uint64_t offset, VkResult *result)
{
    const VkMemoryRequirements *needs = &target->requirements;
    struct gpu_device *device = call->device;
    if (!gpu_need(call, memory && !target->object.backing, "it is bound already, or to nothing"))
        return false;
    if (memory->object.hollow || target->object.hollow) {
        *result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
        return true;
    }
    const struct gpu_allocation *allocation = memory->allocation;
    if (!gpu_need(call,
                  needs->memoryTypeBits >> allocation->type & 1 && offset % needs->alignment == 0 &&
                      gpu_range_fits(offset, needs->size, allocation->view.size),
                  "the memory's type, or the offset into it, does not fit"))
        return false;
    bool image = target->object.type == VK_OBJECT_TYPE_IMAGE;
    if (image && !gpu_memory_make_working(call, memory))
        return false;
    if ((allocation->is_imported || allocation->view.is_shared) &&
        !gpu_need(call, gpu_import_prepare(target, allocation, offset),
                  allocation->is_imported
                      ? "the driver cannot put it in Berth's own pages; try --engine soft"
                      : "the driver cannot put it in shared memory; fork without sharing"))
        return false;
    void *handle = target->object.handle;
    VkResult bound =
        image ? call->vk->BindImageMemory(device->handle, handle, allocation->memory, offset)
              : call->vk->BindBufferMemory(device->handle, handle, allocation->memory, offset);
    if (!gpu_need(call, bound == VK_SUCCESS, "the driver could not bind it"))
        return false;
    gpu_object_watch(&target->object.backing, &memory->object);
    target->offset = offset;
    if (image) {
        gpu_image_initialize((struct gpu_image *)target, gpu_chore_begin(device));
        gpu_chore_submit(device);
        target->object.busy = memory->object.busy = device->submitted;
    }
    return true;
}

bool venus_bind_buffer_memory2(struct venus_call *call, struct venus_bind_buffer_memory2 *args)
{
    bool good = gpu_need(call, call->device, "the device's creation failed");
    for (uint32_t i = 0; good && i < args->bindInfoCount; i++) {
        const VkBindBufferMemoryInfo *info = &args->pBindInfos[i];
        good = memory_bind(call, (void *)info->buffer, (void *)info->memory, info->memoryOffset,
                           &args->result);
    }
    return good;
}

bool venus_bind_image_memory2(struct venus_call *call, struct venus_bind_image_memory2 *args)
{
    bool good = gpu_need(call, call->device, "the device's creation failed");
    for (uint32_t i = 0; good && i < args->bindInfoCount; i++) {
        const VkBindImageMemoryInfo *info = &args->pBindInfos[i];
        good = memory_bind(call, (void *)info->image, (void *)info->memory, info->memoryOffset,
                           &args->result);
    }
    return good;
}

bool venus_create_buffer_view(struct venus_call *call, struct venus_create_buffer_view *args)
{
    const VkPhysicalDeviceLimits *limits = &call->adapter->properties.limits;
    VkBufferViewCreateInfo info = *args->pCreateInfo;
    struct gpu_buffer *buffer = (void *)info.buffer;
    VkFormatFeatureFlags features = gpu_adapter_format(call->adapter, info.format).bufferFeatures;
    bool sampled = buffer->usage & VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT;
    bool storage = buffer->usage & VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT;
    if (!gpu_need_usable(call, buffer) ||
        !gpu_need(call,
                  (sampled || storage) &&
                      (!sampled || features & VK_FORMAT_FEATURE_UNIFORM_TEXEL_BUFFER_BIT) &&
                      (!storage || features & VK_FORMAT_FEATURE_STORAGE_TEXEL_BUFFER_BIT),
                  "the format does not suit the buffer's usage"))
        return false;
    unsigned texel = venus_texel_sizes[info.format];
    if (info.range == VK_WHOLE_SIZE)
        info.range = (buffer->size - info.offset) / texel * texel;
    if (!gpu_need(call,
                  info.range && info.range % texel == 0 &&
                      info.range / texel <= limits->maxTexelBufferElements &&
                      info.offset % limits->minTexelBufferOffsetAlignment == 0 &&
                      gpu_range_fits(info.offset, info.range, buffer->size),
                  "the view does not fit its buffer") ||
        !gpu_memory_make_working(call, (struct gpu_memory *)buffer->bindable.object.backing))
        return false;
    struct gpu_view *view = gpu_object_create(call, VK_OBJECT_TYPE_BUFFER_VIEW, args->pView,
                                              args->device, sizeof *view);
    if (!view)
        return false;
    VkBufferView handle;
    view->sampled = sampled;
    view->storage = storage;
    gpu_object_watch(&view->object.backing, &buffer->bindable.object);
    info.buffer = gpu_native(buffer);
    args->result = call->vk->CreateBufferView(call->device->handle, &info, NULL, &handle);
    view->object.handle = handle;
    return gpu_object_finish(call, &view->object, args->result);
}
