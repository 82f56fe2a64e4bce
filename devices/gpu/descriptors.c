/* Updating descriptor sets. We keep each descriptor too, and the driver gets its writes from that
 * copy, one descriptor at a time. */
#include "devices/bytes.h"
#include "devices/gpu/call.h"

enum { BATCH = 64 };

struct batch {
    struct venus_call *call;
    uint32_t count;
    VkWriteDescriptorSet writes[BATCH];
    struct gpu_write_parts parts[BATCH];
};

/* A place in a set, which moves on into the next binding at the end of each. */
struct cursor {
    struct gpu_set *set;
    const struct gpu_binding *binding;
    uint32_t element;
};

static bool takes_sampler(VkDescriptorType type, bool has_samplers)
{
    return type <= VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER && !has_samplers;
}

bool gpu_descriptor_is_usable(const struct gpu_descriptor *descriptor, VkDescriptorType type,
                              bool has_samplers)
{
    return (type == VK_DESCRIPTOR_TYPE_SAMPLER || gpu_object_is_usable(descriptor->resource)) &&
           (!takes_sampler(type, has_samplers) || gpu_object_is_usable(descriptor->sampler));
}

static void *handle_of(const void *object, bool native)
{
    return object && native ? gpu_native(object) : (void *)object;
}

VkWriteDescriptorSet gpu_descriptor_write(const struct gpu_set *set,
                                          const struct gpu_binding *binding, uint32_t element,
                                          bool native, struct gpu_write_parts *parts)
{
    const struct gpu_descriptor *descriptor = &set->descriptors[binding->first + element];
    void *resource = handle_of(descriptor->resource, native);
    VkWriteDescriptorSet write = {.sType = GPU_TYPE(WRITE_DESCRIPTOR_SET),
                                  .dstSet = handle_of(set, native),
                                  .dstBinding = binding->number,
                                  .dstArrayElement = element,
                                  .descriptorCount = 1,
                                  .descriptorType = binding->type};
    if (binding->type <= VK_DESCRIPTOR_TYPE_STORAGE_IMAGE) {
        parts->image = (VkDescriptorImageInfo){handle_of(descriptor->sampler, native), resource,
                                               VK_IMAGE_LAYOUT_GENERAL};
        write.pImageInfo = &parts->image;
    } else if (binding->type <= VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER) {
        parts->view = resource;
        write.pTexelBufferView = &parts->view;
    } else {
        parts->buffer = (VkDescriptorBufferInfo){resource, descriptor->offset, descriptor->range};
        write.pBufferInfo = &parts->buffer;
    }
    return write;
}

static void batch_flush(struct batch *batch)
{
    struct venus_call *call = batch->call;
    if (batch->count)
        call->vk->UpdateDescriptorSets(call->device->handle, batch->count, batch->writes, 0, NULL);
    batch->count = 0;
}

/* A write that changes nothing is skipped, so that command buffers that use the set stay valid and
 * their recordings can be reused. */
static void descriptor_store(struct batch *batch, const struct cursor *at,
                             struct gpu_descriptor from)
{
    const struct gpu_binding *binding = at->binding;
    struct gpu_descriptor *to = &at->set->descriptors[binding->first + at->element];
    if (!takes_sampler(binding->type, binding->has_samplers))
        from.sampler = NULL;
    if (!memcmp(to, &from, sizeof from))
        return;
    gpu_device_wait(at->set->object.device, at->set->object.busy, UINT64_MAX);
    at->set->object.generation++;
    gpu_object_watch(&to->resource, from.resource);
    gpu_object_watch(&to->sampler, from.sampler);
    to->offset = from.offset;
    to->range = from.range;
    if (!gpu_descriptor_is_usable(to, binding->type, binding->has_samplers) ||
        (!to->resource && !to->sampler))
        return;
    if (batch->count == BATCH)
        batch_flush(batch);
    batch->writes[batch->count] =
        gpu_descriptor_write(at->set, binding, at->element, true, &batch->parts[batch->count]);
    batch->count++;
}

void gpu_set_refresh(struct gpu_set *set, const struct gpu_memory *memory)
{
    const struct gpu_device *device = set->object.device;
    for (uint32_t i = 0; i < set->layout->binding_count; i++) {
        const struct gpu_binding *binding = &set->layout->bindings[i];
        for (uint32_t k = 0; k < binding->count; k++) {
            const struct gpu_object *buffer = set->descriptors[binding->first + k].resource;
            if (!gpu_object_is_usable(buffer) || buffer->backing != &memory->object)
                continue;
            struct gpu_write_parts parts;
            VkWriteDescriptorSet write = gpu_descriptor_write(set, binding, k, true, &parts);
            device->vk->UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
            set->object.generation++;
        }
    }
}

static bool cursor_start(struct venus_call *call, struct cursor *at, void *set, uint32_t binding,
                         uint32_t element)
{
    *at = (struct cursor){.set = set, .element = element};
    return gpu_need(call, set && (at->binding = gpu_binding_find(at->set->layout, binding)),
                    "the set has no such binding");
}

static bool cursor_settle(struct venus_call *call, struct cursor *at, VkDescriptorType type)
{
    const struct gpu_set_layout *layout = at->set->layout;
    const struct gpu_binding *end = layout->bindings + layout->binding_count;
    for (; at->binding < end && at->element >= at->binding->count; at->binding++)
        at->element -= at->binding->count;
    return gpu_need(call, at->binding < end && at->binding->type == type,
                    "the set has no such descriptor of that type");
}

static bool buffer_read(struct venus_call *call, const VkDescriptorBufferInfo *info,
                        VkDescriptorType type, struct gpu_descriptor *descriptor)
{
    const VkPhysicalDeviceLimits *limits = &call->adapter->properties.limits;
    const struct gpu_buffer *buffer = (void *)info->buffer;
    bool uniform = type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER ||
                   type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
    if (!gpu_need_usable(call, buffer))
        return false;
    uint64_t range = info->range == VK_WHOLE_SIZE ? buffer->size - info->offset : info->range;
    uint64_t alignment =
        uniform ? limits->minUniformBufferOffsetAlignment : limits->minStorageBufferOffsetAlignment;
    /* Programs get away with a range over the limit on their own drivers, so it is only cut. */
    *descriptor = (struct gpu_descriptor){
        gpu_object_of(buffer), NULL, info->offset,
        min_u64(range, uniform ? limits->maxUniformBufferRange : limits->maxStorageBufferRange)};
    return gpu_need(call,
                    buffer->usage & (uniform ? VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
                                             : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT),
                    "the buffer was not made for that use") &&
           gpu_need(call,
                    range && !(info->offset & (alignment - 1)) &&
                        gpu_range_fits(info->offset, range, buffer->size),
                    "the range does not fit the buffer");
}

static bool descriptor_read(struct venus_call *call, const VkWriteDescriptorSet *write,
                            uint32_t index, struct gpu_descriptor *descriptor)
{
    VkDescriptorType type = write->descriptorType;
    if (type > VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER)
        return gpu_need(call, write->pBufferInfo, "pBufferInfo is null") &&
               buffer_read(call, &write->pBufferInfo[index], type, descriptor);
    struct gpu_view *view = NULL;
    if (type > VK_DESCRIPTOR_TYPE_STORAGE_IMAGE && write->pTexelBufferView) {
        view = (void *)write->pTexelBufferView[index];
    } else if (type <= VK_DESCRIPTOR_TYPE_STORAGE_IMAGE && write->pImageInfo) {
        view = (void *)write->pImageInfo[index].imageView;
        descriptor->sampler = gpu_object_of(write->pImageInfo[index].sampler);
    }
    if (type == VK_DESCRIPTOR_TYPE_SAMPLER)
        return true;
    bool storage =
        type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE || type == VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER;
    descriptor->resource = gpu_object_of(view);
    return gpu_need(call, view, "a view is null") && gpu_need_usable(call, view) &&
           gpu_need(call, storage ? view->storage : view->sampled,
                    "the view was not made for that use");
}

static bool write_apply(struct batch *batch, const VkWriteDescriptorSet *write)
{
    struct cursor at;
    if (!write->descriptorCount)
        return true;
    if (!cursor_start(batch->call, &at, write->dstSet, write->dstBinding, write->dstArrayElement))
        return false;
    for (uint32_t i = 0; i < write->descriptorCount; i++, at.element++) {
        struct gpu_descriptor descriptor = {0};
        if (!cursor_settle(batch->call, &at, write->descriptorType) ||
            !descriptor_read(batch->call, write, i, &descriptor))
            return false;
        descriptor_store(batch, &at, descriptor);
    }
    return true;
}

static bool copy_apply(struct batch *batch, const VkCopyDescriptorSet *copy)
{
    struct venus_call *call = batch->call;
    struct cursor from, to;
    if (!cursor_start(call, &from, copy->srcSet, copy->srcBinding, copy->srcArrayElement) ||
        !cursor_start(call, &to, copy->dstSet, copy->dstBinding, copy->dstArrayElement))
        return false;
    VkDescriptorType type = from.binding->type;
    for (uint32_t i = 0; i < copy->descriptorCount; i++, from.element++, to.element++) {
        if (!cursor_settle(call, &from, type) || !cursor_settle(call, &to, type))
            return false;
        descriptor_store(batch, &to, from.set->descriptors[from.binding->first + from.element]);
    }
    return true;
}

bool venus_update_descriptor_sets(struct venus_call *call,
                                  struct venus_update_descriptor_sets *args)
{
    struct batch batch;
    bool good = true;
    batch.call = call;
    batch.count = 0;
    for (uint32_t i = 0; good && i < args->descriptorWriteCount; i++)
        good = write_apply(&batch, &args->pDescriptorWrites[i]);
    for (uint32_t i = 0; good && i < args->descriptorCopyCount; i++)
        good = copy_apply(&batch, &args->pDescriptorCopies[i]);
    batch_flush(&batch);
    return good;
}
