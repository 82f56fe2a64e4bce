/* Writes a context's objects as the commands that rebuild them. */
#include <stdlib.h>

#include "devices/gpu/call.h"
#include "devices/gpu/state.h"

/* Each type comes after those that it can refer to. */
static const VkObjectType order[] = {
    VK_OBJECT_TYPE_INSTANCE,
    VK_OBJECT_TYPE_PHYSICAL_DEVICE,
    VK_OBJECT_TYPE_DEVICE,
    VK_OBJECT_TYPE_QUEUE,
    VK_OBJECT_TYPE_DEVICE_MEMORY,
    VK_OBJECT_TYPE_BUFFER,
    VK_OBJECT_TYPE_IMAGE,
    VK_OBJECT_TYPE_BUFFER_VIEW,
    VK_OBJECT_TYPE_IMAGE_VIEW,
    VK_OBJECT_TYPE_SAMPLER,
    VK_OBJECT_TYPE_DESCRIPTOR_SET_LAYOUT,
    VK_OBJECT_TYPE_PIPELINE_LAYOUT,
    VK_OBJECT_TYPE_SHADER_MODULE,
    VK_OBJECT_TYPE_PIPELINE_CACHE,
    VK_OBJECT_TYPE_PIPELINE,
    VK_OBJECT_TYPE_DESCRIPTOR_POOL,
    VK_OBJECT_TYPE_DESCRIPTOR_SET,
    VK_OBJECT_TYPE_EVENT,
    VK_OBJECT_TYPE_FENCE,
    VK_OBJECT_TYPE_SEMAPHORE,
    VK_OBJECT_TYPE_QUERY_POOL,
    VK_OBJECT_TYPE_COMMAND_POOL,
    VK_OBJECT_TYPE_COMMAND_BUFFER,
};

enum { TYPE_COUNT = sizeof order / sizeof *order };

static void *device_of(struct gpu_object *object)
{
    while (object->type != VK_OBJECT_TYPE_DEVICE)
        object = object->parent;
    return object;
}

static void binding_write(struct wire_bytes *script, struct gpu_bindable *target)
{
    void *device = target->object.parent, *memory = target->object.backing;
    VkBindBufferMemoryInfo buffer = {0, NULL, (void *)target, memory, target->offset};
    VkBindImageMemoryInfo image = {0, NULL, (void *)target, memory, target->offset};
    if (target->object.type == VK_OBJECT_TYPE_BUFFER)
        WIRE_REQUEST(script, bind_buffer_memory2, 0, device, 1, &buffer);
    else
        WIRE_REQUEST(script, bind_image_memory2, 0, device, 1, &image);
}

/* Stale descriptors are left unwritten, which is as good. */
static void descriptors_write(struct wire_bytes *script, struct gpu_set *set)
{
    for (uint32_t i = 0; i < set->layout->binding_count; i++) {
        const struct gpu_binding *binding = &set->layout->bindings[i];
        for (uint32_t k = 0; k < binding->count; k++) {
            struct gpu_write_parts parts;
            if (!gpu_descriptor_is_usable(&set->descriptors[binding->first + k], binding->type,
                                          binding->has_samplers))
                continue;
            VkWriteDescriptorSet write = gpu_descriptor_write(set, binding, k, false, &parts);
            WIRE_REQUEST(script, update_descriptor_sets, device_of(&set->object), 1, &write, 0,
                         NULL);
        }
    }
}

static void fence_write(struct wire_bytes *script, struct gpu_fence_object *fence)
{
    VkFenceCreateInfo info = {.flags = fence->set ? VK_FENCE_CREATE_SIGNALED_BIT : 0};
    WIRE_REQUEST(script, create_fence, 0, (void *)fence->object.parent, &info, NULL,
                 &(VkFence){(void *)fence->object.entry.id});
}

static void semaphore_write(struct wire_bytes *script, struct gpu_semaphore *semaphore)
{
    VkSemaphoreTypeCreateInfo type = {GPU_TYPE(SEMAPHORE_TYPE_CREATE_INFO), NULL,
                                      semaphore->timeline ? VK_SEMAPHORE_TYPE_TIMELINE
                                                          : VK_SEMAPHORE_TYPE_BINARY,
                                      semaphore->promised};
    WIRE_REQUEST(script, create_semaphore, 0, (void *)semaphore->object.parent,
                 &(VkSemaphoreCreateInfo){.pNext = &type}, NULL,
                 &(VkSemaphore){(void *)semaphore->object.entry.id});
}

static void condition_write(struct wire_bytes *script, struct gpu_object *object)
{
    const struct gpu_device *device = object->device;
    const struct gpu_query_pool *queries = (struct gpu_query_pool *)object;
    const struct gpu_memory *memory = (struct gpu_memory *)object;
    switch (object->type) {
    case VK_OBJECT_TYPE_DEVICE_MEMORY:
        if (memory->address_slot)
            WIRE_REQUEST(script, restore_address, (void *)object, memory->address_slot);
        break;
    case VK_OBJECT_TYPE_BUFFER:
    case VK_OBJECT_TYPE_IMAGE:
        if (gpu_object_is_usable(object))
            binding_write(script, (struct gpu_bindable *)object);
        break;
    case VK_OBJECT_TYPE_DESCRIPTOR_SET: descriptors_write(script, (struct gpu_set *)object); break;
    case VK_OBJECT_TYPE_EVENT:
        if (device->vk->GetEventStatus(device->handle, object->handle) == VK_EVENT_SET)
            WIRE_REQUEST(script, set_event, 0, device_of(object), (void *)object);
        break;
    case VK_OBJECT_TYPE_QUERY_POOL:
        for (uint32_t i = 0; i < queries->count; i++)
            if (queries->written[i])
                WIRE_REQUEST(script, restore_query, (void *)object, i);
        break;
    default: break;
    }
}

static void object_write(struct wire_bytes *script, struct gpu_object *object)
{
    bool view =
        object->type == VK_OBJECT_TYPE_BUFFER_VIEW || object->type == VK_OBJECT_TYPE_IMAGE_VIEW;
    /* A view whose memory has gone can only be destroyed, like one that was never made. */
    if (object->hollow || (view && !gpu_object_is_usable(object))) {
        WIRE_REQUEST(script, restore_hollow, object->parent->entry.id, object->type,
                     object->entry.id);
    } else if (object->type == VK_OBJECT_TYPE_FENCE) {
        fence_write(script, (struct gpu_fence_object *)object);
    } else if (object->type == VK_OBJECT_TYPE_SEMAPHORE) {
        semaphore_write(script, (struct gpu_semaphore *)object);
    } else {
        if (object->type == VK_OBJECT_TYPE_DEVICE_MEMORY &&
            ((struct gpu_memory *)object)->is_working)
            WIRE_REQUEST(script, restore_working_memory, object->entry.id);
        wire_bytes_add(script, object->recipe.bytes, object->recipe.size);
        condition_write(script, object);
    }
}

/* One that can no longer run is left empty. */
static void recording_write(struct wire_bytes *script, const struct gpu_object *object,
                            VkCommandBufferLevel level)
{
    const struct gpu_command_buffer *buffer = (const struct gpu_command_buffer *)object;
    if (object->type == VK_OBJECT_TYPE_COMMAND_BUFFER && !object->hollow &&
        buffer->level == level && buffer->state <= GPU_EXECUTABLE &&
        gpu_command_buffer_is_valid(buffer))
        wire_bytes_add(script, buffer->commands.bytes, buffer->commands.size);
}

/* What the guest has destroyed and others still need was made with the rest, and now goes. */
static void destruction_write(struct wire_bytes *script, struct gpu_object *object)
{
    uint32_t command = object->type == VK_OBJECT_TYPE_SAMPLER ? VENUS_NUMBER(destroy_sampler)
                       : object->type == VK_OBJECT_TYPE_SHADER_MODULE
                           ? VENUS_NUMBER(destroy_shader_module)
                       : object->type == VK_OBJECT_TYPE_PIPELINE_LAYOUT
                           ? VENUS_NUMBER(destroy_pipeline_layout)
                           : VENUS_NUMBER(destroy_descriptor_set_layout);
    /* All four take the same arguments. */
    wire_encode_request(script, command,
                        &(struct venus_destroy_sampler){device_of(object), (void *)object, NULL});
}

bool gpu_script_write(struct gpu_context *context, struct wire_bytes parts[GPU_SCRIPT_PARTS])
{
    struct wire_bytes *script = &parts[GPU_SCRIPT_PARTS - 1];
    unsigned pipelines = 0;
    struct gpu_object **objects = (struct gpu_object **)gpu_table_list(&context->objects), **at;
    if (!objects)
        return false;
    for (unsigned i = 0; i < TYPE_COUNT; i++)
        for (at = objects; *at; at++)
            if ((*at)->type == order[i])
                object_write(
                    &parts[order[i] == VK_OBJECT_TYPE_PIPELINE ? 1 + pipelines++ % GPU_LANES : 0],
                    *at);
    for (at = objects; *at; at++)
        recording_write(script, *at, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    for (at = objects; *at; at++)
        recording_write(script, *at, VK_COMMAND_BUFFER_LEVEL_PRIMARY);
    for (at = objects; *at; at++)
        if ((*at)->dead)
            destruction_write(script, *at);
    for (unsigned i = 0; i < GPU_MAX_DEVICES; i++)
        if (context->devices[i])
            wire_bytes_add(script, context->devices[i]->held.bytes, context->devices[i]->held.size);
    free(objects);
    for (unsigned i = 0; i < GPU_SCRIPT_PARTS; i++)
        if (parts[i].failed)
            return false;
    return true;
}

static VkObjectType parent_type(VkObjectType type)
{
    return type == VK_OBJECT_TYPE_DEVICE           ? VK_OBJECT_TYPE_PHYSICAL_DEVICE
           : type == VK_OBJECT_TYPE_DESCRIPTOR_SET ? VK_OBJECT_TYPE_DESCRIPTOR_POOL
           : type == VK_OBJECT_TYPE_COMMAND_BUFFER ? VK_OBJECT_TYPE_COMMAND_POOL
                                                   : VK_OBJECT_TYPE_DEVICE;
}

bool venus_restore_hollow(struct venus_call *call, struct venus_restore_hollow *args)
{
    struct gpu_object *parent = gpu_table_find(&call->context->objects, args->parent);
    if (!gpu_need(call,
                  parent && !parent->dead && !parent->hollow &&
                      parent->type == parent_type(args->type) &&
                      args->type > VK_OBJECT_TYPE_PHYSICAL_DEVICE,
                  "it has no parent"))
        return false;
    call->context->starved |= args->type == VK_OBJECT_TYPE_DEVICE_MEMORY;
    return gpu_object_create(call, args->type, &args->id, parent, sizeof(struct gpu_object));
}
