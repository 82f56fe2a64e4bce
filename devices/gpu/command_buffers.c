/* Command pools and the life of command buffers. Each keeps the guest's commands, to be saved, and
 * the objects that they use, so that a submission can be checked.
 *
 * LLMs record the same commands again for each token. So a reset keeps the driver's recording, and
 * one that repeats it costs only a comparison. */
#include <string.h>

#include "devices/gpu/call.h"

/* What a driver is taken to spend on each byte that we keep. */
enum { RECORDING_OVERHEAD = 3 };

bool venus_create_command_pool(struct venus_call *call, struct venus_create_command_pool *args)
{
    VkCommandPoolCreateInfo info = *args->pCreateInfo;
    struct gpu_pool *pool = gpu_object_create(call, VK_OBJECT_TYPE_COMMAND_POOL, args->pCommandPool,
                                              args->device, sizeof *pool);
    if (!pool || !gpu_need(call, !info.queueFamilyIndex, "there is one queue family"))
        return false;
    VkCommandPool handle;
    pool->flags = info.flags &=
        VK_COMMAND_POOL_CREATE_TRANSIENT_BIT | VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    info.flags |= VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    info.queueFamilyIndex = call->adapter->family;
    args->result = call->vk->CreateCommandPool(call->device->handle, &info, NULL, &handle);
    pool->object.handle = handle;
    return gpu_object_finish(call, &pool->object, args->result);
}

bool venus_trim_command_pool(struct venus_call *call, struct venus_trim_command_pool *args)
{
    call->vk->TrimCommandPool(call->device->handle, gpu_native(args->commandPool), 0);
    return true;
}

bool venus_allocate_command_buffers(struct venus_call *call,
                                    struct venus_allocate_command_buffers *args)
{
    for (uint32_t i = 0; i < args->pAllocateInfo->commandBufferCount; i++) {
        VkCommandBufferAllocateInfo info = *args->pAllocateInfo;
        struct venus_allocate_command_buffers one = {.device = args->device,
                                                     .pAllocateInfo = &info,
                                                     .pCommandBuffers = &args->pCommandBuffers[i]};
        struct gpu_command_buffer *buffer =
            gpu_object_create(call, VK_OBJECT_TYPE_COMMAND_BUFFER, one.pCommandBuffers,
                              info.commandPool, sizeof *buffer);
        info.commandBufferCount = 1;
        if (!buffer || !gpu_object_set_recipe(call, &buffer->object,
                                              VENUS_NUMBER(allocate_command_buffers), &one))
            return false;
        VkCommandBuffer handle;
        buffer->level = info.level;
        info.commandPool = gpu_native(info.commandPool);
        VkResult result = call->vk->AllocateCommandBuffers(call->device->handle, &info, &handle);
        buffer->object.handle = handle;
        args->result = args->result ?: result;
        if (!gpu_object_finish(call, &buffer->object, result))
            return false;
    }
    return true;
}

bool venus_free_command_buffers(struct venus_call *call, struct venus_free_command_buffers *args)
{
    return venus_call_free_children(call, args->commandPool, args->pCommandBuffers,
                                    args->commandBufferCount);
}

/* Destroying a pipeline layout leaves the command buffers that name it valid. */
static bool is_held(const struct gpu_object *used)
{
    return used->type == VK_OBJECT_TYPE_PIPELINE_LAYOUT;
}

static void uses_free(struct wire_bytes *uses)
{
    GPU_EACH (struct gpu_use, use, uses) {
        if (is_held(use->object))
            gpu_object_release(use->object);
        else
            gpu_object_watch(&use->object, NULL);
    }
    wire_bytes_free(uses);
}

void gpu_command_buffer_forget(struct gpu_command_buffer *buffer)
{
    uses_free(&buffer->uses);
    wire_bytes_free(&buffer->commands);
    wire_bytes_free(&buffer->writes);
    wire_bytes_free(&buffer->queries);
    buffer->object.context->renderer->overhead.used -= buffer->recording_cost;
    buffer->object.generation++;
    *buffer = (struct gpu_command_buffer){.object = buffer->object, .level = buffer->level};
}

bool gpu_command_buffer_is_valid(const struct gpu_command_buffer *buffer)
{
    GPU_EACH (struct gpu_use, use, &buffer->uses)
        if (!is_held(use->object) &&
            (!gpu_object_is_usable(use->object) || use->object->generation != use->generation))
            return false;
    return true;
}

/* Drops the recording, both here and in the driver. */
static bool buffer_empty(struct venus_call *call, struct gpu_command_buffer *buffer,
                         VkCommandBufferResetFlags flags)
{
    bool is_empty = buffer->state == GPU_EMPTY && !flags;
    gpu_command_buffer_forget(buffer);
    return gpu_need(call, is_empty || !call->vk->ResetCommandBuffer(buffer->object.handle, flags),
                    "the driver is out of memory");
}

static bool buffer_reset(struct venus_call *call, struct gpu_command_buffer *buffer,
                         VkCommandBufferResetFlags flags)
{
    gpu_device_wait(call->device, buffer->object.busy, UINT64_MAX);
    call->device->deaths++;
    if (flags || buffer->state < GPU_EXECUTABLE || buffer->has_secondaries ||
        buffer->level == VK_COMMAND_BUFFER_LEVEL_SECONDARY)
        return buffer_empty(call, buffer, flags);
    buffer->state = GPU_KEPT;
    return true;
}

bool venus_reset_command_pool(struct venus_call *call, struct venus_reset_command_pool *args)
{
    struct gpu_object *pool = gpu_object_of(args->commandPool);
    bool releases = args->flags & VK_COMMAND_POOL_RESET_RELEASE_RESOURCES_BIT;
    for (struct gpu_object *child = pool->children; child; child = child->next)
        if (!child->hollow &&
            !buffer_reset(call, (struct gpu_command_buffer *)child,
                          releases ? VK_COMMAND_BUFFER_RESET_RELEASE_RESOURCES_BIT : 0))
            return false;
    if (releases)
        args->result = call->vk->ResetCommandPool(call->device->handle, pool->handle, args->flags);
    return true;
}

static bool need_resettable(struct venus_call *call, const struct gpu_command_buffer *buffer)
{
    const struct gpu_pool *pool = (struct gpu_pool *)buffer->object.parent;
    return gpu_need(call, pool->flags & VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                    "its pool does not let it be reset");
}

bool venus_reset_command_buffer(struct venus_call *call, struct venus_reset_command_buffer *args)
{
    struct gpu_command_buffer *buffer = (void *)args->commandBuffer;
    return need_resettable(call, buffer) && buffer_reset(call, buffer, args->flags);
}

/* Whether the stream goes on with all of the kept recording, from its beginning to its end. */
static bool is_repeated(const struct venus_call *call, const struct gpu_command_buffer *buffer)
{
    const struct wire_bytes *kept = &buffer->commands;
    return buffer->state == GPU_KEPT && kept->size <= (size_t)(call->decoder.end - call->start) &&
           !memcmp(call->start, kept->bytes, kept->size) && gpu_command_buffer_is_valid(buffer);
}

bool venus_begin_command_buffer(struct venus_call *call, struct venus_begin_command_buffer *args)
{
    struct gpu_command_buffer *buffer = (void *)args->commandBuffer;
    if (buffer->state != GPU_EMPTY && buffer->state != GPU_KEPT &&
        (!need_resettable(call, buffer) || !buffer_reset(call, buffer, 0)))
        return false;
    if (is_repeated(call, buffer)) {
        call->decoder.at = call->start + buffer->commands.size;
        call->context->renderer->repeated_recordings++;
        buffer->state = GPU_EXECUTABLE;
        return true;
    }
    if (!buffer_empty(call, buffer, 0))
        return false;
    buffer->state = GPU_RECORDING;
    buffer->flags = args->pBeginInfo->flags;
    buffer->number = ++call->context->recordings;
    call->recording = buffer;
    VkCommandBufferInheritanceInfo nothing = {.sType = GPU_TYPE(COMMAND_BUFFER_INHERITANCE_INFO)};
    VkCommandBufferBeginInfo info = {
        .sType = GPU_TYPE(COMMAND_BUFFER_BEGIN_INFO),
        .flags = buffer->flags & VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
        .pInheritanceInfo = buffer->level == VK_COMMAND_BUFFER_LEVEL_SECONDARY ? &nothing : NULL};
    return gpu_need(call, call->vk->BeginCommandBuffer(buffer->object.handle, &info) == VK_SUCCESS,
                    "the driver is out of memory");
}

bool venus_end_command_buffer(struct venus_call *call, struct venus_end_command_buffer *args)
{
    struct gpu_command_buffer *buffer = (void *)args->commandBuffer;
    if (!gpu_recording_enter(call, buffer))
        return false;
    buffer->state = GPU_EXECUTABLE;
    return gpu_need(call, call->vk->EndCommandBuffer(buffer->object.handle) == VK_SUCCESS,
                    "the driver is out of memory");
}

bool gpu_recording_replay(struct venus_call *call, struct gpu_command_buffer *buffer)
{
    struct wire_bytes commands = buffer->commands, uses = buffer->uses; /* which hold the layouts */
    struct venus_call replay = venus_call_of(call->context, WIRE_NESTED);
    size_t done;
    buffer->commands = buffer->uses = (struct wire_bytes){0};
    replay.is_replay = true;
    bool good = buffer_empty(&replay, buffer, 0) &&
                venus_call_run(&replay, commands.bytes, commands.size, &done);
    if (!good)
        call->decoder.error = replay.decoder.error;
    venus_call_free(&replay);
    wire_bytes_free(&commands);
    uses_free(&uses);
    return good;
}

bool gpu_recording_enter(struct venus_call *call, struct gpu_command_buffer *buffer)
{
    bool unchanged = buffer->deaths == call->device->deaths;
    buffer->deaths = call->device->deaths;
    call->recording = buffer;
    return gpu_need(call, buffer->state == GPU_RECORDING, "it is not being recorded") &&
           gpu_need(call, unchanged || gpu_command_buffer_is_valid(buffer),
                    "something that it uses has changed or gone");
}

bool gpu_recording_append(struct venus_call *call, struct wire_bytes *list, const void *data,
                          size_t size)
{
    size_t before = list->capacity;
    wire_bytes_add(list, data, size);
    if (list->capacity == before && !list->failed)
        return true;
    uint64_t cost = (list->capacity - before) * RECORDING_OVERHEAD;
    if (!list->failed && gpu_budget_take(&call->context->renderer->overhead, cost)) {
        call->recording->recording_cost += cost;
        return true;
    }
    list->size -= list->failed ? 0 : size;
    return gpu_need(call, false, GPU_OVERHEAD_MESSAGE);
}

bool gpu_recording_use(struct venus_call *call, struct gpu_object *object)
{
    struct gpu_command_buffer *buffer = call->recording;
    struct gpu_use use = {object, object->generation};
    if (object->recording == buffer->number)
        return true;
    if (!gpu_recording_append(call, &buffer->uses, &use, sizeof use))
        return false;
    object->recording = buffer->number;
    ++*(is_held(object) ? &object->holds : &object->watches);
    return true;
}

bool venus_cmd_execute_commands(struct venus_call *call, struct venus_cmd_execute_commands *args)
{
    struct gpu_command_buffer *primary = call->recording;
    for (uint32_t i = 0; i < args->commandBufferCount; i++) {
        const struct gpu_command_buffer *secondary = (void *)args->pCommandBuffers[i];
        if (!gpu_need(call,
                      primary->level == VK_COMMAND_BUFFER_LEVEL_PRIMARY &&
                          secondary->level == VK_COMMAND_BUFFER_LEVEL_SECONDARY &&
                          secondary->state == GPU_EXECUTABLE &&
                          gpu_command_buffer_is_valid(secondary),
                      "a primary command buffer can run only valid secondary ones") ||
            !gpu_recording_append(call, &primary->queries, secondary->queries.bytes,
                                  secondary->queries.size) ||
            !gpu_recording_append(call, &primary->writes, secondary->writes.bytes,
                                  secondary->writes.size))
            return false;
        GPU_EACH (struct gpu_use, use, &secondary->uses)
            if (!gpu_recording_use(call, use->object))
                return false;
        primary->reach |= secondary->reach;
        call->vk->CmdExecuteCommands(primary->object.handle, 1,
                                     &(VkCommandBuffer){secondary->object.handle});
    }
    primary->has_secondaries = true;
    primary->pipeline = NULL;
    memset(primary->bound, 0, sizeof primary->bound);
    return true;
}

bool venus_cmd_set_device_mask(struct venus_call *call, struct venus_cmd_set_device_mask *args)
{
    return gpu_need(call, args->deviceMask == 1, "there is one device");
}
