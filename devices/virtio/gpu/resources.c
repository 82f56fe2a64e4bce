/* The guest's resources, the RAM behind them and their places in the window. */
#include <stdlib.h>
#include <string.h>

#include "devices/virtio/gpu/private.h"

/* Of the first resource whose id is not below `id`. */
static uint32_t position_of(const struct gpu *gpu, uint32_t id)
{
    uint32_t low = 0, high = gpu->resource_count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (gpu->resources[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct gpu_resource *gpu_resource_find(struct gpu *gpu, uint32_t id)
{
    uint32_t at = position_of(gpu, id);
    return at < gpu->resource_count && gpu->resources[at].id == id ? &gpu->resources[at] : NULL;
}

enum gpu_answer gpu_resource_add(struct gpu *gpu, uint32_t id, enum gpu_resource_kind kind,
                                 struct gpu_resource **added)
{
    if (!id || gpu_resource_find(gpu, id))
        return GPU_BAD_RESOURCE;
    if (gpu->resource_count == gpu->resource_capacity) {
        uint32_t capacity = gpu->resource_capacity ? 2 * gpu->resource_capacity : 16;
        struct gpu_resource *grown =
            capacity > GPU_MAX_RESOURCES ? NULL : realloc(gpu->resources, capacity * sizeof *grown);
        if (!grown)
            return GPU_OUT_OF_MEMORY;
        gpu->resources = grown;
        gpu->resource_capacity = capacity;
    }
    uint32_t at = position_of(gpu, id);
    *added = &gpu->resources[at];
    memmove(*added + 1, *added, (gpu->resource_count++ - at) * sizeof **added);
    **added = (struct gpu_resource){.id = id, .kind = kind, .mapped_at = BOARD_UNMAPPED};
    return GPU_OK;
}

void gpu_resource_remove(struct gpu *gpu, struct gpu_resource *resource)
{
    if (gpu->scanout.resource == resource->id)
        gpu->scanout = (struct gpu_scanout){0};
    gpu_resource_unmap(gpu, resource);
    if (resource->kind == GPU_HOST_BLOB)
        gpu_blob_destroy(gpu->renderer, resource->id);
    gpu_backing_clear(gpu, resource);
    gpu->image_bytes -= (uint64_t)resource->picture.stride * resource->picture.height;
    free(resource->pixels);
    struct gpu_resource *last = &gpu->resources[--gpu->resource_count];
    memmove(resource, resource + 1, (size_t)(last - resource) * sizeof *resource);
}

void gpu_resources_clear(struct gpu *gpu)
{
    while (gpu->resource_count)
        gpu_resource_remove(gpu, &gpu->resources[gpu->resource_count - 1]);
    free(gpu->resources);
    gpu->resources = NULL;
    gpu->resource_capacity = 0;
}

enum gpu_answer gpu_backing_add(struct gpu *gpu, struct gpu_resource *resource,
                                struct gpu_piece piece)
{
    if (gpu->pieces == GPU_MAX_PIECES)
        return GPU_OUT_OF_MEMORY;
    unsigned before = resource->backing.count;
    bool is_ram = dma_list_add(&resource->backing, gpu->board, piece.address, piece.size);
    gpu->pieces += resource->backing.count - before;
    return is_ram ? GPU_OK : GPU_BAD_PARAMETER;
}

void gpu_backing_clear(struct gpu *gpu, struct gpu_resource *resource)
{
    gpu->pieces -= resource->backing.count;
    dma_list_free(&resource->backing);
}

enum gpu_answer gpu_resource_map(struct gpu *gpu, struct gpu_resource *resource, uint64_t offset,
                                 uint32_t *cache)
{
    struct gpu_blob blob;
    if (resource->kind != GPU_HOST_BLOB || resource->mapped_at != BOARD_UNMAPPED ||
        !gpu_blob_find(gpu->renderer, resource->id, &blob))
        return GPU_BAD_PARAMETER;
    if (blob.is_shared
            ? offset > GPU_WINDOW_SIZE
            : !blob.bytes || !board_region_map(gpu->window, offset, blob.bytes, blob.size))
        return GPU_BAD_PARAMETER;
    resource->is_waiting = blob.is_shared;
    resource->mapped_at = offset;
    *cache = blob.cache;
    return GPU_OK;
}

void gpu_resource_unmap(struct gpu *gpu, struct gpu_resource *resource)
{
    if (resource->mapped_at == BOARD_UNMAPPED)
        return;
    if (!resource->is_waiting)
        board_region_unmap(gpu->window, resource->mapped_at);
    resource->is_waiting = false;
    resource->mapped_at = BOARD_UNMAPPED;
    resource->unmap_number = ++gpu->unmaps;
}
