#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/heaps.h"

#define CLOSING_PATIENCE_NS 5000000000ull

struct gpu_renderer *gpu_renderer_create(const struct gpu_renderer_setup *setup,
                                         struct error *error)
{
    struct gpu_renderer *renderer = calloc(1, sizeof *renderer);
    if (!renderer) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    if (!gpu_adapter_open(&renderer->adapter, setup->choice, setup->window_limits, error)) {
        free(renderer);
        return NULL;
    }
    if (setup->borrowed && !gpu_adapter_start_sharing(&renderer->adapter, error)) {
        gpu_adapter_close(&renderer->adapter);
        free(renderer);
        return NULL;
    }
    renderer->borrowed = setup->borrowed;
    renderer->memory.limit = setup->memory_limit ?: gpu_heaps_total(&renderer->adapter);
    renderer->overhead.limit = GPU_OVERHEAD_LIMIT;
    renderer->paused = true;
    renderer->wake = setup->wake;
    renderer->device = setup->device;
    uv_mutex_init(&renderer->lock);
    uv_cond_init(&renderer->closed);
    return renderer;
}

static void closed_contexts_free(struct gpu_renderer *renderer)
{
    for (struct gpu_context **link = &renderer->destroyed, *context; (context = *link);) {
        if (context->closed) {
            *link = context->next_destroyed;
            gpu_context_free(context);
        } else {
            link = &context->next_destroyed;
        }
    }
}

void gpu_renderer_destroy(struct gpu_renderer *renderer)
{
    const struct gpu_entry *entry;
    uv_mutex_lock(&renderer->lock);
    renderer->wake = NULL;
    uv_mutex_unlock(&renderer->lock);
    while ((entry = gpu_table_next(&renderer->contexts, NULL)))
        gpu_context_destroy(renderer, entry->id);
    for (const struct gpu_entry *next = gpu_table_next(&renderer->blobs, NULL); (entry = next);) {
        next = gpu_table_next(&renderer->blobs, entry);
        gpu_blob_destroy(renderer, entry->id);
    }
    uv_mutex_lock(&renderer->lock);
    while (renderer->closing &&
           !uv_cond_timedwait(&renderer->closed, &renderer->lock, CLOSING_PATIENCE_NS))
        continue;
    closed_contexts_free(renderer);
    uv_mutex_unlock(&renderer->lock);
    /* A shader that never ends must not keep the VM from stopping. All goes with the process. */
    if (renderer->destroyed)
        return;
    gpu_table_free(&renderer->contexts);
    gpu_table_free(&renderer->blobs);
    wire_bytes_free(&renderer->signalled);
    gpu_adapter_close(&renderer->adapter);
    uv_cond_destroy(&renderer->closed);
    uv_mutex_destroy(&renderer->lock);
    free(renderer);
}

const struct gpu_card *gpu_renderer_card(const struct gpu_renderer *renderer)
{
    return renderer->adapter.card;
}

void gpu_renderer_capset(const struct gpu_renderer *renderer, uint8_t capset[GPU_CAPSET_SIZE])
{
    struct {
        uint32_t wire_version, vulkan_version, serialization_version, protocol_version;
        uint32_t has_shared_blobs, extensions[32], allows_waits, has_timelines, uses_guest_memory;
    } fields = {
        .wire_version = 1,
        .vulkan_version = VK_API_VERSION_1_3 | VK_HEADER_VERSION,
        .serialization_version = 1,
        .protocol_version = 2,
        .has_shared_blobs = true,
        .extensions = {1}, /* says that the mask counts */
        .allows_waits = true,
        .has_timelines = true,
    };
    _Static_assert(sizeof fields == GPU_CAPSET_SIZE, "");
    enum { SERIALIZATION_EXTENSION = 384, PROTOCOL_EXTENSION = 385 };
    fields.extensions[SERIALIZATION_EXTENSION / 32] = 1u << SERIALIZATION_EXTENSION % 32;
    fields.extensions[PROTOCOL_EXTENSION / 32] |= 1u << PROTOCOL_EXTENSION % 32;
    for (unsigned i = 0; i < VENUS_EXTENSION_COUNT; i++)
        if (renderer->adapter.extension_versions[i])
            fields.extensions[venus_extensions[i].number / 32] |=
                1u << venus_extensions[i].number % 32;
    memcpy(capset, &fields, sizeof fields);
}

struct gpu_usage gpu_renderer_usage(struct gpu_renderer *renderer)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_usage usage = {renderer->memory.used, renderer->memory.limit,
                              renderer->shared_memory, renderer->contexts.count,
                              renderer->repeated_recordings};
    uv_mutex_unlock(&renderer->lock);
    return usage;
}

void gpu_renderer_pause(struct gpu_renderer *renderer)
{
    renderer->paused = true;
}

void gpu_renderer_resume(struct gpu_renderer *renderer)
{
    uv_mutex_lock(&renderer->lock);
    renderer->paused = false;
    for (struct gpu_context *context = gpu_table_next(&renderer->contexts, NULL); context;
         context = gpu_table_next(&renderer->contexts, &context->entry)) {
        host_event_signal(context->event);
        for (struct gpu_ring *ring = context->rings; ring; ring = ring->next)
            host_event_signal(ring->event);
    }
    uv_mutex_unlock(&renderer->lock);
}

bool gpu_context_create(struct gpu_renderer *renderer, uint32_t id, const char *name,
                        size_t name_size)
{
    uv_mutex_lock(&renderer->lock);
    closed_contexts_free(renderer);
    bool made = gpu_context_start(renderer, id, name, name_size);
    uv_mutex_unlock(&renderer->lock);
    return made;
}

bool gpu_context_destroy(struct gpu_renderer *renderer, uint32_t id)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_context *context = gpu_table_find(&renderer->contexts, id);
    if (context) {
        gpu_table_remove(&renderer->contexts, &context->entry);
        for (struct gpu_blob_entry *resource = gpu_table_next(&renderer->blobs, NULL); resource;
             resource = gpu_table_next(&renderer->blobs, &resource->entry))
            if (resource->owner == context)
                resource->owner = NULL;
        gpu_context_kill(context, NULL);
        context->destroyed = true;
        context->next_destroyed = renderer->destroyed;
        renderer->destroyed = context;
        renderer->closing++;
        host_event_signal(context->event);
    }
    uv_mutex_unlock(&renderer->lock);
    return context;
}

bool gpu_context_submit(struct gpu_renderer *renderer, uint32_t id, const void *commands,
                        size_t size)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_context *context = gpu_table_find(&renderer->contexts, id);
    if (context && !context->dead) {
        if (size <= GPU_MAX_BACKLOG - context->backlog.size && size % 4 == 0)
            wire_bytes_add(&context->backlog, commands, size);
        else
            gpu_context_kill(context, "its virtqueue's commands are too long, or cut off");
        gpu_context_advance(context);
    }
    bool alive = context && !context->dead;
    uv_mutex_unlock(&renderer->lock);
    return alive;
}

bool gpu_fence_create(struct gpu_renderer *renderer, const struct gpu_fence *fence)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_context *context = gpu_table_find(&renderer->contexts, fence->context);
    struct gpu_waiting_fence *waiting = NULL;
    if (context && fence->timeline < GPU_TIMELINES &&
        context->fences.size / sizeof *waiting + renderer->signalled.size / sizeof *fence <
            GPU_MAX_FENCES)
        waiting = wire_bytes_extend(&context->fences, sizeof *waiting);
    if (waiting) {
        *waiting = (struct gpu_waiting_fence){*fence, context->consumed + context->backlog.size};
        gpu_context_advance(context);
        if (context->fences.size)
            host_event_signal(context->event);
    }
    uv_mutex_unlock(&renderer->lock);
    return waiting;
}

bool gpu_fence_take(struct gpu_renderer *renderer, struct gpu_fence *fence)
{
    uv_mutex_lock(&renderer->lock);
    bool found = renderer->signalled.size;
    if (found) {
        memcpy(fence, renderer->signalled.bytes, sizeof *fence);
        wire_bytes_drop_front(&renderer->signalled, sizeof *fence);
    }
    uv_mutex_unlock(&renderer->lock);
    return found;
}
