#include "devices/gpu/heaps.h"

#include "devices/bytes.h"
#include "devices/gpu/call.h"

#define WAIT_MAX_NS UINT64_C(5000000000)

uint64_t gpu_heaps_total(const struct gpu_adapter *adapter)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++)
        total += adapter->memory.memoryHeaps[i].size;
    return total;
}

static bool may_wait_longer(const struct venus_call *call)
{
    uint64_t since = call->ring ? call->ring->blocked_since : 0;
    return call->decoder.place == WIRE_RING && (!since || uv_hrtime() - since < WAIT_MAX_NS);
}

/* Memory comes back late in two cases: a program that has just ended is still releasing its own,
 * and Mesa destroys the blob of freed memory through the virtqueue, which the next allocation can
 * overtake. */
bool gpu_memory_is_being_freed(const struct venus_call *call)
{
    const struct gpu_renderer *renderer = call->context->renderer;
    return (call->decoder.place == WIRE_RING && renderer->closing) ||
           (renderer->memory.lingering && may_wait_longer(call));
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
    return limit - min_u64(used, limit);
}

static void room_find(const struct gpu_renderer *renderer, uint64_t room[VK_MAX_MEMORY_HEAPS])
{
    const struct gpu_adapter *adapter = &renderer->adapter;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT host = {
        .sType = GPU_TYPE(PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT)};
    VkPhysicalDeviceMemoryProperties2 all = {.sType = GPU_TYPE(PHYSICAL_DEVICE_MEMORY_PROPERTIES_2),
                                             .pNext = &host};
    bool host_tells = gpu_adapter_has(adapter, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    if (host_tells)
        adapter->vk.GetPhysicalDeviceMemoryProperties2(adapter->physical, &all);
    uint64_t total = 0, allowed = left_of(renderer->memory.limit, renderer->memory.used);
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++) {
        room[i] = left_of(adapter->memory.memoryHeaps[i].size, renderer->memory.in_heap[i]);
        if (host_tells)
            room[i] = min_u64(room[i], left_of(host.heapBudget[i], host.heapUsage[i]));
        total += room[i];
    }
    /* Programs add up the heaps of an integrated card, so there they share the limit. */
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++)
        room[i] = adapter->card->kind == GPU_INTEGRATED && total > allowed
                      ? (unsigned __int128)room[i] * allowed / total
                      : min_u64(room[i], allowed);
}

VkPhysicalDeviceMemoryBudgetPropertiesEXT gpu_heaps_budget(struct gpu_context *context)
{
    struct gpu_renderer *renderer = context->renderer;
    const VkPhysicalDeviceMemoryProperties *memory = &renderer->adapter.memory;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
        .sType = GPU_TYPE(PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT)};
    room_find(renderer, budget.heapBudget);
    uv_mutex_lock(&renderer->lock);
    for (const struct gpu_allocation *allocation = gpu_table_next(&context->mappable, NULL);
         allocation; allocation = gpu_table_next(&context->mappable, &allocation->entry))
        budget.heapUsage[allocation->heap] += allocation->view.size;
    uv_mutex_unlock(&renderer->lock);
    /* Vulkan allows no empty heap or budget. */
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++)
        budget.heapBudget[i] = max_u64(budget.heapBudget[i] + budget.heapUsage[i], GPU_PAGE);
    return budget;
}

/* Mesa asks once, as a program starts. Programs that see no memory budget assume that the whole
 * heap is free, so the budget is reported as the heap's size. */
bool venus_get_physical_device_memory_properties2(
    struct venus_call *call, struct venus_get_physical_device_memory_properties2 *args)
{
    if (call->context->renderer->closing && may_wait_longer(call))
        return venus_call_again(call);
    VkPhysicalDeviceMemoryProperties *memory = &args->pMemoryProperties->memoryProperties;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = gpu_heaps_budget(call->context);
    *memory = call->adapter->memory;
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++)
        memory->memoryHeaps[i].size = budget.heapBudget[i];
    return true;
}

/* Mesa does not wait for an allocation's result, so Berth's layer asks this after each. */
bool venus_get_device_memory_commitment(struct venus_call *call,
                                        struct venus_get_device_memory_commitment *args)
{
    (void)call;
    const struct gpu_memory *memory = (void *)args->memory;
    *args->pCommittedMemoryInBytes = memory->object.hollow ? 0 : memory->allocation->view.size;
    return true;
}
