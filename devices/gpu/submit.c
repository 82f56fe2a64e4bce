/* Handing work to the queue. */
#include "devices/bytes.h"
#include "devices/gpu/sharing.h"

enum { MAX_HELD = 1 << 20 };

static bool need_values(struct venus_call *call, const VkSemaphore *semaphores, uint32_t count,
                        const uint64_t *values, uint32_t value_count)
{
    for (uint32_t i = 0; i < count; i++)
        if (((struct gpu_semaphore *)semaphores[i])->timeline && (!values || value_count != count))
            return gpu_need(call, false, "a timeline semaphore has no value");
    return true;
}

/* Links the batch to its values, which then cover every timeline semaphore in it. */
static bool values_link(struct venus_call *call, VkSubmitInfo *batch)
{
    const VkTimelineSemaphoreSubmitInfo none = {0}, *values;
    batch->pNext = wire_chained(&call->decoder, batch, GPU_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO));
    values = batch->pNext ?: &none;
    return need_values(call, batch->pWaitSemaphores, batch->waitSemaphoreCount,
                       values->pWaitSemaphoreValues, values->waitSemaphoreValueCount) &&
           need_values(call, batch->pSignalSemaphores, batch->signalSemaphoreCount,
                       values->pSignalSemaphoreValues, values->signalSemaphoreValueCount);
}

static bool waits_for_guest(const VkSubmitInfo *batch)
{
    const VkTimelineSemaphoreSubmitInfo *values = batch->pNext;
    for (uint32_t i = 0; i < batch->waitSemaphoreCount; i++) {
        const struct gpu_semaphore *semaphore = (void *)batch->pWaitSemaphores[i];
        if (semaphore->timeline && values->pWaitSemaphoreValues[i] > semaphore->promised)
            return true;
    }
    return false;
}

static bool buffer_take(struct venus_call *call, struct gpu_command_buffer *buffer, uint64_t serial)
{
    bool shared = buffer->flags & VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    if (!gpu_need(call,
                  buffer->level == VK_COMMAND_BUFFER_LEVEL_PRIMARY &&
                      buffer->state == GPU_EXECUTABLE && (shared || buffer->object.busy != serial),
                  "a command buffer is not ready to run") ||
        !gpu_need(call, gpu_command_buffer_is_valid(buffer),
                  "something that a command buffer uses has changed or gone") ||
        !gpu_queries_apply(call, buffer))
        return false;
    if (!shared)
        gpu_device_wait(call->device, buffer->object.busy, UINT64_MAX);
    if (buffer->flags & VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        buffer->state = GPU_SPENT;
    return true;
}

static void buffer_mark(struct gpu_command_buffer *buffer, uint64_t serial)
{
    buffer->object.busy = serial;
    if (buffer->reach & GPU_USES_ADDRESSES)
        buffer->object.device->addresses.busy = serial;
    GPU_EACH (struct gpu_use, use, &buffer->uses)
        for (struct gpu_object *object = use->object; object; object = object->backing)
            object->busy = serial;
}

static bool signals_promise(struct venus_call *call, const VkSubmitInfo *batch)
{
    const VkTimelineSemaphoreSubmitInfo *values = batch->pNext;
    for (uint32_t i = 0; i < batch->signalSemaphoreCount; i++) {
        struct gpu_semaphore *semaphore = (void *)batch->pSignalSemaphores[i];
        uint64_t value = semaphore->timeline ? values->pSignalSemaphoreValues[i] : 1;
        if (semaphore->timeline && value > semaphore->promised) {
            struct wire_bytes *signals = &semaphore->signals;
            gpu_semaphore_value(semaphore);
            /* One for each submission is enough. */
            if (signals->size && load_le64(signals->bytes + signals->size -
                                           sizeof(struct gpu_signal)) == call->device->submitted)
                signals->size -= sizeof(struct gpu_signal);
            wire_bytes_add(signals, &(struct gpu_signal){call->device->submitted, value},
                           sizeof(struct gpu_signal));
        }
        semaphore->promised = max_u64(semaphore->promised, value);
        if (semaphore->signals.failed)
            return gpu_need(call, false, "the host is out of memory");
    }
    return true;
}

static bool batch_submit(struct venus_call *call, const VkSubmitInfo *batch)
{
    struct gpu_device *device = call->device;
    VkCommandBuffer *handles =
        wire_allocate(&call->decoder, batch->commandBufferCount * sizeof *handles);
    bool good = handles;
    /* Unsharing comes first, as it submits work of its own. */
    for (uint32_t i = 0; good && i < batch->commandBufferCount; i++)
        good = gpu_unshare_written(call, (void *)batch->pCommandBuffers[i]);
    for (uint32_t i = 0; good && i < batch->waitSemaphoreCount; i++) {
        struct gpu_semaphore *semaphore = (void *)batch->pWaitSemaphores[i];
        good = gpu_need(call, semaphore->timeline || semaphore->promised,
                        "it waits for a semaphore that nothing signals");
        if (!semaphore->timeline)
            semaphore->promised = 0;
    }
    uint32_t count = 0;
    while (good && count < batch->commandBufferCount) {
        struct gpu_command_buffer *buffer = (void *)batch->pCommandBuffers[count];
        if ((good = buffer_take(call, buffer, device->submitted + 1))) {
            buffer_mark(buffer, device->submitted + 1);
            handles[count++] = buffer->object.handle;
        }
    }
    /* Even after a failure, as objects now wait for this submission. */
    gpu_device_submit(device, handles, good ? count : 0, batch->waitSemaphoreCount);
    return good && signals_promise(call, batch);
}

bool gpu_queue_submit(struct venus_call *call, struct venus_queue_submit *args)
{
    struct gpu_device *device = call->device;
    struct gpu_fence_object *fence = (void *)args->fence;
    for (; args->submitCount && !device->held.size && !waits_for_guest(args->pSubmits);
         args->submitCount--)
        if (!batch_submit(call, args->pSubmits++))
            return false;
    if (args->submitCount || device->held.size) {
        wire_encode_request(&device->held, VENUS_NUMBER(queue_submit), args);
        return gpu_need(call, !device->held.failed && device->held.size <= MAX_HELD,
                        "too much work waits for a semaphore");
    }
    if (fence) {
        fence->set = true;
        fence->serial = device->submitted;
    }
    return true;
}

bool venus_queue_submit(struct venus_call *call, struct venus_queue_submit *args)
{
    for (uint32_t i = 0; i < args->submitCount; i++)
        if (!values_link(call, (VkSubmitInfo *)&args->pSubmits[i]))
            return false;
    return gpu_queue_submit(call, args);
}
