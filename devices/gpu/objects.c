/* How objects come and go. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/addresses.h"

/* A guess at what a driver spends on an object. It limits a VM to two million of them. */
enum { OBJECT_OVERHEAD = 1024 };

bool gpu_object_charge(struct venus_call *call, struct gpu_object *object, uint64_t size)
{
    bool granted = gpu_budget_take(&call->context->renderer->overhead, size);
    object->cost += granted ? size : 0;
    return gpu_need(call, granted, GPU_OVERHEAD_MESSAGE);
}

static void adopt(struct gpu_object *parent, struct gpu_object *child)
{
    parent->holds++;
    child->parent = parent;
    child->device = parent->device;
    child->link = &parent->children;
    if ((child->next = parent->children))
        child->next->link = &child->next;
    parent->children = child;
}

void *gpu_object_create(struct venus_call *call, VkObjectType type, const void *handle,
                        void *parent, size_t size)
{
    struct gpu_context *context = call->context;
    uint64_t id = load_le64(handle);
    if (!gpu_need(call, id && !gpu_table_find(&context->objects, id), "the new id is 0 or taken"))
        return NULL;
    struct gpu_object *object = calloc(1, size);
    if (object)
        *object = (struct gpu_object){
            .entry.id = id, .type = type, .hollow = true, .context = context, .holds = 1};
    if (!gpu_need(call, object && gpu_table_add(&context->objects, &object->entry),
                  "the host is out of memory")) {
        free(object);
        return NULL;
    }
    if (parent)
        adopt(parent, object);
    return gpu_object_charge(call, object, size + OBJECT_OVERHEAD) ? object : NULL;
}

static bool recipe_charge(struct venus_call *call, struct gpu_object *object)
{
    return gpu_need(call, !object->recipe.failed, "the host is out of memory") &&
           gpu_object_charge(call, object, object->recipe.capacity);
}

bool gpu_object_set_recipe(struct venus_call *call, struct gpu_object *object, uint32_t command,
                           const void *args)
{
    wire_encode_request(&object->recipe, command, args);
    return recipe_charge(call, object);
}

bool gpu_object_finish(struct venus_call *call, struct gpu_object *object, VkResult result)
{
    if (result == VK_SUCCESS) {
        object->hollow = false;
        if (object->recipe.size)
            return true;
        wire_bytes_add(&object->recipe, call->start, call->decoder.at - call->start);
        return recipe_charge(call, object);
    }
    struct error cause;
    error_set(&cause, ERR_GPU_REFUSED, "%s gave error %d", call->decoder.command->args.name,
              result);
    object->handle = NULL;
    if (call->decoder.flags & WIRE_WANTS_REPLY)
        gpu_object_destroy(object);
    else if (call->decoder.place == WIRE_RESTORE)
        return error_set(&call->decoder.error, ERR_GPU_REFUSED, "the driver gave error %d", result);
    else if (object->type != VK_OBJECT_TYPE_DEVICE_MEMORY)
        gpu_context_log(call->context, "did not get an object", cause.message);
    return true;
}

bool gpu_object_depend(struct venus_call *call, struct gpu_object *object, void *needed)
{
    if (!gpu_need(call, needed, "a handle is null"))
        return false;
    wire_bytes_add(&object->needs, &needed, sizeof needed);
    gpu_object_of(needed)->holds += !object->needs.failed;
    return gpu_need(call, !object->needs.failed, "the host is out of memory");
}

bool gpu_object_is_usable(const struct gpu_object *object)
{
    while (object && !object->dead && !object->hollow) {
        if (object->type != VK_OBJECT_TYPE_BUFFER && object->type != VK_OBJECT_TYPE_IMAGE &&
            !object->backing)
            return true;
        object = object->backing;
    }
    return false;
}

void gpu_object_watch(struct gpu_object **place, struct gpu_object *object)
{
    struct gpu_object *old = *place;
    if ((*place = object))
        object->watches++;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the watch has kept it
    if (old && !--old->watches && !old->holds) {
        old->context->renderer->overhead.used -= old->cost;
        free(old);
    }
}

static void memory_free(struct gpu_memory *memory)
{
    struct gpu_context *context = memory->object.context;
    gpu_address_release(memory);
    uv_mutex_lock(&context->renderer->lock);
    gpu_table_remove(&context->mappable, &memory->allocation->entry);
    uv_mutex_unlock(&context->renderer->lock);
    memory->allocation->is_freed = true;
    memory->allocation->budget->lingering++;
    gpu_allocation_release(memory->allocation);
}

static void device_close(struct gpu_object *object)
{
    gpu_device_wait(object->device, object->device->submitted, UINT64_MAX);
    for (unsigned i = 0; i < GPU_MAX_DEVICES; i++)
        if (object->context->devices[i] == object->device)
            object->context->devices[i] = NULL;
    gpu_addresses_close(object->device);
    gpu_device_release(object->device);
}

static void set_free(struct gpu_set *set)
{
    const struct gpu_pool *pool = (struct gpu_pool *)set->object.parent;
    const struct gpu_device *device = set->object.device;
    VkDescriptorSet handle = set->object.handle;
    if (pool->flags & VK_DESCRIPTOR_POOL_CREATE_FREE_DESCRIPTOR_SET_BIT)
        device->vk->FreeDescriptorSets(device->handle, pool->object.handle, 1, &handle);
    for (uint32_t i = 0; i < set->layout->descriptor_count; i++) {
        gpu_object_watch(&set->descriptors[i].resource, NULL);
        gpu_object_watch(&set->descriptors[i].sampler, NULL);
    }
}

static void command_buffer_free(struct gpu_command_buffer *buffer)
{
    const struct gpu_device *device = buffer->object.device;
    VkCommandBuffer handle = buffer->object.handle;
    device->vk->FreeCommandBuffers(device->handle, buffer->object.parent->handle, 1, &handle);
    gpu_command_buffer_forget(buffer);
}

static void contents_free(struct gpu_object *object)
{
    struct gpu_device *device = object->device;
#define PLAIN(TYPE, Name)                                                                          \
    case VK_OBJECT_TYPE_##TYPE:                                                                    \
        device->vk->Destroy##Name(device->handle, object->handle, NULL);                           \
        break
    switch (object->type) {
        PLAIN(BUFFER, Buffer);
        PLAIN(BUFFER_VIEW, BufferView);
        PLAIN(COMMAND_POOL, CommandPool);
        PLAIN(DESCRIPTOR_POOL, DescriptorPool);
        PLAIN(DESCRIPTOR_SET_LAYOUT, DescriptorSetLayout);
        PLAIN(EVENT, Event);
        PLAIN(IMAGE, Image);
        PLAIN(IMAGE_VIEW, ImageView);
        PLAIN(PIPELINE, Pipeline);
        PLAIN(PIPELINE_LAYOUT, PipelineLayout);
        PLAIN(QUERY_POOL, QueryPool);
        PLAIN(SAMPLER, Sampler);
    case VK_OBJECT_TYPE_COMMAND_BUFFER: command_buffer_free((void *)object); break;
    case VK_OBJECT_TYPE_DESCRIPTOR_SET: set_free((void *)object); break;
    case VK_OBJECT_TYPE_DEVICE: device_close(object); break;
    case VK_OBJECT_TYPE_DEVICE_MEMORY: memory_free((void *)object); break;
    case VK_OBJECT_TYPE_QUEUE: device->guest_queue = NULL; break;
    case VK_OBJECT_TYPE_SEMAPHORE:
        wire_bytes_free(&((struct gpu_semaphore *)object)->signals);
        break;
    default: break;
    }
}

void gpu_object_release(struct gpu_object *object)
{
    if (--object->holds)
        return;
    object->watches++; /* a command buffer may be its own last watcher */
    if (!object->hollow && object->device)
        contents_free(object);
    gpu_table_remove(&object->context->objects, &object->entry);
    gpu_object_watch(&object->backing, NULL);
    GPU_EACH (struct gpu_object *, needed, &object->needs)
        gpu_object_release(*needed);
    if (object->parent)
        gpu_object_release(object->parent);
    wire_bytes_free(&object->needs);
    wire_bytes_free(&object->recipe);
    gpu_object_watch(&object, NULL);
}

void gpu_object_destroy(struct gpu_object *object)
{
    struct gpu_device *device = object->device;
    if (device) {
        bool all = object->type == VK_OBJECT_TYPE_DEVICE;
        gpu_device_wait(device, all ? device->submitted : object->busy, UINT64_MAX);
        device->deaths++;
    }
    while (object->children) // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each unlinks itself
        gpu_object_destroy(object->children);
    if (object->parent && (*object->link = object->next))
        object->next->link = object->link;
    object->dead = true;
    gpu_object_release(object);
}

void gpu_objects_destroy(struct gpu_context *context)
{
    struct gpu_object *roots = NULL, *object = NULL;
    while ((object = gpu_table_next(&context->objects, object ? &object->entry : NULL))) {
        if (!object->parent && !object->dead) {
            object->next = roots;
            roots = object;
        }
    }
    while ((object = roots)) {
        roots = object->next;
        gpu_object_destroy(object);
    }
}

bool venus_call_destroy(struct venus_call *call, void *handle)
{
    struct gpu_object *object = handle;
    if (!object)
        return true;
    /* A pipeline that is being compiled needs its place, and all above it. */
    if (call->context->compiling && object->hollow && object->type == VK_OBJECT_TYPE_PIPELINE)
        return venus_call_again(call);
    if (object->type == VK_OBJECT_TYPE_INSTANCE || object->type == VK_OBJECT_TYPE_DEVICE) {
        if (call->context->compiling)
            return venus_call_again(call);
        call->device = NULL;
    }
    gpu_object_destroy(object);
    return true;
}

bool venus_call_free_children(struct venus_call *call, const void *pool, const void *handles,
                              uint32_t count)
{
    struct gpu_object **objects = (struct gpu_object **)handles;
    bool good = true;
    count = objects ? count : 0;
    for (uint32_t i = 0; i < count; i++) /* one may be named twice */
        if (objects[i])
            objects[i]->watches++;
    for (uint32_t i = 0; i < count; i++) {
        struct gpu_object *object = objects[i];
        good = good && gpu_need(call, !object || (!object->dead && object->parent == pool),
                                "it is named twice, or is from another pool");
        if (good && object)
            gpu_object_destroy(object);
        gpu_object_watch(&objects[i], NULL);
    }
    return good;
}
