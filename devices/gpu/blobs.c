/* Blobs, which show memory to the guest. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/context.h"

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
