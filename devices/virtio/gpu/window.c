/* Accesses to the window where no memory is mapped. Memory that is shared with other VMs is left
 * out of it, so the guest's first touch comes here, and gets the VM a copy of its own. */
#include "devices/bytes.h"
#include "devices/virtio/gpu.h"
#include "devices/virtio/gpu/private.h"

/* Mapping fails if the guest has mapped something else there too. Its accesses then keep coming to
 * this file's handlers. */
static void waiting_map(struct gpu *gpu, struct gpu_resource *resource, struct gpu_blob *blob)
{
    gpu_blob_unshare(gpu->renderer, resource->id);
    gpu_blob_find(gpu->renderer, resource->id, blob);
    if (blob->bytes && board_region_map(gpu->window, resource->mapped_at, blob->bytes, blob->size))
        resource->is_waiting = false;
}

/* The rest of an instruction, and other vCPUs, can still arrive after the memory is mapped. */
static uint8_t *bytes_at(struct gpu *gpu, uint64_t offset, unsigned size)
{
    for (uint32_t i = 0; i < gpu->resource_count; i++) {
        struct gpu_resource *resource = &gpu->resources[i];
        struct gpu_blob blob;
        if (offset < resource->mapped_at || !gpu_blob_find(gpu->renderer, resource->id, &blob) ||
            offset - resource->mapped_at > blob.size - size)
            continue;
        if (resource->is_waiting)
            waiting_map(gpu, resource, &blob);
        return blob.bytes ? (uint8_t *)blob.bytes + (offset - resource->mapped_at) : NULL;
    }
    return NULL;
}

static uint64_t window_read(void *device, uint64_t offset, unsigned size)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    const uint8_t *bytes = bytes_at(gpu, offset, size);
    uint64_t value = bytes ? bytes_load(bytes, size) : UINT64_MAX;
    uv_mutex_unlock(&gpu->serving);
    return value;
}

static void window_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct gpu *gpu = device;
    gpu_lock(gpu);
    uint8_t *bytes = bytes_at(gpu, offset, size);
    if (bytes)
        bytes_store(bytes, size, value);
    uv_mutex_unlock(&gpu->serving);
}

const struct board_region_ops gpu_window_ops = {window_read, window_write};

/* The smallest goes first, so that a model's weights are the last to be copied. */
bool virtio_gpu_map_waiting(struct device *device)
{
    struct gpu *gpu = virtio_owner(device);
    struct gpu_resource *smallest = NULL;
    struct gpu_blob blob;
    uint64_t least = UINT64_MAX;
    gpu_lock(gpu);
    for (uint32_t i = 0; i < gpu->resource_count; i++) {
        struct gpu_resource *resource = &gpu->resources[i];
        if (resource->is_waiting && gpu_blob_find(gpu->renderer, resource->id, &blob) &&
            blob.size < least) {
            smallest = resource;
            least = blob.size;
        }
    }
    if (smallest)
        waiting_map(gpu, smallest, &blob);
    bool is_mapped = smallest && !smallest->is_waiting;
    uv_mutex_unlock(&gpu->serving);
    return is_mapped;
}
