#include "devices/gpu/spirv.h"

#define SPV_ENABLE_UTILITY_CODE
#include <spirv/spirv.h>
#include <stdlib.h>

#include "devices/bytes.h"

/* The header has only inline definitions. */
extern inline void SpvHasResultAndType(SpvOp opcode, bool *hasResult, bool *hasResultType);
extern inline const char *SpvOpToString(SpvOp value);
extern inline const char *SpvCapabilityToString(SpvCapability value);

enum { HEADER_WORDS = 5, MAX_BOUND = 0x3fffff, NEWEST_VERSION = 0x10600 };

static uint32_t opcode_of(const uint32_t *instruction)
{
    return *instruction & SpvOpCodeMask;
}

static uint32_t length_of(const uint32_t *instruction)
{
    return *instruction >> SpvWordCountShift;
}

static bool bad(struct error *error, const char *what)
{
    error_set(error, ERR_GPU_STREAM, "the SPIR-V %s", what);
    return false;
}

static bool instruction_check(const struct gpu_adapter *adapter, const uint32_t *at, bool *defined,
                              uint32_t bound, struct error *error)
{
    bool has_result, has_type;
    uint32_t opcode = opcode_of(at), length = length_of(at);
    SpvHasResultAndType(opcode, &has_result, &has_type);
    if (!has_result && !strcmp(SpvOpToString(opcode), "Unknown"))
        return bad(error, "has an unknown instruction");
    if (length < 1u + has_result + has_type)
        return bad(error, "has an instruction that is too short");
    if (has_type && (at[1] >= bound || !defined[at[1]]))
        return bad(error, "uses an undefined type");
    if (has_result) {
        uint32_t id = at[1 + has_type];
        if (!id || id >= bound || defined[id])
            return bad(error, "defines an id twice, or beyond its bound");
        defined[id] = true;
    }
    if (opcode == SpvOpCapability && (length != 2 || !gpu_adapter_allows(adapter, at[1])))
        return error_set(error, ERR_GPU_STREAM, "the SPIR-V capability %s is not offered",
                         length == 2 ? SpvCapabilityToString(at[1]) : "");
    if (opcode == SpvOpMemoryModel && (length != 3 || at[1] != SpvAddressingModelLogical))
        return bad(error, "uses physical addresses");
    if (opcode == SpvOpGroupDecorate || opcode == SpvOpTypeForwardPointer)
        return bad(error, "has group decorations or forward pointers");
    return true;
}

bool gpu_spirv_check(const struct gpu_adapter *adapter, const uint32_t *words, size_t size,
                     struct error *error)
{
    size_t count = size / 4;
    if (size % 4 || count <= HEADER_WORDS || words[0] != SpvMagicNumber || words[1] < 0x10000 ||
        words[1] > NEWEST_VERSION || words[3] > MAX_BOUND || words[4])
        return bad(error, "has no header of version 1.0 to 1.6");
    bool *defined = calloc(words[3] + 1, sizeof *defined);
    bool good = defined || bad(error, "does not fit the host's memory");
    const uint32_t *last = words;
    for (size_t at = HEADER_WORDS; good && at < count; at += length_of(last)) {
        last = words + at;
        good = length_of(last) <= count - at
                   ? instruction_check(adapter, last, defined, words[3], error)
                   : bad(error, "is cut off");
    }
    free(defined);
    return good && (opcode_of(last) == SpvOpFunctionEnd || opcode_of(last) == SpvOpExtInst ||
                    bad(error, "is cut off"));
}

struct id {
    const uint32_t *definition;
    uint32_t set, binding, spec_id;
    bool has_set, has_binding, has_spec_id, is_buffer_block, reached;
};

struct module {
    const uint32_t *end;
    struct id *ids; /* the one at 0 stands for all that are out of range */
    uint32_t bound, entry, workgroup_size;
    const VkSpecializationInfo *constants;
    struct gpu_spirv_interface *interface;
    struct wire_bytes functions; /* ids of those that are reached */
};

/* A missing operand reads as 0, which is no id. */
static uint32_t operand(const uint32_t *instruction, uint32_t index)
{
    return instruction && index < length_of(instruction) ? instruction[index] : 0;
}

static struct id *id_at(const struct module *module, uint32_t id)
{
    return &module->ids[id < module->bound ? id : 0];
}

static const uint32_t *definition(const struct module *module, uint32_t id, SpvOp opcode)
{
    const uint32_t *found = id_at(module, id)->definition;
    return found && opcode_of(found) == opcode ? found : NULL;
}

static uint32_t constant_value(const struct module *module, uint32_t id)
{
    const VkSpecializationInfo *given = module->constants;
    const uint32_t *special = definition(module, id, SpvOpSpecConstant);
    const struct id *about = id_at(module, id);
    for (uint32_t i = 0; special && about->has_spec_id && given && i < given->mapEntryCount; i++)
        if (given->pMapEntries[i].constantID == about->spec_id)
            return bytes_load((const uint8_t *)given->pData + given->pMapEntries[i].offset,
                              given->pMapEntries[i].size);
    return operand(special ?: definition(module, id, SpvOpConstant), 3);
}

static void decoration_note(struct module *module, const uint32_t *at)
{
    struct id *id = id_at(module, operand(at, 1));
    uint32_t value = operand(at, 3);
    switch (operand(at, 2)) {
    case SpvDecorationDescriptorSet: id->has_set = true, id->set = value; break;
    case SpvDecorationBinding: id->has_binding = true, id->binding = value; break;
    case SpvDecorationSpecId: id->has_spec_id = true, id->spec_id = value; break;
    case SpvDecorationBufferBlock: id->is_buffer_block = true; break;
    case SpvDecorationBuiltIn:
        if (value == SpvBuiltInWorkgroupSize)
            module->workgroup_size = at[1];
        break;
    default: break;
    }
}

static void module_index(struct module *module, const uint32_t *at, const char *name)
{
    for (; at < module->end; at += length_of(at)) {
        bool has_result, has_type;
        SpvHasResultAndType(opcode_of(at), &has_result, &has_type);
        if (has_result)
            module->ids[at[1 + has_type]].definition = at;
        if (opcode_of(at) == SpvOpDecorate)
            decoration_note(module, at);
        if (opcode_of(at) == SpvOpEntryPoint && length_of(at) > 3 + strlen(name) / 4 &&
            at[1] == SpvExecutionModelGLCompute && !memcmp(at + 3, name, strlen(name) + 1))
            module->entry = at[2];
    }
}

static void local_size_find(struct module *module, const uint32_t *at)
{
    uint32_t *size = module->interface->local_size;
    for (; at < module->end; at += length_of(at)) {
        bool literal =
            opcode_of(at) == SpvOpExecutionMode && operand(at, 2) == SpvExecutionModeLocalSize;
        bool by_id =
            opcode_of(at) == SpvOpExecutionModeId && operand(at, 2) == SpvExecutionModeLocalSizeId;
        for (unsigned i = 0; (literal || by_id) && at[1] == module->entry && i < 3; i++)
            size[i] = literal ? operand(at, 3 + i) : constant_value(module, operand(at, 3 + i));
    }
    const uint32_t *built_in = id_at(module, module->workgroup_size)->definition;
    for (unsigned i = 0; built_in && i < 3; i++)
        size[i] = constant_value(module, operand(built_in, 3 + i));
}

static uint32_t descriptor_types(const struct module *module, uint32_t storage, uint32_t type)
{
#define BIT(name) (1u << VK_DESCRIPTOR_TYPE_##name)
    const uint32_t *image = definition(module, type, SpvOpTypeImage);
    const uint32_t *combined = definition(module, type, SpvOpTypeSampledImage);
    if (storage == SpvStorageClassStorageBuffer || id_at(module, type)->is_buffer_block)
        return BIT(STORAGE_BUFFER) | BIT(STORAGE_BUFFER_DYNAMIC);
    if (storage == SpvStorageClassUniform)
        return BIT(UNIFORM_BUFFER) | BIT(UNIFORM_BUFFER_DYNAMIC);
    if (definition(module, type, SpvOpTypeSampler))
        return BIT(SAMPLER) | BIT(COMBINED_IMAGE_SAMPLER);
    if (combined && !(image = definition(module, operand(combined, 2), SpvOpTypeImage)))
        return 0;
    bool texels = operand(image, 3) == SpvDimBuffer, written = operand(image, 7) == 2;
    if (texels)
        return written ? BIT(STORAGE_TEXEL_BUFFER) : BIT(UNIFORM_TEXEL_BUFFER);
    if (written)
        return BIT(STORAGE_IMAGE);
    return image ? BIT(COMBINED_IMAGE_SAMPLER) | (combined ? 0 : BIT(SAMPLED_IMAGE)) : 0;
}

static void reach(struct module *module, uint32_t number)
{
    struct id *id = id_at(module, number);
    const uint32_t *variable = definition(module, number, SpvOpVariable);
    uint32_t storage = operand(variable, 3);
    if (id->reached)
        return;
    id->reached = true;
    if (definition(module, number, SpvOpFunction))
        wire_bytes_add(&module->functions, &number, sizeof number);
    if (!variable || (storage != SpvStorageClassUniformConstant &&
                      storage != SpvStorageClassUniform && storage != SpvStorageClassStorageBuffer))
        return;
    uint32_t type = operand(definition(module, variable[1], SpvOpTypePointer), 3);
    const uint32_t *array = definition(module, type, SpvOpTypeArray);
    struct gpu_spirv_binding binding = {
        id->set, id->binding, array ? constant_value(module, operand(array, 3)) : 1,
        id->has_set && id->has_binding && !definition(module, type, SpvOpTypeRuntimeArray)
            ? descriptor_types(module, storage, array ? operand(array, 2) : type)
            : 0};
    wire_bytes_add(&module->interface->bindings, &binding, sizeof binding);
}

/* Other operands may be literals that only look like a variable's id. */
static void pointers_reach(struct module *module, const uint32_t *at)
{
    uint32_t first = 3, last = 3;
    switch (opcode_of(at)) {
    case SpvOpStore:
    case SpvOpCopyMemory: first = 1, last = 2; break;
    case SpvOpAtomicStore:
    case SpvOpReturnValue:
    case SpvOpCooperativeMatrixStoreKHR: first = last = 1; break;
    case SpvOpFunctionCall:
    case SpvOpSelect:
    case SpvOpPhi: last = length_of(at) - 1; break;
    case SpvOpImageTexelPointer:
    case SpvOpLoad:
    case SpvOpAccessChain ... SpvOpArrayLength:
    case SpvOpCopyObject:
    case SpvOpAtomicLoad:
    case SpvOpAtomicExchange ... SpvOpAtomicXor:
    case SpvOpCooperativeMatrixLoadKHR: break;
    default: return;
    }
    for (uint32_t i = first; i <= last; i++)
        reach(module, operand(at, i));
}

bool gpu_spirv_inspect(const uint32_t *words, size_t size, const char *entry_point,
                       const VkSpecializationInfo *constants, struct gpu_spirv_interface *interface,
                       struct error *error)
{
    struct module module = {.end = words + size / 4,
                            .ids = calloc(words[3] + 1, sizeof *module.ids),
                            .bound = words[3],
                            .constants = constants,
                            .interface = interface};
    *interface = (struct gpu_spirv_interface){0};
    if (!module.ids)
        return bad(error, "does not fit the host's memory");
    module_index(&module, words + HEADER_WORDS, entry_point);
    local_size_find(&module, words + HEADER_WORDS);
    bool found = definition(&module, module.entry, SpvOpFunction);
    reach(&module, module.entry);
    for (size_t next = 0; next < module.functions.size; next += 4) {
        const uint32_t *at = module.ids[load_le32(module.functions.bytes + next)].definition;
        while ((at += length_of(at)) < module.end && opcode_of(at) != SpvOpFunction)
            pointers_reach(&module, at);
    }
    bool complete = !module.functions.failed && !interface->bindings.failed;
    wire_bytes_free(&module.functions);
    free(module.ids);
    return (found || bad(error, "has no compute entry point of that name")) &&
           (complete || bad(error, "does not fit the host's memory"));
}
