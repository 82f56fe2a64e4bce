#include "devices/gpu/call.h"

#include <string.h>

bool gpu_need_usable(struct venus_call *call, const void *object)
{
    return gpu_need(
        call, gpu_object_is_usable(object),
        call->context->starved
            ? "it has no memory, as an allocation failed: is the GPU memory limit too low?"
            : "it has no memory, or its creation failed");
}

static void *resolve(struct wire_decoder *decoder, uint64_t id, VkObjectType type)
{
    struct venus_call *call = (struct venus_call *)decoder;
    struct gpu_object *object = gpu_table_find(&call->context->objects, id);
    if (call->is_replay && type == VK_OBJECT_TYPE_PIPELINE_LAYOUT)
        return gpu_recording_use(call, object) ? object : NULL;
    if (!gpu_need(call, object && !object->dead && object->type == type, "no such object") ||
        !gpu_need(call, !call->device || object->device == call->device,
                  "it belongs to another device") ||
        !gpu_need(call, !object->hollow || decoder->command->takes_hollow, "its creation failed"))
        return NULL;
    call->device = object->device;
    if (!decoder->command->recorded)
        return object;
    bool good = call->recording ? gpu_need_usable(call, object) && gpu_recording_use(call, object)
                                : gpu_recording_enter(call, (struct gpu_command_buffer *)object);
    return good ? object : NULL;
}

struct venus_call venus_call_of(struct gpu_context *context, enum wire_place place)
{
    return (struct venus_call){.decoder = {.place = place, .resolve = resolve},
                               .context = context,
                               .adapter = &context->renderer->adapter,
                               .vk = &context->renderer->adapter.vk};
}

void venus_call_free(struct venus_call *call)
{
    wire_decoder_free(&call->decoder);
    wire_bytes_free(&call->reply);
}

bool venus_call_again(struct venus_call *call)
{
    call->again = true;
    return gpu_need(call, false, "it cannot wait here");
}

static bool reply_write(struct venus_call *call, const void *args)
{
    VkCommandStreamDescriptionMESA *stream = &call->ring->reply;
    struct wire_bytes *reply = &call->reply;
    reply->size = 0;
    wire_encode_reply(reply, call->decoder.command->number, args);
    uv_mutex_lock(&call->context->renderer->lock);
    const struct gpu_allocation *shared =
        gpu_blob_shared(call->context, stream->resourceId, stream->offset, stream->size);
    bool fits = shared && !reply->failed && reply->size <= stream->size;
    if (fits) {
        memcpy((uint8_t *)shared->view.bytes + stream->offset, reply->bytes, reply->size);
        stream->offset += reply->size;
        stream->size -= reply->size;
    }
    uv_mutex_unlock(&call->context->renderer->lock);
    return gpu_need(call, fits, "its reply has no room");
}

bool venus_call_step(struct venus_call *call, const uint8_t *bytes, size_t size, size_t *done)
{
    struct wire_decoder *decoder = &call->decoder;
    call->start = decoder->at = bytes;
    decoder->end = bytes + size;
    call->device = NULL;
    call->recording = NULL;
    void *args = wire_decode(decoder);
    if (!call->ring)
        decoder->flags = 0;
    bool good = args && decoder->command->run(call, args);
    *done = decoder->at - bytes; /* a handler may have taken the commands that follow too */
    if (good && call->device)
        good = gpu_need(call, !call->device->lost, GPU_LOST_MESSAGE);
    if (good && call->recording)
        good = gpu_recording_append(call, &call->recording->commands, bytes, *done);
    if (good && decoder->flags & WIRE_WANTS_REPLY)
        good = reply_write(call, args);
    if (!good && decoder->command)
        error_prefix(&decoder->error, "%s", decoder->command->args.name);
    return good;
}

bool venus_call_run(struct venus_call *call, const uint8_t *bytes, size_t size, size_t *done)
{
    size_t step;
    for (*done = 0; *done < size; *done += step)
        if (!gpu_need(call, !call->context->dead, "the context is dead") ||
            !venus_call_step(call, bytes + *done, size - *done, &step))
            return false;
    return true;
}

bool venus_call_nest(struct venus_call *call, struct gpu_ring *ring,
                     const struct wire_bytes *commands)
{
    struct venus_call inner = venus_call_of(call->context, WIRE_NESTED);
    size_t done;
    inner.ring = ring;
    bool good = venus_call_run(&inner, commands->bytes, commands->size, &done);
    if (!good)
        call->decoder.error = inner.decoder.error;
    venus_call_free(&inner);
    return good;
}
