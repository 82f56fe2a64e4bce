#include "devices/gpu/sharing.h"

#include <stdlib.h>

#include "devices/gpu/addresses.h"
#include "devices/gpu/import.h"
#include "host/descriptor.h"

/* Smaller allocations are mostly written at every step, and are not worth a descriptor. */
enum { LEAST_SHARED = 128 << 10 };

static bool is_worth_sharing(const struct venus_call *call, const struct gpu_memory *memory,
                             const VkMemoryAllocateInfo *info)
{
    const struct gpu_renderer *renderer = call->context->renderer;
    const struct gpu_memory_types *types = &call->device->types;
    if (call->decoder.place != WIRE_RESTORE || !renderer->borrowed || memory->is_working ||
        info->allocationSize < LEAST_SHARED || info->memoryTypeIndex >= VK_MAX_MEMORY_TYPES)
        return false;
    uint32_t local = gpu_types_with(&call->adapter->memory, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    return renderer->share_count < GPU_MAX_SHARES &&
           (local & ~types->imported) >> gpu_memory_type_backing(types, info->memoryTypeIndex) & 1;
}

/* Falls back to private memory if the driver refuses to share. */
VkResult gpu_memory_allocate(struct venus_call *call, struct gpu_memory *memory,
                             const VkMemoryAllocateInfo *info)
{
    struct gpu_renderer *renderer = call->context->renderer;
    memory->is_working = call->working_id == memory->object.entry.id;
    if (is_worth_sharing(call, memory, info)) {
        const struct gpu_share *share =
            gpu_share_find(renderer->borrowed, call->context->entry.id, memory->object.entry.id);
        renderer->share_count++;
        if (gpu_allocation_create_shared(call->device, &renderer->memory, info->memoryTypeIndex,
                                         info->allocationSize, share ? share->file : -1,
                                         &memory->allocation) == VK_SUCCESS)
            return VK_SUCCESS;
    }
    return gpu_allocation_create(call->device, &renderer->memory, info->memoryTypeIndex,
                                 info->allocationSize, &memory->allocation);
}

bool venus_restore_working_memory(struct venus_call *call,
                                  struct venus_restore_working_memory *args)
{
    call->working_id = args->id;
    return true;
}

void gpu_renderer_lend(struct gpu_renderer *renderer, struct gpu_shares *shares)
{
    shares->count = 0;
    uv_mutex_lock(&renderer->lock);
    for (struct gpu_context *context = gpu_table_next(&renderer->contexts, NULL); context;
         context = gpu_table_next(&renderer->contexts, &context->entry)) {
        for (struct gpu_allocation *allocation = gpu_table_next(&context->mappable, NULL);
             allocation; allocation = gpu_table_next(&context->mappable, &allocation->entry)) {
            uv_file file =
                allocation->view.is_shared ? descriptor_duplicate(allocation->share) : -1;
            if (file >= 0)
                shares->items[shares->count++] =
                    (struct gpu_share){context->entry.id, allocation->entry.id, file};
        }
    }
    uv_mutex_unlock(&renderer->lock);
}

static bool is_shared(const struct gpu_object *memory)
{
    return memory->type == VK_OBJECT_TYPE_DEVICE_MEMORY && gpu_object_is_usable(memory) &&
           ((const struct gpu_memory *)memory)->allocation->view.is_shared;
}

/* Blobs point to the allocation, so the struct stays in place and swaps its memory with the
 * copy. */
static void contents_exchange(struct gpu_allocation *a, struct gpu_allocation *b)
{
#define EXCHANGE(member)                                                                           \
    do {                                                                                           \
        __typeof__(a->member) former = a->member;                                                  \
        a->member = b->member;                                                                     \
        b->member = former;                                                                        \
    } while (0)
    uv_mutex_lock(&a->device->renderer->lock);
    EXCHANGE(view);
    EXCHANGE(memory);
    EXCHANGE(whole);
    EXCHANGE(driver_type);
    EXCHANGE(share);
    EXCHANGE(is_borrowed);
    uv_mutex_unlock(&a->device->renderer->lock);
}

/* Vulkan cannot rebind a buffer, so the driver's buffer is replaced by a new one. */
static bool buffer_move(struct venus_call *call, struct gpu_bindable *buffer,
                        const struct gpu_allocation *allocation)
{
    const struct gpu_device *device = allocation->device;
    buffer->object.generation++;
    bool good = gpu_import_prepare(buffer, allocation, buffer->offset);
    if (good)
        good = device->vk->BindBufferMemory(device->handle, buffer->object.handle,
                                            allocation->memory, buffer->offset) == VK_SUCCESS;
    return gpu_need(call, good, "the driver cannot move a buffer out of shared memory");
}

static bool is_live(const struct gpu_object *object, VkObjectType type,
                    const struct gpu_device *device)
{
    return object->type == type && object->device == device && gpu_object_is_usable(object);
}

/* Secondary ones come first, as primary ones refer to them. */
static void recordings_list(struct gpu_object **objects, const struct gpu_device *device,
                            struct wire_bytes *list)
{
    const VkCommandBufferLevel levels[] = {VK_COMMAND_BUFFER_LEVEL_SECONDARY,
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY};
    for (unsigned i = 0; i < 2; i++) {
        for (struct gpu_object **at = objects; *at; at++) {
            const struct gpu_command_buffer *buffer = (struct gpu_command_buffer *)*at;
            if (is_live(*at, VK_OBJECT_TYPE_COMMAND_BUFFER, device) && buffer->level == levels[i] &&
                buffer->state <= GPU_EXECUTABLE && gpu_command_buffer_is_valid(buffer))
                wire_bytes_add(list, at, sizeof *at);
        }
    }
}

/* Moves buffers to the new memory, then descriptors, and then records again the command buffers
 * that this has invalidated. */
static bool users_move(struct venus_call *call, struct gpu_object **objects,
                       const struct gpu_memory *memory)
{
    const struct gpu_device *device = memory->object.device;
    struct wire_bytes recordings = {0};
    recordings_list(objects, device, &recordings);
    bool good = gpu_need(call, !recordings.failed, "the host is out of memory");
    for (struct gpu_object **at = objects; good && *at; at++)
        if (is_live(*at, VK_OBJECT_TYPE_BUFFER, device) && (*at)->backing == &memory->object)
            good = buffer_move(call, (struct gpu_bindable *)*at, memory->allocation);
    for (struct gpu_object **at = objects; good && *at; at++)
        if (is_live(*at, VK_OBJECT_TYPE_DESCRIPTOR_SET, device))
            gpu_set_refresh((struct gpu_set *)*at, memory);
    gpu_address_update(memory);
    GPU_EACH (struct gpu_command_buffer *, buffer, &recordings)
        good =
            good && (gpu_command_buffer_is_valid(*buffer) || gpu_recording_replay(call, *buffer));
    wire_bytes_free(&recordings);
    return good;
}

static bool memory_unshare(struct venus_call *call, const struct gpu_memory *memory)
{
    struct gpu_allocation *allocation = memory->allocation, *copy;
    struct gpu_device *device = allocation->device;
    struct gpu_budget budget = {.limit = UINT64_MAX}; /* the VM's own counts this memory already */
    VkBufferCopy all = {0, 0, allocation->view.size};
    if (!gpu_need(call, !gpu_allocation_create(device, &budget, allocation->type, all.size, &copy),
                  "it writes to shared memory, and the card has no room for a copy"))
        return false;
    device->vk->CmdCopyBuffer(gpu_chore_begin(device), allocation->whole, copy->whole, 1, &all);
    struct gpu_object **objects = (struct gpu_object **)gpu_table_list(&call->context->objects);
    bool good = gpu_need(call, gpu_chore_finish(device), GPU_LOST_MESSAGE) &&
                gpu_need(call, objects, "the host is out of memory");
    if (good) {
        contents_exchange(allocation, copy);
        device->deaths++;
        good = users_move(call, objects, memory);
    }
    free(objects);
    gpu_allocation_release(copy);
    return good;
}

bool gpu_memory_make_working(struct venus_call *call, struct gpu_memory *memory)
{
    memory->is_working = true;
    return !is_shared(&memory->object) || memory_unshare(call, memory);
}

bool gpu_recording_write(struct venus_call *call, void *buffer)
{
    return !is_shared(gpu_object_of(buffer)->backing) ||
           gpu_recording_append(call, &call->recording->writes, &buffer, sizeof buffer);
}

bool gpu_recording_shader_write(struct venus_call *call, struct gpu_object *resource)
{
    if (!resource || resource->type != VK_OBJECT_TYPE_BUFFER)
        return true;
    ((struct gpu_memory *)resource->backing)->is_working = true;
    return gpu_recording_write(call, resource);
}

/* A device address leads only to memory that has been given one. */
static const struct gpu_memory *written_find(const struct gpu_command_buffer *buffer)
{
    GPU_EACH (struct gpu_object *, written, &buffer->writes)
        if (gpu_object_is_usable(*written) && is_shared((*written)->backing))
            return (struct gpu_memory *)(*written)->backing;
    if (!(buffer->reach & (GPU_WRITES_ADDRESSES | GPU_WRITES_ANYWHERE)))
        return NULL;
    const struct gpu_object *device = buffer->object.parent->parent;
    for (const struct gpu_object *child = device->children; child; child = child->next)
        if (is_shared(child) && (buffer->reach & GPU_WRITES_ANYWHERE ||
                                 ((const struct gpu_memory *)child)->address_slot))
            return (const struct gpu_memory *)child;
    return NULL;
}

bool gpu_unshare_written(struct venus_call *call, const struct gpu_command_buffer *buffer)
{
    const struct gpu_memory *memory;
    while (call->context->renderer->shared_memory && (memory = written_find(buffer)))
        if (!memory_unshare(call, memory))
            return false;
    return true;
}

/* Returns whether the memory is now the VM's own. */
static bool blob_memory_unshare(struct gpu_context *context,
                                const struct gpu_allocation *allocation)
{
    struct venus_call call = venus_call_of(context, WIRE_NESTED);
    uv_mutex_lock(&context->work);
    struct gpu_memory *memory = gpu_table_find(&context->objects, allocation->entry.id);
    bool is_wanted =
        !context->dead && memory && is_shared(&memory->object) && memory->allocation == allocation;
    if (is_wanted && !memory_unshare(&call, memory)) {
        uv_mutex_lock(&context->renderer->lock);
        gpu_context_kill(context, call.decoder.error.message);
        uv_mutex_unlock(&context->renderer->lock);
    }
    bool is_own = !allocation->view.is_shared;
    uv_mutex_unlock(&context->work);
    venus_call_free(&call);
    return is_own;
}

void gpu_blob_unshare(struct gpu_renderer *renderer, uint32_t resource)
{
    uv_mutex_lock(&renderer->lock);
    struct gpu_blob_entry *blob = gpu_table_find(&renderer->blobs, resource);
    struct gpu_allocation *shared =
        blob && blob->allocation->view.is_shared ? blob->allocation : NULL;
    uv_mutex_unlock(&renderer->lock);
    if (!shared || (blob->owner && blob_memory_unshare(blob->owner, shared)))
        return;
    struct gpu_allocation *zeros = gpu_allocation_of_pages(&renderer->memory, blob->size);
    if (!zeros)
        return;
    uv_mutex_lock(&renderer->lock);
    zeros->view.cache = shared->view.cache;
    blob->allocation = zeros;
    uv_mutex_unlock(&renderer->lock);
    gpu_allocation_release(shared);
}
