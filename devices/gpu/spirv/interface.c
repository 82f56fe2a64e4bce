/* What a pipeline's shader needs, and what it writes. */
#include "devices/gpu/spirv/module.h"

/* The notes on variables. */
enum { REACHED = 1, WRITTEN = 2 };

static void local_size_find(const struct spirv_module *module, uint32_t size[3])
{
    SPIRV_EACH (at, module->start, module->functions) {
        bool literal = spirv_opcode(at) == SpvOpExecutionMode &&
                       spirv_operand(at, 2) == SpvExecutionModeLocalSize;
        bool by_id = spirv_opcode(at) == SpvOpExecutionModeId &&
                     spirv_operand(at, 2) == SpvExecutionModeLocalSizeId;
        for (unsigned i = 0; (literal || by_id) && at[1] == module->entry && i < 3; i++)
            size[i] = literal ? spirv_operand(at, 3 + i)
                              : spirv_constant(module, spirv_operand(at, 3 + i));
    }
    const uint32_t *built_in = spirv_id(module, module->workgroup_size)->definition;
    for (unsigned i = 0; built_in && i < 3; i++)
        size[i] = spirv_constant(module, spirv_operand(built_in, 3 + i));
}

static uint32_t descriptor_types(const struct spirv_module *module, uint32_t storage, uint32_t type)
{
#define BIT(name) (1u << VK_DESCRIPTOR_TYPE_##name)
    const uint32_t *image = spirv_definition(module, type, SpvOpTypeImage);
    const uint32_t *combined = spirv_definition(module, type, SpvOpTypeSampledImage);
    if (storage == SpvStorageClassStorageBuffer || spirv_id(module, type)->is_buffer_block)
        return BIT(STORAGE_BUFFER) | BIT(STORAGE_BUFFER_DYNAMIC);
    if (storage == SpvStorageClassUniform)
        return BIT(UNIFORM_BUFFER) | BIT(UNIFORM_BUFFER_DYNAMIC);
    if (spirv_definition(module, type, SpvOpTypeSampler))
        return BIT(SAMPLER) | BIT(COMBINED_IMAGE_SAMPLER);
    if (combined && !(image = spirv_definition(module, spirv_operand(combined, 2), SpvOpTypeImage)))
        return 0;
    bool texels = spirv_operand(image, 3) == SpvDimBuffer, written = spirv_operand(image, 7) == 2;
    if (texels)
        return written ? BIT(STORAGE_TEXEL_BUFFER) : BIT(UNIFORM_TEXEL_BUFFER);
    if (written)
        return BIT(STORAGE_IMAGE);
    return image ? BIT(COMBINED_IMAGE_SAMPLER) | (combined ? 0 : BIT(SAMPLED_IMAGE)) : 0;
}

static void binding_add(const struct spirv_module *module, const uint32_t *variable,
                        bool all_are_written, struct wire_bytes *bindings)
{
    const struct spirv_id *id = spirv_id(module, variable[2]);
    uint32_t storage = spirv_operand(variable, 3);
    if (!id->note || (storage != SpvStorageClassUniformConstant && !spirv_is_buffer(storage)))
        return;
    uint32_t type = spirv_operand(spirv_definition(module, variable[1], SpvOpTypePointer), 3);
    const uint32_t *array = spirv_definition(module, type, SpvOpTypeArray);
    bool is_placed =
        id->has_set && id->has_binding && !spirv_definition(module, type, SpvOpTypeRuntimeArray);
    struct gpu_spirv_binding binding = {
        .set = id->set,
        .binding = id->binding,
        .count = array ? spirv_constant(module, spirv_operand(array, 3)) : 1,
        .types = is_placed
                     ? descriptor_types(module, storage, array ? spirv_operand(array, 2) : type)
                     : 0,
        .is_written = all_are_written || id->note & WRITTEN,
    };
    wire_bytes_add(bindings, &binding, sizeof binding);
}

/* Other operands may be literals that only look like a variable's id. */
static void variables_reach(const struct spirv_module *module, const uint32_t *at)
{
    struct spirv_accesses operands = spirv_accesses_of(at);
    switch (spirv_opcode(at)) {
    case SpvOpStore: operands.last = 2; break;
    case SpvOpReturnValue: operands.first = operands.last = 1; break;
    case SpvOpFunctionCall:
    case SpvOpCooperativeMatrixPerElementOpNV:
    case SpvOpCompositeConstruct:
    case SpvOpSelect:
    case SpvOpPhi: operands.first = 3, operands.last = spirv_length(at) - 1; break;
    case SpvOpImageTexelPointer:
    case SpvOpAccessChain ... SpvOpArrayLength:
    case SpvOpInBoundsPtrAccessChain:
    case SpvOpCopyObject: operands.first = operands.last = 3; break;
    default: break;
    }
    for (uint32_t i = operands.first; i <= operands.last; i++)
        spirv_id(module, spirv_operand(at, i))->note |= REACHED;
}

/* Returns whether the instruction writes to a buffer that is known only at run time. */
static bool accesses_note(const struct spirv_module *module, const uint32_t *at, uint8_t roles,
                          struct gpu_spirv_interface *interface)
{
    struct spirv_accesses operands = spirv_accesses_of(at);
    bool writes_unknown = false;
    for (uint32_t i = operands.first; i <= operands.last; i++) {
        struct spirv_path path;
        bool writes = i <= operands.last_written;
        if (!spirv_path_find(module, spirv_operand(at, i), &path))
            continue;
        if (path.storage == SpvStorageClassPhysicalStorageBuffer) {
            interface->uses_addresses |= writes || roles & SPIRV_CALLED;
            interface->writes_addresses |= writes;
        } else if (writes && path.is_from_variable) {
            spirv_id(module, path.root)->note |= WRITTEN;
        } else if (writes) {
            writes_unknown |= spirv_is_buffer(path.storage);
        }
    }
    return writes_unknown;
}

bool gpu_spirv_inspect(const struct gpu_spirv_source *source, struct gpu_spirv_interface *interface,
                       struct error *error)
{
    struct spirv_module module;
    *interface = (struct gpu_spirv_interface){0};
    if (!spirv_module_open(&module, source, error))
        return false;
    local_size_find(&module, interface->local_size);
    uint8_t roles = 0;
    bool writes_unknown = false;
    SPIRV_EACH (at, module.functions, module.end) {
        if (spirv_opcode(at) == SpvOpFunction)
            roles = module.ids[at[2]].roles;
        if (roles) {
            variables_reach(&module, at);
            writes_unknown |= accesses_note(&module, at, roles, interface);
        }
    }
    SPIRV_EACH (at, module.start, module.end)
        if (spirv_opcode(at) == SpvOpVariable)
            binding_add(&module, at, writes_unknown, &interface->bindings);
    spirv_module_close(&module);
    return !interface->bindings.failed || spirv_bad(error, "does not fit the host's memory");
}
