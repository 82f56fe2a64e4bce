/* The protocol's own commands. Those of the virtqueue run under the renderer's lock. */
#include "devices/gpu/call.h"

enum { MAX_STREAMS_SIZE = 256 << 20 };

static struct gpu_ring *ring_find(struct venus_call *call, uint64_t id)
{
    struct gpu_ring *ring = call->context->rings;
    while (ring && ring->id != id)
        ring = ring->next;
    return ring;
}

static struct gpu_ring *ring_need(struct venus_call *call, uint64_t id)
{
    struct gpu_ring *ring = ring_find(call, id);
    gpu_need(call, ring, "there is no such ring");
    return ring;
}

bool venus_create_ring(struct venus_call *call, struct venus_create_ring *args)
{
    return gpu_need(call, !ring_find(call, args->ring), "the ring's id is taken") &&
           gpu_ring_create(call->context, args->ring, args->pCreateInfo, &call->decoder.error);
}

/* The guest uses the ring's memory again, so this is over only when the keeper has freed it. The
 * ring may also have gone with that memory. */
bool venus_destroy_ring(struct venus_call *call, struct venus_destroy_ring *args)
{
    struct gpu_ring *ring = ring_find(call, args->ring);
    if (!ring)
        return true;
    gpu_ring_stop(ring);
    return venus_call_again(call);
}

bool venus_notify_ring(struct venus_call *call, struct venus_notify_ring *args)
{
    struct gpu_ring *ring = ring_need(call, args->ring);
    if (ring)
        host_event_signal(ring->event);
    return ring;
}

bool venus_submit_virtqueue_seqno(struct venus_call *call,
                                  struct venus_submit_virtqueue_seqno *args)
{
    struct gpu_ring *ring = ring_need(call, args->ring);
    if (ring) {
        ring->virtqueue_seqno = args->seqno;
        host_event_signal(ring->event);
    }
    return ring;
}

bool venus_wait_ring_seqno(struct venus_call *call, struct venus_wait_ring_seqno *args)
{
    struct gpu_ring *ring = ring_need(call, args->ring);
    if (!ring)
        return false;
    uint32_t head = ring->head, ahead = args->seqno - head;
    if ((int32_t)ahead <= 0)
        return true;
    host_event_signal(ring->event);
    return gpu_need(call, ahead <= *ring->tail - head,
                    "it waits for commands that were not sent") &&
           venus_call_again(call);
}

bool venus_wait_virtqueue_seqno(struct venus_call *call, struct venus_wait_virtqueue_seqno *args)
{
    return call->ring->virtqueue_seqno >= args->seqno || venus_call_again(call);
}

bool venus_set_reply_command_stream(struct venus_call *call,
                                    struct venus_set_reply_command_stream *args)
{
    call->ring->reply = *args->pStream;
    return true;
}

static bool stream_fetch(struct venus_call *call, const VkCommandStreamDescriptionMESA *stream,
                         struct wire_bytes *copy)
{
    uv_mutex_lock(&call->context->renderer->lock);
    const struct gpu_allocation *shared =
        gpu_blob_shared(call->context, stream->resourceId, stream->offset, stream->size);
    size_t size = copy->size + stream->size;
    if (shared && size <= MAX_STREAMS_SIZE)
        wire_bytes_add(copy, (uint8_t *)shared->view.bytes + stream->offset, stream->size);
    uv_mutex_unlock(&call->context->renderer->lock);
    return gpu_need(call, shared, "a stream lies outside shared memory") &&
           gpu_need(call, copy->size == size, "the streams are too long");
}

/* They run in order, which meets any dependencies between them. They also run as one, so that a
 * recording that spans several can be seen to repeat. */
bool venus_execute_command_streams(struct venus_call *call,
                                   struct venus_execute_command_streams *args)
{
    struct wire_bytes copy = {0};
    bool good = gpu_need(call, !args->pReplyPositions, "reply positions are not offered");
    for (uint32_t i = 0; good && i < args->streamCount; i++)
        good = stream_fetch(call, &args->pStreams[i], &copy);
    good = good && venus_call_nest(call, call->ring, &copy);
    wire_bytes_free(&copy);
    return good;
}
