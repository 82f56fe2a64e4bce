/* The saved state of blobs, rings and fences. */
#include <string.h>

#include "devices/gpu/state.h"

struct saved_blob {
    uint32_t id, owner, cache;
    uint64_t size;
    uint64_t memory; /* its id, or 0 if the blob has contents of its own */
    bool shared;
};

static struct saved_blob blob_describe(const struct gpu_renderer *renderer,
                                       const struct gpu_blob_entry *resource)
{
    const struct gpu_context *owner = resource->owner;
    const struct gpu_allocation *allocation = resource->allocation;
    bool live = owner && !owner->dead &&
                gpu_table_find(&owner->mappable, allocation->entry.id) == allocation;
    return (struct saved_blob){resource->entry.id,
                               owner ? owner->entry.id : 0,
                               allocation->view.cache,
                               resource->size,
                               live ? allocation->entry.id : 0,
                               allocation->budget == &renderer->overhead};
}

/* Memory that only its blob still keeps is out of the GPU's reach, so plain pages will do. */
static struct gpu_blob_entry *blob_rebuild(struct gpu_renderer *renderer,
                                           const struct saved_blob *saved)
{
    struct gpu_context *owner = gpu_table_find(&renderer->contexts, saved->owner);
    struct gpu_allocation *allocation =
        owner ? gpu_table_find(&owner->mappable, saved->memory) : NULL;
    if (!saved->id || gpu_table_find(&renderer->blobs, saved->id) || !saved->size ||
        (saved->cache != GPU_CACHED && saved->cache != GPU_WRITE_COMBINED) ||
        (saved->memory && (!allocation || saved->size > allocation->view.size ||
                           (uintptr_t)allocation->view.bytes % GPU_PAGE)))
        return NULL;
    if (allocation)
        allocation->references++;
    else if ((allocation = gpu_allocation_of_pages(
                  saved->shared ? &renderer->overhead : &renderer->memory, saved->size)))
        allocation->view.cache = saved->cache;
    return allocation && gpu_blob_add(renderer, owner, saved->id, allocation, saved->size)
               ? gpu_table_find(&renderer->blobs, saved->id)
               : NULL;
}

static void blob_state(struct gpu_renderer *renderer, struct gpu_blob_entry *resource,
                       struct state *state)
{
    struct saved_blob saved = resource ? blob_describe(renderer, resource) : (struct saved_blob){0};
    state_u32(state, 1, &saved.id);
    state_u32(state, 2, &saved.owner);
    state_u32(state, 3, &saved.cache);
    state_u64(state, 4, &saved.size);
    state_u64(state, 5, &saved.memory);
    state_bool(state, 6, &saved.shared);
    resource = resource ?: blob_rebuild(renderer, &saved);
    if (state_check(state, resource, "a GPU blob") && resource && !saved.memory &&
        resource->allocation->view.bytes)
        gpu_pages_state(
            state, 7,
            &(struct gpu_blob){.bytes = resource->allocation->view.bytes, .size = resource->size});
}

static void size_state(struct state *state, uint32_t tag, size_t *size)
{
    uint64_t value = *size;
    state_u64(state, tag, &value);
    *size = value;
}

static void ring_state(struct gpu_context *context, struct gpu_ring *ring, struct state *state)
{
    VkRingCreateInfoMESA layout = ring ? ring->layout : (VkRingCreateInfoMESA){0};
    uint64_t id = ring ? ring->id : 0;
    struct error error;
    state_u64(state, 1, &id);
    state_u32(state, 2, &layout.resourceId);
    size_state(state, 3, &layout.offset);
    size_state(state, 4, &layout.size);
    size_state(state, 5, &layout.headOffset);
    size_state(state, 6, &layout.tailOffset);
    size_state(state, 7, &layout.statusOffset);
    size_state(state, 8, &layout.bufferOffset);
    size_state(state, 9, &layout.bufferSize);
    if (!ring && (context->dead || !(ring = gpu_ring_create(context, id, &layout, &error)))) {
        state_check(state, false, "a GPU ring");
        return;
    }
    uint32_t head = ring->head;
    uint64_t seqno = ring->virtqueue_seqno;
    state_u32(state, 10, &head);
    state_u64(state, 11, &seqno);
    state_u32(state, 12, &ring->reply.resourceId);
    size_state(state, 13, &ring->reply.offset);
    size_state(state, 14, &ring->reply.size);
    ring->head = head;
    ring->virtqueue_seqno = seqno;
}

/* Returns whether the state has it. */
static bool fence_state(struct state *state, uint32_t tag, uint32_t index, struct gpu_fence *fence,
                        uint64_t *after)
{
    if (!state_enter(state, tag, index))
        return false;
    state_u32(state, 1, &fence->context);
    state_u32(state, 2, &fence->timeline);
    state_u64(state, 3, &fence->id);
    if (after)
        state_u64(state, 4, after);
    state_leave(state);
    return state_check(state,
                       index < GPU_MAX_FENCES * GPU_MAX_CONTEXTS && fence->timeline < GPU_TIMELINES,
                       "a GPU fence");
}

/* The items are fences, or with `waiting` start with one. */
static void fences_state(struct state *state, uint32_t tag, struct wire_bytes *list, bool waiting)
{
    size_t unit = waiting ? sizeof(struct gpu_waiting_fence) : sizeof(struct gpu_fence);
    for (uint32_t i = 0; state_loading(state) || i < list->size / unit; i++) {
        struct gpu_waiting_fence item = {0};
        if (!state_loading(state))
            memcpy(&item, list->bytes + i * unit, unit);
        if (!fence_state(state, tag, i, &item.fence, waiting ? &item.after : NULL))
            break;
        if (state_loading(state))
            wire_bytes_add(list, &item, unit);
    }
    if (list->failed)
        gpu_state_fail(state, ERR_OUT_OF_MEMORY, "out of memory");
}

static void channel_state(struct gpu_context *context, struct state *state)
{
    state_u64(state, 1, &context->consumed);
    gpu_list_state(state, 2, &context->backlog, 4, GPU_MAX_BACKLOG / 4);
    context->blocked = context->backlog.size;
    fences_state(state, 4, &context->fences, true);
    struct gpu_ring *ring = context->rings;
    for (uint32_t i = 0; state_ok(state); i++) {
        while (ring && ring->stopping)
            ring = ring->next;
        if ((!state_loading(state) && !ring) || !state_enter(state, 5, i))
            break;
        ring_state(context, ring, state);
        state_leave(state);
        ring = ring ? ring->next : NULL;
    }
}

void gpu_transport_state(struct gpu_renderer *renderer, struct state *state)
{
    struct gpu_blob_entry *resource = gpu_table_next(&renderer->blobs, NULL);
    for (uint32_t i = 0;
         state_ok(state) && (state_loading(state) || resource) && state_enter(state, 1, i); i++) {
        blob_state(renderer, resource, state);
        state_leave(state);
        resource = resource ? gpu_table_next(&renderer->blobs, &resource->entry) : NULL;
    }
    for (struct gpu_context *context = gpu_table_next(&renderer->contexts, NULL); context;
         context = gpu_table_next(&renderer->contexts, &context->entry)) {
        if (state_enter(state, 2, context->entry.id)) {
            channel_state(context, state);
            state_leave(state);
        }
    }
    fences_state(state, 3, &renderer->signalled, false);
}
