/* Shader modules and compute pipelines. */
#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/gpu/spirv.h"

/* What a compiled pipeline is taken to cost, for each byte of its shader. */
enum { CODE_OVERHEAD = 2, MAX_CONSTANTS = 4096 };

bool venus_create_shader_module(struct venus_call *call, struct venus_create_shader_module *args)
{
    const VkShaderModuleCreateInfo *info = args->pCreateInfo;
    if (!gpu_spirv_check(call->adapter, info->pCode, info->codeSize, &call->decoder.error))
        return false;
    struct gpu_shader *shader =
        gpu_object_create(call, VK_OBJECT_TYPE_SHADER_MODULE, args->pShaderModule, args->device,
                          sizeof *shader + info->codeSize);
    if (!shader)
        return false;
    VkShaderModule handle;
    memcpy(shader->words, info->pCode, shader->size = info->codeSize);
    args->result = call->vk->CreateShaderModule(call->device->handle, info, NULL, &handle);
    shader->object.handle = handle;
    return gpu_object_finish(call, &shader->object, args->result);
}

static bool constants_fit(const VkSpecializationInfo *constants)
{
    for (uint32_t i = 0; constants && i < constants->mapEntryCount; i++) {
        const VkSpecializationMapEntry *entry = &constants->pMapEntries[i];
        if (i == MAX_CONSTANTS || entry->size > 8 || __builtin_popcountll(entry->size) != 1 ||
            !gpu_range_fits(entry->offset, entry->size, constants->dataSize))
            return false;
    }
    return true;
}

static bool group_fits(const VkPhysicalDeviceLimits *limits, const uint32_t size[3])
{
    uint64_t invocations = 1;
    for (unsigned i = 0; i < 3; i++) {
        if (size[i] > limits->maxComputeWorkGroupSize[i])
            return false;
        invocations *= size[i] ?: 1;
    }
    return invocations <= limits->maxComputeWorkGroupInvocations;
}

static bool subgroup_fits(const struct gpu_adapter *adapter,
                          const VkPipelineShaderStageCreateInfo *stage)
{
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *required = stage->pNext;
    const VkPhysicalDeviceSubgroupSizeControlProperties *offered = &adapter->subgroups;
    if (!required)
        return !stage->flags || offered->maxSubgroupSize;
    uint32_t size = required->requiredSubgroupSize;
    return __builtin_popcount(size) == 1 && size >= offered->minSubgroupSize &&
           size <= offered->maxSubgroupSize;
}

static bool accesses_list(struct venus_call *call, struct gpu_pipeline *pipeline,
                          const struct gpu_spirv_interface *interface)
{
    const struct gpu_pipeline_layout *layout = pipeline->layout;
    GPU_EACH (struct gpu_spirv_binding, used, &interface->bindings) {
        const struct gpu_binding *binding =
            used->set < layout->set_count ? gpu_binding_find(layout->sets[used->set], used->binding)
                                          : NULL;
        if (!binding || !(used->types >> binding->type & 1) || used->count > binding->count)
            return error_set(&call->decoder.error, ERR_GPU_STREAM,
                             "the layout does not match the shader's binding %u of set %u",
                             used->binding, used->set);
        pipeline->accesses[pipeline->access_count++] =
            (struct gpu_access){used->set, binding->first, used->count ?: binding->count,
                                binding->type, binding->has_samplers};
    }
    return true;
}

static struct gpu_pipeline *pipeline_prepare(struct venus_call *call,
                                             struct venus_create_compute_pipelines *one)
{
    const VkComputePipelineCreateInfo *info = one->pCreateInfos;
    const VkPipelineShaderStageCreateInfo *stage = &info->stage;
    struct gpu_shader *shader = (void *)stage->module;
    struct gpu_spirv_interface interface = {0};
    struct gpu_pipeline *pipeline = NULL;
    if (gpu_need(call, shader && stage->stage == VK_SHADER_STAGE_COMPUTE_BIT,
                 "it needs a compute shader") &&
        gpu_need(call, constants_fit(stage->pSpecializationInfo), "a constant is out of range") &&
        gpu_need(call, subgroup_fits(call->adapter, stage), "that subgroup size is not offered") &&
        gpu_spirv_inspect(shader->words, shader->size, stage->pName, stage->pSpecializationInfo,
                          &interface, &call->decoder.error) &&
        gpu_need(call, group_fits(&call->adapter->properties.limits, interface.local_size),
                 "its workgroups are too large"))
        pipeline = gpu_object_create(call, VK_OBJECT_TYPE_PIPELINE, one->pPipelines, one->device,
                                     sizeof *pipeline + interface.bindings.size /
                                                            sizeof(struct gpu_spirv_binding) *
                                                            sizeof *pipeline->accesses);
    if (pipeline) {
        pipeline->layout = (void *)info->layout;
        pipeline->takes_base = info->flags & VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
    }
    bool good =
        pipeline && gpu_object_depend(call, &pipeline->object, shader) &&
        gpu_object_depend(call, &pipeline->object, info->layout) &&
        gpu_object_charge(call, &pipeline->object, CODE_OVERHEAD * shader->size) &&
        accesses_list(call, pipeline, &interface) &&
        gpu_object_set_recipe(call, &pipeline->object, VENUS_NUMBER(create_compute_pipelines), one);
    wire_bytes_free(&interface.bindings);
    return good ? pipeline : NULL;
}

/* Programs compile on many threads, each with a ring of its own, so the context is let go. */
static VkResult pipeline_compile(struct venus_call *call, VkComputePipelineCreateInfo *info,
                                 struct gpu_pipeline *pipeline)
{
    struct gpu_context *context = call->context;
    VkPipeline handle;
    info->stage.module = gpu_native(info->stage.module);
    info->layout = gpu_native(info->layout);
    context->compiling++;
    uv_mutex_unlock(&context->work);
    VkResult result =
        call->vk->CreateComputePipelines(call->device->handle, NULL, 1, info, NULL, &handle);
    uv_mutex_lock(&context->work);
    context->compiling--;
    pipeline->object.handle = handle;
    return result;
}

bool venus_create_compute_pipelines(struct venus_call *call,
                                    struct venus_create_compute_pipelines *args)
{
    struct gpu_pipeline **pipelines =
        wire_allocate(&call->decoder, args->createInfoCount * sizeof *pipelines);
    VkComputePipelineCreateInfo *infos = (VkComputePipelineCreateInfo *)args->pCreateInfos;
    /* All are prepared first: that holds what they need while other rings run. */
    for (uint32_t i = 0; pipelines && i < args->createInfoCount; i++) {
        VkComputePipelineCreateInfo *info = &infos[i];
        info->flags &= VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
        info->basePipelineHandle = NULL;
        info->stage.pNext =
            wire_chained(&call->decoder, &info->stage,
                         GPU_TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO));
        struct venus_create_compute_pipelines one = {.device = args->device,
                                                     .createInfoCount = 1,
                                                     .pCreateInfos = info,
                                                     .pPipelines = &args->pPipelines[i]};
        if (!(pipelines[i] = pipeline_prepare(call, &one)))
            return false;
    }
    for (uint32_t i = 0; pipelines && i < args->createInfoCount; i++) {
        VkResult result = pipeline_compile(call, &infos[i], pipelines[i]);
        if (!gpu_object_finish(call, &pipelines[i]->object, result))
            return false;
        if (result != VK_SUCCESS) {
            args->result = result;
            args->pPipelines[i] = NULL;
        }
    }
    return pipelines;
}
