/* Memory from the driver, or plain pages, within a budget. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/device.h"
#include "devices/gpu/import.h"
#include "host/descriptor.h"
#include "host/pages.h"

bool gpu_budget_take(struct gpu_budget *budget, uint64_t size)
{
    uint64_t used = budget->used;
    do {
        if (size > budget->limit - used)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + size));
    return true;
}

static struct gpu_allocation *allocation_new(struct gpu_budget *budget, uint64_t size)
{
    struct gpu_allocation *allocation = calloc(1, sizeof *allocation);
    size = align_up(size, GPU_PAGE);
    if (!allocation || !size || !gpu_budget_take(budget, size)) {
        free(allocation);
        return NULL;
    }
    *allocation = (struct gpu_allocation){.references = 1,
                                          .budget = budget,
                                          .share = -1,
                                          .view = {.size = size, .cache = GPU_CACHED}};
    return allocation;
}

static void allocation_free(struct gpu_allocation *allocation)
{
    struct gpu_device *device = allocation->device;
    if (device) {
        device->vk->DestroyBuffer(device->handle, allocation->whole, NULL);
        device->vk->FreeMemory(device->handle, allocation->memory, NULL);
        allocation->budget->in_heap[allocation->heap] -= allocation->view.size;
        device->renderer->shared_memory -= allocation->view.is_shared ? allocation->view.size : 0;
        descriptor_close(allocation->share);
        gpu_device_release(device);
    }
    if (!device || allocation->is_imported)
        host_pages_free(allocation->view.bytes, allocation->view.size);
    allocation->budget->used -= allocation->view.size;
    allocation->budget->lingering -= allocation->is_freed;
    free(allocation);
}

struct gpu_allocation *gpu_allocation_of_pages(struct gpu_budget *budget, uint64_t size)
{
    struct gpu_allocation *allocation = allocation_new(budget, size);
    if (allocation && !(allocation->view.bytes = host_pages_allocate(allocation->view.size))) {
        allocation_free(allocation);
        return NULL;
    }
    return allocation;
}

static VkResult pages_allocate(struct gpu_allocation *allocation, uint64_t needed)
{
    struct gpu_blob *view = &allocation->view;
    if (needed > view->size ||
        view->size > allocation->device->renderer->adapter.card->import_limit)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    view->bytes = host_pages_allocate(view->size);
    if (!view->bytes)
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    host_pages_prefer_huge(view->bytes, view->size);
    return VK_SUCCESS;
}

/* `origin` extends VkMemoryAllocateInfo, unless it is NULL. */
static VkResult driver_allocate(struct gpu_allocation *allocation, uint64_t size,
                                const void *origin)
{
    const struct gpu_device *device = allocation->device;
    VkMemoryAllocateFlagsInfo flags = {GPU_TYPE(MEMORY_ALLOCATE_FLAGS_INFO), origin,
                                       VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 0};
    VkMemoryAllocateInfo info = {GPU_TYPE(MEMORY_ALLOCATE_INFO),
                                 device->renderer->adapter.has_addresses ? &flags : origin, size,
                                 allocation->driver_type};
    VkDeviceMemory memory;
    VkResult result = device->vk->AllocateMemory(device->handle, &info, NULL, &memory);
    if (result == VK_SUCCESS)
        allocation->memory = memory;
    return result;
}

static VkResult pages_import(struct gpu_allocation *allocation, uint64_t needed)
{
    VkResult result = pages_allocate(allocation, needed);
    if (result != VK_SUCCESS)
        return result;
    VkImportMemoryHostPointerInfoEXT pages = {GPU_TYPE(IMPORT_MEMORY_HOST_POINTER_INFO_EXT), NULL,
                                              GPU_IMPORT_HANDLE, allocation->view.bytes};
    return driver_allocate(allocation, allocation->view.size, &pages);
}

static VkResult share_import(struct gpu_allocation *allocation, uint64_t size)
{
    VkImportMemoryFdInfoKHR import = {GPU_TYPE(IMPORT_MEMORY_FD_INFO_KHR), NULL, GPU_SHARE_HANDLE,
                                      descriptor_duplicate(allocation->share)};
    if (import.fd < 0)
        return VK_ERROR_TOO_MANY_OBJECTS;
    VkResult result = driver_allocate(allocation, size, &import);
    if (result != VK_SUCCESS) /* on success, the driver owns the descriptor */
        descriptor_close(import.fd);
    return result;
}

static VkResult share_export(struct gpu_allocation *allocation, uint64_t size)
{
    const struct gpu_device *device = allocation->device;
    VkExportMemoryAllocateInfo export = {GPU_TYPE(EXPORT_MEMORY_ALLOCATE_INFO), NULL,
                                         GPU_SHARE_HANDLE};
    VkResult result = driver_allocate(allocation, size, &export);
    if (result != VK_SUCCESS)
        return result;
    VkMemoryGetFdInfoKHR info = {GPU_TYPE(MEMORY_GET_FD_INFO_KHR), NULL, allocation->memory,
                                 GPU_SHARE_HANDLE};
    uv_file file;
    result = device->vk->GetMemoryFd(device->handle, &info, &file);
    if (result == VK_SUCCESS)
        allocation->share = file;
    return result;
}

/* NVIDIA shares none of the card's memory that the host can map. Shared memory is never mapped, so
 * any other type in the same heap will do. */
static uint32_t shared_type(const struct gpu_allocation *allocation, uint32_t suitable)
{
    const VkPhysicalDeviceMemoryProperties *memory = &allocation->device->renderer->adapter.memory;
    suitable &= allocation->device->types.usable;
    for (uint32_t type = 0; !(suitable >> allocation->type & 1) && type < memory->memoryTypeCount;
         type++)
        if (suitable >> type & 1 && memory->memoryTypes[type].heapIndex == allocation->heap)
            return type;
    return allocation->type;
}

static VkResult memory_allocate(struct gpu_allocation *allocation)
{
    const struct gpu_device *device = allocation->device;
    VkExternalMemoryBufferCreateInfo external = gpu_external_buffer_info(allocation);
    VkBufferCreateInfo whole = {.sType = GPU_TYPE(BUFFER_CREATE_INFO),
                                .pNext = external.handleTypes ? &external : NULL,
                                .size = allocation->view.size,
                                .usage = gpu_whole_usage(&device->renderer->adapter)};
    VkBuffer buffer;
    VkMemoryRequirements needs;
    VkResult result = device->vk->CreateBuffer(device->handle, &whole, NULL, &buffer);
    if (result != VK_SUCCESS)
        return result;
    allocation->whole = buffer;
    device->vk->GetBufferMemoryRequirements(device->handle, buffer, &needs);
    allocation->driver_type = allocation->view.is_shared
                                  ? shared_type(allocation, needs.memoryTypeBits)
                                  : allocation->type;
    if (!(needs.memoryTypeBits >> allocation->driver_type & 1))
        result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    else if (allocation->is_imported)
        result = pages_import(allocation, needs.size);
    else if (allocation->is_borrowed)
        result = share_import(allocation, needs.size);
    else if (allocation->view.is_shared)
        result = share_export(allocation, needs.size);
    else
        result = driver_allocate(allocation, needs.size, NULL);
    return result ?: device->vk->BindBufferMemory(device->handle, buffer, allocation->memory, 0);
}

static VkResult memory_prepare(struct gpu_allocation *allocation)
{
    struct gpu_device *device = allocation->device;
    struct gpu_blob *view = &allocation->view;
    VkMemoryPropertyFlags flags =
        device->renderer->adapter.memory.memoryTypes[allocation->type].propertyFlags;
    if (allocation->is_imported) {
        flags |= VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    } else if (flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT && !view->is_shared) {
        VkResult result = device->vk->MapMemory(device->handle, allocation->memory, 0,
                                                VK_WHOLE_SIZE, 0, &view->bytes);
        if (result != VK_SUCCESS)
            return result;
    }
    view->cache = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT ? GPU_CACHED : GPU_WRITE_COMBINED;
    if (allocation->is_borrowed)
        return VK_SUCCESS;
    if (gpu_is_cached(allocation)) {
        memset(view->bytes, 0, view->size);
        return VK_SUCCESS;
    }
    device->vk->CmdFillBuffer(gpu_chore_begin(device), allocation->whole, 0, VK_WHOLE_SIZE, 0);
    return gpu_chore_finish(device) ? VK_SUCCESS : VK_ERROR_DEVICE_LOST;
}

bool gpu_allocation_fits(const struct gpu_device *device, const struct gpu_budget *budget,
                         uint32_t type, uint64_t size)
{
    const VkPhysicalDeviceMemoryProperties *memory = &device->renderer->adapter.memory;
    if (type >= memory->memoryTypeCount)
        return false;
    uint32_t heap = memory->memoryTypes[gpu_memory_type_backing(&device->types, type)].heapIndex;
    return gpu_range_fits(budget->used, size, budget->limit) &&
           gpu_range_fits(budget->in_heap[heap], size, memory->memoryHeaps[heap].size);
}

/* Charges a new allocation to the budget. NULL if the type is unusable, or there is no room. */
static struct gpu_allocation *allocation_reserve(struct gpu_device *device,
                                                 struct gpu_budget *budget, uint32_t type,
                                                 uint64_t size)
{
    const struct gpu_adapter *adapter = &device->renderer->adapter;
    if (!gpu_allocation_fits(device, budget, type, size) || !(device->types.usable >> type & 1) ||
        size > adapter->properties11.maxMemoryAllocationSize)
        return NULL;
    struct gpu_allocation *allocation = allocation_new(budget, size);
    if (!allocation)
        return NULL;
    device->references++;
    allocation->device = device;
    allocation->type = gpu_memory_type_backing(&device->types, type);
    allocation->heap = adapter->memory.memoryTypes[allocation->type].heapIndex;
    budget->in_heap[allocation->heap] += allocation->view.size;
    return allocation;
}

static VkResult allocation_finish(struct gpu_allocation *allocation,
                                  struct gpu_allocation **created)
{
    VkResult result = memory_allocate(allocation);
    if (result == VK_SUCCESS)
        result = memory_prepare(allocation);
    if (result != VK_SUCCESS)
        allocation_free(allocation);
    else
        *created = allocation;
    return result;
}

VkResult gpu_allocation_create(struct gpu_device *device, struct gpu_budget *budget, uint32_t type,
                               uint64_t size, struct gpu_allocation **created)
{
    struct gpu_allocation *allocation = allocation_reserve(device, budget, type, size);
    if (!allocation)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    allocation->is_imported = device->types.imported >> allocation->type & 1;
    return allocation_finish(allocation, created);
}

VkResult gpu_allocation_create_shared(struct gpu_device *device, struct gpu_budget *budget,
                                      uint32_t type, uint64_t size, uv_file borrowed,
                                      struct gpu_allocation **created)
{
    struct gpu_allocation *allocation = allocation_reserve(device, budget, type, size);
    if (!allocation)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    allocation->view.is_shared = true;
    device->renderer->shared_memory += allocation->view.size;
    allocation->is_borrowed = borrowed >= 0;
    if (allocation->is_borrowed)
        allocation->share = descriptor_duplicate(borrowed);
    return allocation_finish(allocation, created);
}

VkResult gpu_allocation_create_mapped(struct gpu_device *device, struct gpu_budget *budget,
                                      VkMemoryPropertyFlags preferred, uint64_t size,
                                      struct gpu_allocation **created)
{
    const VkPhysicalDeviceMemoryProperties *memory = &device->renderer->adapter.memory;
    uint32_t mappable = gpu_types_with(memory, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT);
    uint32_t first_choice = gpu_types_with(memory, preferred);
    uint32_t choices[] = {first_choice, ~first_choice};
    for (unsigned choice = 0; choice < 2; choice++)
        for (uint32_t type = 0; type < memory->memoryTypeCount; type++)
            if ((mappable & choices[choice]) >> type & 1 &&
                gpu_allocation_create(device, budget, type, size, created) == VK_SUCCESS)
                return VK_SUCCESS;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

void gpu_allocation_release(struct gpu_allocation *allocation)
{
    if (!--allocation->references)
        allocation_free(allocation);
}
