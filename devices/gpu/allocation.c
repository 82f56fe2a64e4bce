/* Memory, and the blobs that show it to the guest. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/device.h"
#include "devices/gpu/import.h"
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
    *allocation = (struct gpu_allocation){
        .references = 1, .budget = budget, .view = {.size = size, .cache = GPU_CACHED}};
    return allocation;
}

static void allocation_free(struct gpu_allocation *allocation)
{
    struct gpu_device *device = allocation->device;
    if (device) {
        device->vk->DestroyBuffer(device->handle, allocation->whole, NULL);
        device->vk->FreeMemory(device->handle, allocation->memory, NULL);
        allocation->budget->in_heap[allocation->heap] -= allocation->view.size;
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

static VkResult memory_allocate(struct gpu_allocation *allocation)
{
    const struct gpu_device *device = allocation->device;
    const struct gpu_adapter *adapter = &device->renderer->adapter;
    VkBufferCreateInfo whole = {.sType = GPU_TYPE(BUFFER_CREATE_INFO),
                                .pNext = allocation->is_imported ? &gpu_import_buffer_info : NULL,
                                .size = allocation->view.size,
                                .usage = gpu_whole_usage(adapter)};
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkMemoryRequirements needs;
    VkResult result = device->vk->CreateBuffer(device->handle, &whole, NULL, &buffer);
    if (result != VK_SUCCESS)
        return result;
    allocation->whole = buffer;
    device->vk->GetBufferMemoryRequirements(device->handle, buffer, &needs);
    if (allocation->is_imported && (result = pages_allocate(allocation, needs.size)))
        return result;
    VkImportMemoryHostPointerInfoEXT pages = {GPU_TYPE(IMPORT_MEMORY_HOST_POINTER_INFO_EXT), NULL,
                                              GPU_IMPORT_HANDLE, allocation->view.bytes};
    VkMemoryAllocateInfo info = {GPU_TYPE(MEMORY_ALLOCATE_INFO), NULL, needs.size,
                                 allocation->type};
    if (allocation->is_imported) {
        info.pNext = &pages;
        info.allocationSize = allocation->view.size;
    }
    VkMemoryAllocateFlagsInfo flags = {GPU_TYPE(MEMORY_ALLOCATE_FLAGS_INFO), info.pNext,
                                       VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 0};
    if (adapter->has_addresses)
        info.pNext = &flags;
    if ((result = device->vk->AllocateMemory(device->handle, &info, NULL, &memory)))
        return result;
    allocation->memory = memory;
    return device->vk->BindBufferMemory(device->handle, buffer, memory, 0);
}

static VkResult memory_prepare(struct gpu_allocation *allocation)
{
    struct gpu_device *device = allocation->device;
    struct gpu_blob *view = &allocation->view;
    VkMemoryPropertyFlags flags =
        device->renderer->adapter.memory.memoryTypes[allocation->type].propertyFlags;
    if (allocation->is_imported) {
        flags |= VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    } else if (flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) {
        VkResult result = device->vk->MapMemory(device->handle, allocation->memory, 0,
                                                VK_WHOLE_SIZE, 0, &view->bytes);
        if (result != VK_SUCCESS)
            return result;
    }
    view->cache = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT ? GPU_CACHED : GPU_WRITE_COMBINED;
    if (view->bytes && view->cache == GPU_CACHED) {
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

VkResult gpu_allocation_create(struct gpu_device *device, struct gpu_budget *budget, uint32_t type,
                               uint64_t size, struct gpu_allocation **created)
{
    const struct gpu_adapter *adapter = &device->renderer->adapter;
    if (type >= VK_MAX_MEMORY_TYPES || !(device->types.usable >> type & 1))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    type = gpu_memory_type_backing(&device->types, type);
    if (size > adapter->properties11.maxMemoryAllocationSize ||
        !gpu_allocation_fits(device, budget, type, size))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    struct gpu_allocation *allocation = allocation_new(budget, size);
    if (!allocation)
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    device->references++;
    allocation->device = device;
    allocation->type = type;
    allocation->heap = adapter->memory.memoryTypes[type].heapIndex;
    budget->in_heap[allocation->heap] += allocation->view.size;
    allocation->is_imported = device->types.imported >> type & 1;
    VkResult result;
    if ((result = memory_allocate(allocation)) || (result = memory_prepare(allocation)))
        allocation_free(allocation);
    else
        *created = allocation;
    return result;
}

VkResult gpu_allocation_create_mapped(struct gpu_device *device, struct gpu_budget *budget,
                                      VkMemoryPropertyFlags wish, uint64_t size,
                                      struct gpu_allocation **created)
{
    const VkPhysicalDeviceMemoryProperties *memory = &device->renderer->adapter.memory;
    uint32_t mappable = gpu_types_with(memory, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT);
    uint32_t wished = gpu_types_with(memory, wish), choices[] = {wished, ~wished};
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

bool gpu_blob_add(struct gpu_renderer *renderer, struct gpu_context *owner, uint32_t id,
                  struct gpu_allocation *allocation, uint64_t size)
{
    struct gpu_blob_entry *resource = malloc(sizeof *resource);
    if (resource) {
        *resource =
            (struct gpu_blob_entry){{.id = id}, owner, allocation, align_up(size, GPU_PAGE)};
        if (renderer->blobs.count < GPU_MAX_BLOBS &&
            gpu_table_add(&renderer->blobs, &resource->entry))
            return true;
    }
    free(resource);
    gpu_allocation_release(allocation);
    return false;
}

struct gpu_allocation *gpu_blob_shared(struct gpu_context *context, uint32_t id, uint64_t offset,
                                       uint64_t size)
{
    const struct gpu_blob_entry *resource = gpu_table_find(&context->renderer->blobs, id);
    bool found = resource && resource->owner == context && !resource->allocation->device &&
                 gpu_range_fits(offset, size, resource->size);
    return found ? resource->allocation : NULL;
}

static enum gpu_blob_result blob_create(struct gpu_renderer *renderer, struct gpu_context *context,
                                        uint32_t id, uint64_t blob_id, uint64_t size)
{
    if (!context || context->dead || !id || !size || gpu_table_find(&renderer->blobs, id))
        return GPU_BLOB_INVALID;
    struct gpu_allocation *allocation = gpu_table_find(&context->mappable, blob_id);
    if (!blob_id)
        allocation = gpu_allocation_of_pages(&renderer->overhead, size);
    else if (!allocation)
        return context->blocked   ? GPU_BLOB_LATER
               : context->starved ? GPU_BLOB_NO_MEMORY
                                  : GPU_BLOB_INVALID;
    else if (size > allocation->view.size || (uintptr_t)allocation->view.bytes % GPU_PAGE)
        return GPU_BLOB_INVALID;
    else
        allocation->references++;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the reference is taken over
    bool added = allocation && gpu_blob_add(renderer, context, id, allocation, size);
    return added ? GPU_BLOB_MADE : GPU_BLOB_NO_MEMORY;
}

enum gpu_blob_result gpu_blob_create(struct gpu_renderer *renderer, uint32_t context,
                                     uint32_t resource, uint64_t blob_id, uint64_t size)
{
    uv_mutex_lock(&renderer->lock);
    enum gpu_blob_result result = blob_create(
        renderer, gpu_table_find(&renderer->contexts, context), resource, blob_id, size);
    uv_mutex_unlock(&renderer->lock);
    return result;
}

bool gpu_blob_find(struct gpu_renderer *renderer, uint32_t resource, struct gpu_blob *blob)
{
    uv_mutex_lock(&renderer->lock);
    const struct gpu_blob_entry *entry = gpu_table_find(&renderer->blobs, resource);
    if (entry) {
        *blob = entry->allocation->view;
        blob->size = entry->size;
    }
    uv_mutex_unlock(&renderer->lock);
    return entry;
}

void gpu_blob_destroy(struct gpu_renderer *renderer, uint32_t resource)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_blob_entry *entry = gpu_table_find(&renderer->blobs, resource);
    if (entry)
        gpu_table_remove(&renderer->blobs, &entry->entry);
    for (struct gpu_ring *ring = entry && entry->owner ? entry->owner->rings : NULL; ring;
         ring = ring->next)
        if (ring->shared == entry->allocation)
            gpu_ring_stop(ring);
    uv_mutex_unlock(&renderer->lock);
    if (entry)
        gpu_allocation_release(entry->allocation);
    free(entry);
}
