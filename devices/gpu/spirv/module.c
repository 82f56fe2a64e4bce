#define SPV_ENABLE_UTILITY_CODE
#include "devices/gpu/spirv/module.h"

#include <stdlib.h>

#include "devices/bytes.h"

/* The header has only inline definitions. */
extern inline void SpvHasResultAndType(SpvOp opcode, bool *hasResult, bool *hasResultType);
extern inline const char *SpvOpToString(SpvOp value);
extern inline const char *SpvCapabilityToString(SpvCapability value);

bool spirv_bad(struct error *error, const char *what)
{
    error_set(error, ERR_GPU_STREAM, "the SPIR-V %s", what);
    return false;
}

const uint32_t *spirv_definition(const struct spirv_module *module, uint32_t id, SpvOp opcode)
{
    const uint32_t *found = spirv_id(module, id)->definition;
    return spirv_opcode(found) == opcode ? found : NULL;
}

const uint32_t *spirv_type_of(const struct spirv_module *module, uint32_t value, SpvOp opcode)
{
    return spirv_definition(module, spirv_id(module, value)->type, opcode);
}

uint32_t spirv_result(const uint32_t *instruction)
{
    bool has_result, has_type;
    SpvHasResultAndType(spirv_opcode(instruction), &has_result, &has_type);
    return has_result ? instruction[1 + has_type] : 0;
}

uint32_t spirv_constant(const struct spirv_module *module, uint32_t id)
{
    const VkSpecializationInfo *given = module->source->constants;
    const uint32_t *special = spirv_definition(module, id, SpvOpSpecConstant);
    const struct spirv_id *about = spirv_id(module, id);
    for (uint32_t i = 0; special && about->has_spec_id && given && i < given->mapEntryCount; i++)
        if (given->pMapEntries[i].constantID == about->spec_id)
            return bytes_load((const uint8_t *)given->pData + given->pMapEntries[i].offset,
                              given->pMapEntries[i].size);
    return spirv_operand(special ?: spirv_definition(module, id, SpvOpConstant), 3);
}

uint32_t spirv_scalar_size(const struct spirv_module *module, uint32_t type)
{
    const uint32_t *number = spirv_definition(module, type, SpvOpTypeInt)
                                 ?: spirv_definition(module, type, SpvOpTypeFloat);
    uint32_t bits = spirv_operand(number, 2);
    return bits <= 64 ? bits / 8 : 0;
}

bool spirv_path_find(const struct spirv_module *module, uint32_t pointer, struct spirv_path *path)
{
    if (!spirv_type_of(module, pointer, SpvOpTypePointer))
        return false;
    path->count = 0;
    for (unsigned links = 0; links < SPIRV_MAX_INDEXES; links++) {
        const uint32_t *link = spirv_id(module, pointer)->definition;
        uint32_t opcode = spirv_opcode(link), added = spirv_length(link) - 4;
        if ((opcode != SpvOpAccessChain && opcode != SpvOpInBoundsAccessChain &&
             opcode != SpvOpCopyObject) ||
            added > SPIRV_MAX_INDEXES - path->count ||
            !spirv_type_of(module, link[3], SpvOpTypePointer))
            break;
        memmove(path->indexes + added, path->indexes, path->count * sizeof *path->indexes);
        memcpy(path->indexes, link + 4, added * sizeof *link);
        path->count += added;
        pointer = link[3];
    }
    const uint32_t *type = spirv_type_of(module, pointer, SpvOpTypePointer);
    path->root = pointer;
    path->storage = spirv_operand(type, 2);
    path->root_type = spirv_operand(type, 3);
    path->is_from_variable = spirv_definition(module, pointer, SpvOpVariable);
    return true;
}

struct spirv_accesses spirv_accesses_of(const uint32_t *instruction)
{
    uint32_t last = spirv_length(instruction) - 1;
    switch (spirv_opcode(instruction)) {
    case SpvOpLoad:
    case SpvOpAtomicLoad:
    case SpvOpCooperativeMatrixLoadKHR:
    case SpvOpCooperativeMatrixLoadTensorNV: return (struct spirv_accesses){3, 3, 0};
    case SpvOpStore:
    case SpvOpAtomicStore:
    case SpvOpCooperativeMatrixStoreKHR:
    case SpvOpCooperativeMatrixStoreTensorNV: return (struct spirv_accesses){1, 1, 1};
    case SpvOpCopyMemory: return (struct spirv_accesses){1, 2, 1};
    case SpvOpAtomicExchange ... SpvOpAtomicXor:
    case SpvOpAtomicFAddEXT:
    case SpvOpAtomicFMinEXT:
    case SpvOpAtomicFMaxEXT: return (struct spirv_accesses){3, 3, 3};
    case SpvOpExtInst: return (struct spirv_accesses){5, last, last}; /* as Modf and Frexp do */
    default: return (struct spirv_accesses){1, 0, 0};
    }
}

static void decoration_note(struct spirv_module *module, const uint32_t *at)
{
    struct spirv_id *id = spirv_id(module, spirv_operand(at, 1));
    uint32_t value = spirv_operand(at, 3);
    switch (spirv_operand(at, 2)) {
    case SpvDecorationDescriptorSet: id->has_set = true, id->set = value; break;
    case SpvDecorationBinding: id->has_binding = true, id->binding = value; break;
    case SpvDecorationSpecId: id->has_spec_id = true, id->spec_id = value; break;
    case SpvDecorationArrayStride: id->array_stride = value; break;
    case SpvDecorationBufferBlock: id->is_buffer_block = true; break;
    case SpvDecorationBuiltIn:
        if (value == SpvBuiltInWorkgroupSize)
            module->workgroup_size = at[1];
        break;
    default: break;
    }
}

static void ids_index(struct spirv_module *module)
{
    const char *name = module->source->entry_point;
    size_t name_size = strlen(name) + 1;
    SPIRV_EACH (at, module->start, module->end) {
        bool has_result, has_type;
        SpvHasResultAndType(spirv_opcode(at), &has_result, &has_type);
        if (has_result) {
            module->ids[at[1 + has_type]].definition = at;
            module->ids[at[1 + has_type]].type = has_type ? at[1] : 0;
        }
        if (spirv_opcode(at) == SpvOpDecorate)
            decoration_note(module, at);
        if (spirv_opcode(at) == SpvOpFunction && at < module->functions)
            module->functions = at;
        if (spirv_opcode(at) == SpvOpEntryPoint && spirv_length(at) * 4 >= 12 + name_size &&
            at[1] == SpvExecutionModelGLCompute && !memcmp(at + 3, name, name_size))
            module->entry = at[2];
    }
}

static void function_reach(struct spirv_module *module, struct wire_bytes *waiting, uint32_t id,
                           uint8_t roles)
{
    struct spirv_id *function = spirv_id(module, id);
    if (spirv_definition(module, id, SpvOpFunction) && roles & ~function->roles) {
        function->roles |= roles;
        wire_bytes_add(waiting, &id, sizeof id);
    }
}

/* A load's memory operands may be literals. Those after its second mask are all ids. */
static void decoders_reach(struct spirv_module *module, struct wire_bytes *waiting,
                           const uint32_t *load)
{
    const uint32_t with_operand = SpvMemoryAccessAlignedMask |
                                  SpvMemoryAccessMakePointerAvailableMask |
                                  SpvMemoryAccessMakePointerVisibleMask;
    uint32_t mask_at = 7 + __builtin_popcount(spirv_operand(load, 6) & with_operand);
    for (uint32_t i = mask_at + 1; i < spirv_length(load); i++)
        function_reach(module, waiting, load[i], SPIRV_DECODES);
}

static bool roles_find(struct spirv_module *module)
{
    struct wire_bytes waiting = {0};
    function_reach(module, &waiting, module->entry, SPIRV_CALLED);
    for (size_t next = 0; next < waiting.size; next += sizeof(uint32_t)) {
        const struct spirv_id *function = &module->ids[load_le32(waiting.bytes + next)];
        const uint32_t *at = function->definition;
        while ((at += spirv_length(at)) < module->end && spirv_opcode(at) != SpvOpFunction) {
            if (spirv_opcode(at) == SpvOpFunctionCall)
                function_reach(module, &waiting, spirv_operand(at, 3), function->roles);
            else if (spirv_opcode(at) == SpvOpCooperativeMatrixPerElementOpNV)
                function_reach(module, &waiting, spirv_operand(at, 4), function->roles);
            else if (spirv_opcode(at) == SpvOpCooperativeMatrixReduceNV)
                function_reach(module, &waiting, spirv_operand(at, 5), function->roles);
            else if (spirv_opcode(at) == SpvOpCooperativeMatrixLoadTensorNV)
                decoders_reach(module, &waiting, at);
        }
    }
    bool is_complete = !waiting.failed;
    wire_bytes_free(&waiting);
    return is_complete;
}

bool spirv_module_open(struct spirv_module *module, const struct gpu_spirv_source *source,
                       struct error *error)
{
    const uint32_t *end = source->words + source->size / 4;
    *module = (struct spirv_module){.source = source,
                                    .start = source->words + SPIRV_HEADER_WORDS,
                                    .functions = end,
                                    .end = end,
                                    .ids = calloc(source->words[3] + 1, sizeof *module->ids),
                                    .bound = source->words[3]};
    if (!module->ids)
        return spirv_bad(error, "does not fit the host's memory");
    ids_index(module);
    if (!spirv_definition(module, module->entry, SpvOpFunction))
        spirv_bad(error, "has no compute entry point of that name");
    else if (!roles_find(module))
        spirv_bad(error, "does not fit the host's memory");
    else
        return true;
    spirv_module_close(module);
    return false;
}

void spirv_module_close(struct spirv_module *module)
{
    free(module->ids);
}
