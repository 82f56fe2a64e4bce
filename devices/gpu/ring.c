/* A ring of commands in shared memory, and the thread that serves it. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/call.h"

enum {
    MAX_RING_SIZE = 1 << 20,
    STACK_SIZE = 8 << 20,
    RETRY_NS = 1000000,
    /* Waking an idle ring costs the guest a system call and an exit, so a ring stays awake for
     * longer than a card takes for a token. A software card, or a small host, needs that CPU. Mesa
     * wakes a ring at most once a millisecond, so neither may be shorter. */
    AWAKE_NS = 10000000,
    AWAKE_FRUGAL_NS = 2000000,
    SPARE_CPUS = 4,
    NAP_NS = 50000,
    IDLE_NS = 1000000000,
};

static bool is_running(const struct gpu_ring *ring)
{
    return !ring->stopping && !ring->context->renderer->paused;
}

/* A copy, as the guest can change the ring at any moment. */
static bool batch_fetch(struct gpu_ring *ring, struct wire_bytes *batch, struct error *error)
{
    const uint8_t *buffer =
        (uint8_t *)ring->shared->view.bytes + ring->layout.offset + ring->layout.bufferOffset;
    uint32_t size = *ring->tail - ring->head, start = ring->head % ring->layout.bufferSize;
    if (size > ring->layout.bufferSize)
        return error_set(error, ERR_GPU_STREAM, "a ring's tail is out of range");
    uint32_t first = min_u64(size, ring->layout.bufferSize - start);
    batch->size = 0;
    wire_bytes_add(batch, buffer + start, first);
    wire_bytes_add(batch, buffer, size - first);
    return !batch->failed || error_set(error, ERR_OUT_OF_MEMORY, "the host is out of memory");
}

static void ring_consume(struct gpu_ring *ring, struct venus_call *call, struct wire_bytes *batch)
{
    struct gpu_context *context = ring->context;
    call->again = false;
    uv_mutex_lock(&context->work);
    bool fetched = batch_fetch(ring, batch, &call->decoder.error), good = fetched;
    for (size_t done = 0, size; good && done < batch->size && is_running(ring); done += size) {
        if (!(good = venus_call_step(call, batch->bytes + done, batch->size - done, &size)))
            break;
        ring->blocked_since = 0;
        ring->head += size;
        if (!ring->stopping)
            *ring->shared_head = ring->head;
        if (context->blocked)
            host_event_signal(context->event);
    }
    if (!good && !call->again) {
        uv_mutex_lock(&context->renderer->lock);
        /* The memory of a ring that is being destroyed may be in other use already. But a command
         * that failed may be half done, and nothing may build on that. */
        if (!ring->stopping)
            gpu_context_kill(context, call->decoder.error.message);
        else if (fetched)
            gpu_context_kill(context, NULL);
        uv_mutex_unlock(&context->renderer->lock);
    }
    uv_mutex_unlock(&context->work);
    if (call->decoder.allocated + call->reply.capacity > MAX_RING_SIZE)
        venus_call_free(call);
    if (call->again) {
        ring->blocked_since = ring->blocked_since ?: uv_hrtime();
        host_event_wait(ring->event, uv_hrtime() + RETRY_NS);
    }
}

/* Returns whether it was woken. */
static bool ring_sleep(struct gpu_ring *ring)
{
    *ring->status |= GPU_RING_IDLE;
    bool woken = *ring->tail != ring->head || host_event_wait(ring->event, uv_hrtime() + IDLE_NS);
    if (is_running(ring))
        *ring->status &= ~GPU_RING_IDLE;
    return woken;
}

static void ring_run(void *argument)
{
    struct gpu_ring *ring = argument;
    bool frugal = ring->context->renderer->adapter.card->kind == GPU_SOFTWARE ||
                  uv_available_parallelism() < SPARE_CPUS;
    struct venus_call call = venus_call_of(ring->context, WIRE_RING);
    struct wire_bytes batch = {0};
    uint64_t active = uv_hrtime();
    call.ring = ring;
    host_thread_want_precise_timers();
    while (!ring->stopping) {
        if (!is_running(ring)) {
            host_event_wait(ring->event, HOST_NEVER);
            if (is_running(ring))
                *ring->status &= ~GPU_RING_IDLE;
        } else if (*ring->tail != ring->head) {
            ring_consume(ring, &call, &batch);
        } else if (uv_hrtime() - active < (frugal ? AWAKE_FRUGAL_NS : AWAKE_NS)) {
            if (!frugal)
                host_thread_yield();
            if (!frugal || !host_event_wait(ring->event, uv_hrtime() + NAP_NS))
                continue;
        } else if (!ring_sleep(ring)) {
            continue;
        }
        active = uv_hrtime();
    }
    venus_call_free(&call);
    wire_bytes_free(&batch);
    ring->stopped = true;
    host_event_signal(ring->context->event);
}

static bool has_part(const VkRingCreateInfoMESA *layout, size_t offset, size_t size)
{
    return (layout->offset | offset) % 4 == 0 && gpu_range_fits(offset, size, layout->size);
}

static bool is_sound(const VkRingCreateInfoMESA *layout)
{
    return has_part(layout, layout->headOffset, 4) && has_part(layout, layout->tailOffset, 4) &&
           has_part(layout, layout->statusOffset, 4) &&
           has_part(layout, layout->bufferOffset, layout->bufferSize) &&
           __builtin_popcountll(layout->bufferSize) == 1 && layout->bufferSize <= MAX_RING_SIZE;
}

bool gpu_thread_start(uv_thread_t *thread, uv_thread_cb run, void *argument)
{
    uv_thread_options_t options = {UV_THREAD_HAS_STACK_SIZE, STACK_SIZE};
    return !uv_thread_create_ex(thread, &options, run, argument);
}

static bool ring_start(struct gpu_ring *ring)
{
    if (!(ring->event = host_event_create()))
        return false;
    if (gpu_thread_start(&ring->thread, ring_run, ring))
        return true;
    host_event_destroy(ring->event);
    return false;
}

struct gpu_ring *gpu_ring_create(struct gpu_context *context, uint64_t id,
                                 const VkRingCreateInfoMESA *layout, struct error *error)
{
    struct gpu_allocation *shared =
        gpu_blob_shared(context, layout->resourceId, layout->offset, layout->size);
    if (!shared || !is_sound(layout)) {
        error_set(error, ERR_GPU_STREAM, "a ring does not fit its shared memory");
        return NULL;
    }
    uint8_t *base = (uint8_t *)shared->view.bytes + layout->offset;
    struct gpu_ring *ring = context->renderer->rings < GPU_MAX_RINGS ? malloc(sizeof *ring) : NULL;
    if (ring)
        *ring = (struct gpu_ring){.next = context->rings,
                                  .id = id,
                                  .context = context,
                                  .layout = *layout,
                                  .shared = shared,
                                  .shared_head = (void *)(base + layout->headOffset),
                                  .tail = (void *)(base + layout->tailOffset),
                                  .status = (void *)(base + layout->statusOffset)};
    if (!ring || !ring_start(ring)) {
        error_set(error, ERR_GPU_STREAM, "there are too many rings");
        free(ring);
        return NULL;
    }
    shared->references++;
    context->renderer->rings++;
    return context->rings = ring;
}

void gpu_ring_stop(struct gpu_ring *ring)
{
    ring->stopping = true;
    host_event_signal(ring->event);
}

void gpu_ring_free(struct gpu_ring *ring)
{
    uv_thread_join(&ring->thread);
    host_event_destroy(ring->event);
    gpu_allocation_release(ring->shared);
    ring->context->renderer->rings--;
    free(ring);
}
