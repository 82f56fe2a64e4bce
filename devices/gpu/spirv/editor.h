/* Writes a module again, with other code in its functions and the types and constants for that. */
#pragma once

#include "devices/gpu/spirv/module.h"

struct spirv_editor {
    const struct spirv_module *module;
    uint32_t bound;
    struct wire_bytes globals, code;
    uint32_t boolean, u32, u64;
};

void spirv_editor_start(struct spirv_editor *editor, const struct spirv_module *module);
void spirv_editor_free(struct spirv_editor *editor);
bool spirv_editor_finish(struct spirv_editor *editor, struct wire_bytes *out, struct error *error);

uint32_t spirv_new_id(struct spirv_editor *editor);
void spirv_copy(struct spirv_editor *editor, const uint32_t *instruction);

/* A list of operands and their count, as the arguments of a call. */
#define SPIRV_WORDS(...) (const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / 4

void spirv_add(struct wire_bytes *section, SpvOp opcode, const uint32_t *operands, size_t count);

/* These return the id of the result. A module may declare a scalar or vector type only once, so
 * spirv_type() first searches the module: call it once for each. */
uint32_t spirv_type(struct spirv_editor *editor, SpvOp opcode, const uint32_t *operands,
                    size_t count);
uint32_t spirv_value(struct spirv_editor *editor, SpvOp opcode, uint32_t type,
                     const uint32_t *operands, size_t count);
uint32_t spirv_u32(struct spirv_editor *editor, uint32_t value);
uint32_t spirv_u64(struct spirv_editor *editor, uint64_t value);

#define SPIRV_VALUE(editor, name, type, ...)                                                       \
    spirv_value(editor, SpvOp##name, type, SPIRV_WORDS(__VA_ARGS__))
#define SPIRV_U64(editor, name, ...) SPIRV_VALUE(editor, name, (editor)->u64, __VA_ARGS__)
#define SPIRV_BOOL(editor, name, ...) SPIRV_VALUE(editor, name, (editor)->boolean, __VA_ARGS__)
