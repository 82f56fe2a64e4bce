/* A checked SPIR-V module, indexed by id. Its operands are still untrusted: a missing one reads as
 * 0, and an id that is out of range or of the wrong kind has no definition. */
#pragma once

#include <spirv/spirv.h>

#include "devices/gpu/spirv.h"

enum { SPIRV_HEADER_WORDS = 5, SPIRV_MAX_BOUND = 0x3fffff, SPIRV_MAX_INDEXES = 32 };

/* How a function comes to run. */
enum {
    SPIRV_CALLED = 1,  /* from the entry point */
    SPIRV_DECODES = 2, /* from a matrix load, which hands it a pointer of the driver's */
};

struct spirv_id {
    const uint32_t *definition;
    uint32_t type; /* of a value */
    uint32_t set, binding, spec_id, array_stride;
    uint32_t note; /* for the pass that has the module open */
    uint8_t roles;
    bool has_set, has_binding, has_spec_id, is_buffer_block;
};

struct spirv_module {
    const struct gpu_spirv_source *source;
    const uint32_t *start, *functions, *end;
    struct spirv_id *ids; /* the one at 0 stands for all that are out of range */
    uint32_t bound, entry, workgroup_size;
};

bool spirv_module_open(struct spirv_module *module, const struct gpu_spirv_source *source,
                       struct error *error);
void spirv_module_close(struct spirv_module *module);

/* Sets the error to "the SPIR-V " and `what`. */
bool spirv_bad(struct error *error, const char *what);

static inline uint32_t spirv_opcode(const uint32_t *instruction)
{
    return instruction ? *instruction & SpvOpCodeMask : SpvOpNop;
}

static inline uint32_t spirv_length(const uint32_t *instruction)
{
    return *instruction >> SpvWordCountShift;
}

static inline uint32_t spirv_operand(const uint32_t *instruction, uint32_t index)
{
    return instruction && index < spirv_length(instruction) ? instruction[index] : 0;
}

static inline struct spirv_id *spirv_id(const struct spirv_module *module, uint32_t id)
{
    return &module->ids[id < module->bound ? id : 0];
}

#define SPIRV_EACH(at, first, end)                                                                 \
    for (const uint32_t *(at) = (first); (at) < (end); (at) += spirv_length(at))

/* NULL unless an instruction with that opcode defines the id. */
const uint32_t *spirv_definition(const struct spirv_module *module, uint32_t id, SpvOp opcode);
const uint32_t *spirv_type_of(const struct spirv_module *module, uint32_t value, SpvOp opcode);
uint32_t spirv_result(const uint32_t *instruction); /* or 0 */

/* The low word of a constant as the pipeline sets it, or 0 if it is computed. */
uint32_t spirv_constant(const struct spirv_module *module, uint32_t id);
uint32_t spirv_scalar_size(const struct spirv_module *module, uint32_t type); /* bytes, or 0 */

/* A pointer as a root and the indexes of the access chains that lead from there to it. */
struct spirv_path {
    uint32_t root, count;
    uint32_t indexes[SPIRV_MAX_INDEXES];
    uint32_t storage, root_type; /* the root's storage class, and what it points to */
    bool is_from_variable;
};

/* False if the value is no pointer. */
bool spirv_path_find(const struct spirv_module *module, uint32_t pointer, struct spirv_path *path);

/* The operands of an instruction that it may read or write through, if they are pointers. */
struct spirv_accesses {
    uint32_t first, last, last_written;
};

struct spirv_accesses spirv_accesses_of(const uint32_t *instruction);

static inline bool spirv_is_buffer(uint32_t storage)
{
    return storage == SpvStorageClassStorageBuffer || storage == SpvStorageClassUniform;
}
