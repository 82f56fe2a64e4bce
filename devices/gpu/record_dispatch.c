/* Recording compute work. A dispatch is let through only if every descriptor that its shader can
 * reach is bound and has live memory behind it. */
#include <string.h>

#include "devices/gpu/sharing.h"

static bool is_same_layout(const struct gpu_set_layout *a, const struct gpu_set_layout *b)
{
    return a == b || (a->binding_count == b->binding_count &&
                      !memcmp(a->bindings, b->bindings, a->binding_count * sizeof *a->bindings));
}

static bool is_compatible(const struct gpu_pipeline_layout *a, const struct gpu_pipeline_layout *b,
                          uint32_t set)
{
    for (uint32_t i = 0; a != b && i <= set; i++)
        if (!is_same_layout(a->sets[i], b->sets[i]))
            return false;
    return a->push_size == b->push_size;
}

static bool need_compute(struct venus_call *call, VkPipelineBindPoint point)
{
    return gpu_need(call, point == VK_PIPELINE_BIND_POINT_COMPUTE, "graphics are not offered");
}

bool venus_cmd_bind_pipeline(struct venus_call *call, struct venus_cmd_bind_pipeline *args)
{
    if (!need_compute(call, args->pipelineBindPoint))
        return false;
    call->recording->pipeline = (void *)args->pipeline;
    call->vk->CmdBindPipeline(gpu_native(args->commandBuffer), args->pipelineBindPoint,
                              gpu_native(args->pipeline));
    return true;
}

static bool offsets_fit(const struct venus_call *call, const struct gpu_set *set,
                        const uint32_t *offsets)
{
    const VkPhysicalDeviceLimits *limits = &call->adapter->properties.limits;
    for (uint32_t i = 0; i < set->layout->binding_count; i++) {
        const struct gpu_binding *binding = &set->layout->bindings[i];
        uint64_t alignment = binding->type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC
                                 ? limits->minUniformBufferOffsetAlignment
                                 : limits->minStorageBufferOffsetAlignment;
        for (uint32_t k = 0; gpu_is_dynamic(binding->type) && k < binding->count; k++, offsets++) {
            const struct gpu_descriptor *descriptor = &set->descriptors[binding->first + k];
            const struct gpu_buffer *buffer = (struct gpu_buffer *)descriptor->resource;
            if (*offsets % alignment ||
                (gpu_object_is_usable(descriptor->resource) &&
                 !gpu_range_fits(descriptor->offset + *offsets, descriptor->range, buffer->size)))
                return false;
        }
    }
    return true;
}

bool venus_cmd_bind_descriptor_sets(struct venus_call *call,
                                    struct venus_cmd_bind_descriptor_sets *args)
{
    const struct gpu_pipeline_layout *layout = (void *)args->layout;
    VkDescriptorSet handles[GPU_MAX_SETS];
    uint32_t offsets = 0;
    if (!need_compute(call, args->pipelineBindPoint) ||
        !gpu_need(call,
                  args->descriptorSetCount &&
                      gpu_range_fits(args->firstSet, args->descriptorSetCount, layout->set_count),
                  "the layout has no such sets"))
        return false;
    for (uint32_t i = 0, index = args->firstSet; i < args->descriptorSetCount; i++, index++) {
        const struct gpu_set *set = (void *)args->pDescriptorSets[i];
        if (!gpu_need(call, set && is_same_layout(set->layout, layout->sets[index]),
                      "a set does not match the layout"))
            return false;
        uint32_t dynamic = set->layout->dynamic_count;
        if (dynamic && !gpu_need(call,
                                 gpu_range_fits(offsets, dynamic, args->dynamicOffsetCount) &&
                                     offsets_fit(call, set, args->pDynamicOffsets + offsets),
                                 "a dynamic offset is missing or out of range"))
            return false;
        offsets += dynamic;
        handles[i] = set->object.handle;
        call->recording->bound[index].set = set;
        call->recording->bound[index].layout = layout;
        call->recording->bound[index].generation = set->object.generation;
    }
    call->vk->CmdBindDescriptorSets(gpu_native(args->commandBuffer), args->pipelineBindPoint,
                                    layout->object.handle, args->firstSet, args->descriptorSetCount,
                                    handles, offsets, args->pDynamicOffsets);
    return true;
}

bool venus_cmd_push_constants(struct venus_call *call, struct venus_cmd_push_constants *args)
{
    const struct gpu_pipeline_layout *layout = (void *)args->layout;
    if (!gpu_need(call,
                  (args->offset | args->size) % 4 == 0 &&
                      gpu_range_fits(args->offset, args->size, layout->push_size),
                  "the constants do not fit the layout"))
        return false;
    if (args->size)
        call->vk->CmdPushConstants(gpu_native(args->commandBuffer), layout->object.handle,
                                   VK_SHADER_STAGE_COMPUTE_BIT, args->offset, args->size,
                                   args->pValues);
    return true;
}

static bool access_check(struct venus_call *call, const struct gpu_access *access)
{
    const struct gpu_command_buffer *buffer = call->recording;
    const struct gpu_set *set = buffer->bound[access->set].set;
    if (!gpu_need(call,
                  set && set->object.generation == buffer->bound[access->set].generation &&
                      is_compatible(buffer->bound[access->set].layout, buffer->pipeline->layout,
                                    access->set),
                  "a set that the shader uses is not bound, or has changed"))
        return false;
    for (uint32_t i = 0; i < access->count; i++) {
        const struct gpu_descriptor *descriptor = &set->descriptors[access->first + i];
        if (!gpu_need(call,
                      gpu_descriptor_is_usable(descriptor, access->type, access->has_samplers),
                      "a descriptor that the shader uses is unwritten or stale") ||
            (descriptor->resource && !gpu_recording_use(call, descriptor->resource)) ||
            (descriptor->sampler && !gpu_recording_use(call, descriptor->sampler)))
            return false;
        if (access->is_written && !gpu_recording_shader_write(call, descriptor->resource))
            return false;
    }
    return true;
}

static bool dispatch_check(struct venus_call *call, const uint32_t base[3], const uint32_t count[3])
{
    const struct gpu_pipeline *pipeline = call->recording->pipeline;
    const uint32_t *most = call->adapter->properties.limits.maxComputeWorkGroupCount;
    bool good = gpu_need(call, pipeline, "no pipeline is bound");
    for (unsigned i = 0; good && i < 3; i++)
        good = gpu_need(
            call, gpu_range_fits(base[i], count[i], most[i]) && (!base[i] || pipeline->takes_base),
            "the workgroups are out of range");
    for (uint32_t i = 0; good && i < pipeline->access_count; i++)
        good = access_check(call, &pipeline->accesses[i]);
    if (good)
        call->recording->reach |= pipeline->reach;
    return good;
}

bool venus_cmd_dispatch(struct venus_call *call, struct venus_cmd_dispatch *args)
{
    uint32_t count[3] = {args->groupCountX, args->groupCountY, args->groupCountZ};
    if (!dispatch_check(call, (uint32_t[3]){0}, count))
        return false;
    call->vk->CmdDispatch(gpu_native(args->commandBuffer), count[0], count[1], count[2]);
    return true;
}

bool venus_cmd_dispatch_base(struct venus_call *call, struct venus_cmd_dispatch_base *args)
{
    uint32_t base[3] = {args->baseGroupX, args->baseGroupY, args->baseGroupZ};
    uint32_t count[3] = {args->groupCountX, args->groupCountY, args->groupCountZ};
    if (!dispatch_check(call, base, count))
        return false;
    call->vk->CmdDispatchBase(gpu_native(args->commandBuffer), base[0], base[1], base[2], count[0],
                              count[1], count[2]);
    return true;
}

bool venus_cmd_dispatch_indirect(struct venus_call *call, struct venus_cmd_dispatch_indirect *args)
{
    const struct gpu_buffer *buffer = (void *)args->buffer;
    const uint32_t none[3] = {0};
    if (!gpu_need(call,
                  buffer->usage & VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT && args->offset % 4 == 0 &&
                      gpu_range_fits(args->offset, sizeof(VkDispatchIndirectCommand), buffer->size),
                  "the buffer has no workgroup counts there") ||
        !dispatch_check(call, none, none))
        return false;
    call->vk->CmdDispatchIndirect(gpu_native(args->commandBuffer), gpu_native(buffer),
                                  args->offset);
    return true;
}
