/* The checks that every shader must pass before any other code reads it. */
#define SPV_ENABLE_UTILITY_CODE
#include <stdlib.h>
#include <string.h>

#include "devices/gpu/spirv/module.h"

enum { NEWEST_VERSION = 0x10600 };

/* Not all drivers check instructions against the declared capabilities. So instructions of other
 * APIs and extensions are refused here, which lets spirv_accesses_of() know every one that reaches
 * memory. */
static bool is_offered(uint32_t opcode)
{
    switch (opcode) {
    case SpvOpCopyMemorySized:
    case SpvOpPtrCastToGeneric ... SpvOpGenericCastToPtrExplicit:
    case SpvOpGroupAsyncCopy ... SpvOpGroupWaitEvents:
    case SpvOpReadPipe ... SpvOpBuildNDRange:
    case SpvOpAtomicFlagTestAndSet ... SpvOpAtomicFlagClear:
    case SpvOpGetKernelLocalSizeForSubgroupCount ... SpvOpMemoryNamedBarrier: return false;
    case SpvOpTerminateInvocation:
    case SpvOpSDot ... SpvOpCooperativeMatrixLengthKHR:
    case SpvOpCooperativeMatrixConvertNV:
    case SpvOpCooperativeMatrixReduceNV ... SpvOpTensorViewSetClipNV:
    case SpvOpTensorLayoutSetBlockSizeNV:
    case SpvOpCooperativeMatrixTransposeNV:
    case SpvOpAtomicFAddEXT:
    case SpvOpAtomicFMinEXT:
    case SpvOpAtomicFMaxEXT:
    case SpvOpDecorateString:
    case SpvOpMemberDecorateString: return true;
    default: return opcode <= SpvOpPtrDiff;
    }
}

static bool addressing_is_offered(const struct gpu_adapter *adapter, uint32_t model)
{
    return model == SpvAddressingModelLogical ||
           (model == SpvAddressingModelPhysicalStorageBuffer64 &&
            gpu_adapter_allows(adapter, SpvCapabilityPhysicalStorageBufferAddresses));
}

static bool instruction_check(const struct gpu_adapter *adapter, const uint32_t *at, bool *defined,
                              uint32_t bound, struct error *error)
{
    bool has_result, has_type;
    uint32_t opcode = spirv_opcode(at), length = spirv_length(at);
    SpvHasResultAndType(opcode, &has_result, &has_type);
    if (!has_result && !strcmp(SpvOpToString(opcode), "Unknown"))
        return spirv_bad(error, "has an unknown instruction");
    if (!is_offered(opcode))
        return error_set(error, ERR_GPU_STREAM, "the SPIR-V instruction %s is not offered",
                         SpvOpToString(opcode));
    if (length < 1u + has_result + has_type)
        return spirv_bad(error, "has an instruction that is too short");
    if (has_type && (at[1] >= bound || !defined[at[1]]))
        return spirv_bad(error, "uses an undefined type");
    if (has_result) {
        uint32_t id = at[1 + has_type];
        if (!id || id >= bound || defined[id])
            return spirv_bad(error, "defines an id twice, or beyond its bound");
        defined[id] = true;
    }
    if (opcode == SpvOpCapability && (length != 2 || !gpu_adapter_allows(adapter, at[1])))
        return error_set(error, ERR_GPU_STREAM, "the SPIR-V capability %s is not offered",
                         length == 2 ? SpvCapabilityToString(at[1]) : "");
    if (opcode == SpvOpMemoryModel && (length != 3 || !addressing_is_offered(adapter, at[1])))
        return spirv_bad(error, "uses physical addresses");
    return opcode != SpvOpGroupDecorate || spirv_bad(error, "has group decorations");
}

bool gpu_spirv_check(const struct gpu_adapter *adapter, const uint32_t *words, size_t size,
                     struct error *error)
{
    size_t count = size / 4;
    if (size % 4 || count <= SPIRV_HEADER_WORDS || words[0] != SpvMagicNumber ||
        words[1] < 0x10000 || words[1] > NEWEST_VERSION || words[3] > SPIRV_MAX_BOUND || words[4])
        return spirv_bad(error, "has no header of version 1.0 to 1.6");
    bool *defined = calloc(words[3] + 1, sizeof *defined);
    if (!defined)
        return spirv_bad(error, "does not fit the host's memory");
    bool good = true;
    const uint32_t *last = words;
    for (size_t at = SPIRV_HEADER_WORDS; good && at < count; at += spirv_length(last)) {
        last = words + at;
        good = spirv_length(last) <= count - at
                   ? instruction_check(adapter, last, defined, words[3], error)
                   : spirv_bad(error, "is cut off");
    }
    free(defined);
    return good && (spirv_opcode(last) == SpvOpFunctionEnd || spirv_opcode(last) == SpvOpExtInst ||
                    spirv_bad(error, "is cut off"));
}
