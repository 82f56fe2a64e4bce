/* Shader modules and compute pipelines. */
#include "devices/bytes.h"
#include "devices/gpu/addresses.h"
#include "devices/gpu/spirv.h"

/* What a compiled pipeline is taken to cost, for each byte of its shader. */
enum { CODE_OVERHEAD = 2, MAX_CONSTANTS = 4096 };

/* The driver gets a module for each pipeline, as what is added to the code depends on that. */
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
    memcpy(shader->words, info->pCode, shader->size = info->codeSize);
    return gpu_object_finish(call, &shader->object, VK_SUCCESS);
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
            (struct gpu_access){used->set,     binding->first,        used->count ?: binding->count,
                                binding->type, binding->has_samplers, used->is_written};
    }
    return true;
}

/* A pipeline between its checks and the driver. */
struct draft {
    struct gpu_pipeline *pipeline;
    struct gpu_spirv_source source;
    struct wire_bytes code; /* what `source` shows, once it differs from the guest's */
    bool is_robust;
};

static void code_replace(struct draft *draft, struct wire_bytes *code)
{
    if (!code->size) {
        wire_bytes_free(code);
        return;
    }
    wire_bytes_free(&draft->code);
    draft->code = *code;
    draft->source.words = (const uint32_t *)code->bytes;
    draft->source.size = code->size;
}

static bool addresses_translate(struct venus_call *call, struct draft *draft)
{
    struct wire_bytes code = {0};
    uint64_t table = gpu_addresses_table(call);
    bool good =
        table && gpu_spirv_translate_addresses(&draft->source, table, &code, &call->decoder.error);
    code_replace(draft, &code);
    return good;
}

/* A card's shaders have an address space that holds only this VM's memory, so their loads may go
 * unchecked. A software driver's shaders run in ours. */
static bool may_skip_checks(const struct gpu_adapter *adapter,
                            const VkPipelineRobustnessCreateInfo *robustness)
{
    return robustness &&
           robustness->storageBuffers == VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED &&
           adapter->card->kind != GPU_SOFTWARE &&
           gpu_adapter_has(adapter, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME);
}

static bool stores_guard(struct venus_call *call, struct draft *draft,
                         const VkPipelineRobustnessCreateInfo *robustness)
{
    struct wire_bytes code = {0};
    struct gpu_spirv_guards guards = {.on_matrices = true,
                                      .on_others = may_skip_checks(call->adapter, robustness)};
    bool good = gpu_spirv_guard_stores(&draft->source, &guards, &code, &call->decoder.error);
    if (code.size && !call->adapter->features.features.shaderInt64) { /* the guards need Int64 */
        guards = (struct gpu_spirv_guards){0};
        code.size = 0;
    }
    code_replace(draft, &code);
    draft->is_robust = !guards.on_others;
    draft->pipeline->reach |= guards.on_matrices ? 0 : GPU_WRITES_ANYWHERE;
    return good;
}

static bool stage_check(struct venus_call *call, const VkPipelineShaderStageCreateInfo *stage,
                        struct draft *draft, struct gpu_spirv_interface *interface)
{
    const struct gpu_shader *shader = (void *)stage->module;
    if (!gpu_need(call, shader && stage->stage == VK_SHADER_STAGE_COMPUTE_BIT,
                  "it needs a compute shader"))
        return false;
    draft->source = (struct gpu_spirv_source){shader->words, shader->size, stage->pName,
                                              stage->pSpecializationInfo};
    if (!gpu_need(call, constants_fit(stage->pSpecializationInfo), "a constant is out of range"))
        return false;
    if (!gpu_need(call, subgroup_fits(call->adapter, stage), "that subgroup size is not offered"))
        return false;
    if (!gpu_spirv_inspect(&draft->source, interface, &call->decoder.error))
        return false;
    return gpu_need(call, group_fits(&call->adapter->properties.limits, interface->local_size),
                    "its workgroups are too large");
}

static bool pipeline_add(struct venus_call *call, struct venus_create_compute_pipelines *one,
                         struct draft *draft, const struct gpu_spirv_interface *interface)
{
    const VkComputePipelineCreateInfo *info = one->pCreateInfos;
    size_t count = interface->bindings.size / sizeof(struct gpu_spirv_binding);
    struct gpu_pipeline *pipeline = draft->pipeline =
        gpu_object_create(call, VK_OBJECT_TYPE_PIPELINE, one->pPipelines, one->device,
                          sizeof *pipeline + count * sizeof *pipeline->accesses);
    if (!pipeline)
        return false;
    pipeline->layout = (void *)info->layout;
    pipeline->takes_base = info->flags & VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
    pipeline->reach = (interface->uses_addresses ? GPU_USES_ADDRESSES : 0) |
                      (interface->writes_addresses ? GPU_WRITES_ADDRESSES : 0);
    if (!gpu_object_depend(call, &pipeline->object, info->stage.module))
        return false;
    if (!gpu_object_depend(call, &pipeline->object, info->layout))
        return false;
    if (!accesses_list(call, pipeline, interface))
        return false;
    return gpu_object_set_recipe(call, &pipeline->object, VENUS_NUMBER(create_compute_pipelines),
                                 one);
}

static bool pipeline_prepare(struct venus_call *call, struct venus_create_compute_pipelines *args,
                             uint32_t index, struct draft *draft)
{
    VkComputePipelineCreateInfo *info = (VkComputePipelineCreateInfo *)&args->pCreateInfos[index];
    struct venus_create_compute_pipelines one = {.device = args->device,
                                                 .createInfoCount = 1,
                                                 .pCreateInfos = info,
                                                 .pPipelines = &args->pPipelines[index]};
    info->flags &= VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
    info->basePipelineHandle = NULL;
    info->pNext = wire_chained(&call->decoder, info, GPU_TYPE(PIPELINE_ROBUSTNESS_CREATE_INFO));
    info->stage.pNext =
        wire_chained(&call->decoder, &info->stage,
                     GPU_TYPE(PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO));
    struct gpu_spirv_interface interface = {0};
    bool good = stage_check(call, &info->stage, draft, &interface) &&
                pipeline_add(call, &one, draft, &interface);
    wire_bytes_free(&interface.bindings);
    if (!good || (interface.uses_addresses && !addresses_translate(call, draft)))
        return false;
    return stores_guard(call, draft, info->pNext) &&
           gpu_object_charge(call, &draft->pipeline->object, CODE_OVERHEAD * draft->source.size);
}

static VkResult driver_compile(const struct gpu_device *device, VkComputePipelineCreateInfo info,
                               const struct draft *draft, VkPipeline *handle)
{
    VkShaderModuleCreateInfo module = {.sType = GPU_TYPE(SHADER_MODULE_CREATE_INFO),
                                       .codeSize = draft->source.size,
                                       .pCode = draft->source.words};
    VkPipelineRobustnessCreateInfo unchecked = {
        .sType = GPU_TYPE(PIPELINE_ROBUSTNESS_CREATE_INFO),
        .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED};
    info.pNext = draft->is_robust ? NULL : &unchecked;
    VkResult result =
        device->vk->CreateShaderModule(device->handle, &module, NULL, &info.stage.module);
    if (result != VK_SUCCESS)
        return result;
    result = device->vk->CreateComputePipelines(device->handle, NULL, 1, &info, NULL, handle);
    device->vk->DestroyShaderModule(device->handle, info.stage.module, NULL);
    return result;
}

/* Programs compile on many threads, each with a ring of its own, so the context is unlocked while
 * the driver compiles. */
static bool pipeline_compile(struct venus_call *call, struct venus_create_compute_pipelines *args,
                             uint32_t index, const struct draft *draft)
{
    struct gpu_context *context = call->context;
    VkComputePipelineCreateInfo info = args->pCreateInfos[index];
    VkPipeline handle = NULL;
    info.layout = gpu_native(info.layout);
    context->compiling++;
    uv_mutex_unlock(&context->work);
    VkResult result = driver_compile(call->device, info, draft, &handle);
    uv_mutex_lock(&context->work);
    context->compiling--;
    draft->pipeline->object.handle = handle;
    if (result != VK_SUCCESS) {
        args->result = result;
        args->pPipelines[index] = NULL;
    }
    return gpu_object_finish(call, &draft->pipeline->object, result);
}

bool venus_create_compute_pipelines(struct venus_call *call,
                                    struct venus_create_compute_pipelines *args)
{
    struct draft *drafts = wire_allocate(&call->decoder, args->createInfoCount * sizeof *drafts);
    if (!drafts)
        return false;
    bool good = true;
    /* Prepare all pipelines first. That takes references to their shaders and layouts, which other
     * rings could otherwise destroy during a compilation. */
    for (uint32_t i = 0; good && i < args->createInfoCount; i++)
        good = pipeline_prepare(call, args, i, &drafts[i]);
    for (uint32_t i = 0; good && i < args->createInfoCount; i++)
        good = pipeline_compile(call, args, i, &drafts[i]);
    for (uint32_t i = 0; i < args->createInfoCount; i++)
        wire_bytes_free(&drafts[i].code);
    return good;
}
