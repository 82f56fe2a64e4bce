#include "devices/gpu/device.h"

#include <stdlib.h>

#include "devices/bytes.h"

enum { DEVICE_OVERHEAD = 32 << 20, MAX_IN_FLIGHT = 1024 };

static VkResult handle_create(struct gpu_device *device, const struct gpu_adapter *adapter)
{
    const char *extensions[VENUS_EXTENSION_COUNT + 2];
    VkDeviceQueueCreateInfo queue = {.sType = GPU_TYPE(DEVICE_QUEUE_CREATE_INFO),
                                     .queueFamilyIndex = adapter->family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkPhysicalDeviceFeatures2 features = adapter->features;
    features.pNext = adapter->device_features;
    VkDeviceCreateInfo info = {.sType = GPU_TYPE(DEVICE_CREATE_INFO),
                               .pNext = &features,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .ppEnabledExtensionNames = extensions};
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        if (adapter->extension_versions[i])
            extensions[info.enabledExtensionCount++] = venus_extensions[i].name;
    if (adapter->imports)
        extensions[info.enabledExtensionCount++] = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    if (adapter->shares)
        extensions[info.enabledExtensionCount++] = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
    VkDevice handle;
    VkResult result = device->vk->CreateDevice(adapter->physical, &info, NULL, &handle);
    if (result == VK_SUCCESS) {
        device->handle = handle;
        device->vk->GetDeviceQueue(handle, adapter->family, 0, &device->queue);
    }
    return result;
}

static VkResult tools_create(struct gpu_device *device, const struct gpu_adapter *adapter)
{
    VkSemaphoreTypeCreateInfo type = {.sType = GPU_TYPE(SEMAPHORE_TYPE_CREATE_INFO),
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo timeline = {.sType = GPU_TYPE(SEMAPHORE_CREATE_INFO), .pNext = &type};
    VkCommandPoolCreateInfo pool = {.sType = GPU_TYPE(COMMAND_POOL_CREATE_INFO),
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = adapter->family};
    VkResult result;
    if ((result =
             device->vk->CreateSemaphore(device->handle, &timeline, NULL, &device->timeline)) ||
        (result = device->vk->CreateCommandPool(device->handle, &pool, NULL, &device->chore_pool)))
        return result;
    VkCommandBufferAllocateInfo chore = {.sType = GPU_TYPE(COMMAND_BUFFER_ALLOCATE_INFO),
                                         .commandPool = device->chore_pool,
                                         .commandBufferCount = 1};
    return device->vk->AllocateCommandBuffers(device->handle, &chore, &device->chore);
}

VkResult gpu_device_create(struct gpu_renderer *renderer, struct gpu_device **created)
{
    const struct gpu_adapter *adapter = &renderer->adapter;
    struct gpu_device *device = calloc(1, sizeof *device);
    if (!device || !gpu_budget_take(&renderer->overhead, DEVICE_OVERHEAD)) {
        free(device);
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    }
    *device = (struct gpu_device){.references = 1, .renderer = renderer, .vk = &adapter->vk};
    VkResult result = handle_create(device, adapter);
    if (result == VK_SUCCESS)
        result = gpu_memory_types_find(device);
    if (result == VK_SUCCESS)
        result = tools_create(device, adapter);
    if (result != VK_SUCCESS)
        gpu_device_release(device);
    else
        *created = device;
    return result;
}

void gpu_device_release(struct gpu_device *device)
{
    if (--device->references)
        return;
    if (device->handle) {
        device->vk->DestroyCommandPool(device->handle, device->chore_pool, NULL);
        device->vk->DestroySemaphore(device->handle, device->timeline, NULL);
        device->vk->DestroyDevice(device->handle, NULL);
    }
    device->renderer->overhead.used -= DEVICE_OVERHEAD;
    wire_bytes_free(&device->held);
    free(device);
}

bool gpu_device_wait(struct gpu_device *device, uint64_t serial, uint64_t timeout_ns)
{
    if (serial <= device->completed || device->lost)
        return true;
    VkSemaphoreWaitInfo info = {.sType = GPU_TYPE(SEMAPHORE_WAIT_INFO),
                                .semaphoreCount = 1,
                                .pSemaphores = &device->timeline,
                                .pValues = &serial};
    VkResult result = device->vk->WaitSemaphores(device->handle, &info, timeout_ns);
    if (result == VK_SUCCESS)
        device->completed = serial;
    device->lost = result < 0;
    return result != VK_TIMEOUT;
}

void gpu_device_submit(struct gpu_device *device, const VkCommandBuffer *buffers, uint32_t count,
                       bool ordered)
{
    uint64_t previous = device->submitted, serial = previous + 1;
    if (previous > MAX_IN_FLIGHT)
        gpu_device_wait(device, previous - MAX_IN_FLIGHT, UINT64_MAX);
    VkTimelineSemaphoreSubmitInfo values = {.sType = GPU_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO),
                                            .waitSemaphoreValueCount = ordered,
                                            .pWaitSemaphoreValues = &previous,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &serial};
    VkSubmitInfo info = {.sType = GPU_TYPE(SUBMIT_INFO),
                         .pNext = &values,
                         .waitSemaphoreCount = ordered,
                         .pWaitSemaphores = &device->timeline,
                         .pWaitDstStageMask =
                             &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT},
                         .commandBufferCount = count,
                         .pCommandBuffers = buffers,
                         .signalSemaphoreCount = 1,
                         .pSignalSemaphores = &device->timeline};
    if (!device->lost && device->vk->QueueSubmit(device->queue, 1, &info, NULL) != VK_SUCCESS) {
        gpu_device_wait(device, previous, UINT64_MAX); /* it may only be out of memory */
        device->lost = true;
    }
    device->submitted = serial;
}

static void barrier(struct gpu_device *device)
{
    const VkAccessFlags any = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    VkMemoryBarrier all = {GPU_TYPE(MEMORY_BARRIER), NULL, VK_ACCESS_MEMORY_WRITE_BIT, any};
    device->vk->CmdPipelineBarrier(device->chore, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                                   VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
                                   0, 1, &all, 0, NULL, 0, NULL);
}

VkCommandBuffer gpu_chore_begin(struct gpu_device *device)
{
    VkCommandBufferBeginInfo info = {.sType = GPU_TYPE(COMMAND_BUFFER_BEGIN_INFO),
                                     .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    gpu_device_wait(device, device->last_chore, UINT64_MAX);
    device->lost |= device->vk->BeginCommandBuffer(device->chore, &info) != VK_SUCCESS;
    barrier(device);
    return device->chore;
}

void gpu_chore_submit(struct gpu_device *device)
{
    barrier(device);
    device->lost |= device->vk->EndCommandBuffer(device->chore) != VK_SUCCESS;
    gpu_device_submit(device, &device->chore, 1, false);
    device->last_chore = device->submitted;
}

bool gpu_chore_finish(struct gpu_device *device)
{
    gpu_chore_submit(device);
    gpu_device_wait(device, device->last_chore, UINT64_MAX);
    return !device->lost;
}
