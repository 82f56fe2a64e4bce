#include "devices/gpu/spirv/editor.h"

#include <string.h>

void spirv_add(struct wire_bytes *section, SpvOp opcode, const uint32_t *operands, size_t count)
{
    wire_bytes_add(section, &(uint32_t){(count + 1) << SpvWordCountShift | opcode}, 4);
    wire_bytes_add(section, operands, 4 * count);
}

void spirv_copy(struct spirv_editor *editor, const uint32_t *instruction)
{
    wire_bytes_add(&editor->code, instruction, 4 * spirv_length(instruction));
}

/* Past the limit nothing more is written, so the limit also bounds the memory that it takes. */
uint32_t spirv_new_id(struct spirv_editor *editor)
{
    if (editor->bound < SPIRV_MAX_BOUND)
        return editor->bound++;
    editor->code.failed = editor->globals.failed = true;
    return 0;
}

/* `type` is 0 for an instruction that has none. */
static uint32_t result_add(struct spirv_editor *editor, struct wire_bytes *section, SpvOp opcode,
                           uint32_t type, const uint32_t *operands, size_t count)
{
    uint32_t id = spirv_new_id(editor), length = 2 + (type != 0) + count;
    wire_bytes_add(section, &(uint32_t){length << SpvWordCountShift | opcode}, 4);
    wire_bytes_add(section, &type, type ? 4 : 0);
    wire_bytes_add(section, &id, 4);
    wire_bytes_add(section, operands, 4 * count);
    return id;
}

uint32_t spirv_type(struct spirv_editor *editor, SpvOp opcode, const uint32_t *operands,
                    size_t count)
{
    bool is_unique = opcode != SpvOpTypeStruct && opcode != SpvOpTypePointer;
    if (is_unique)
        SPIRV_EACH (at, editor->module->start, editor->module->functions)
            if (spirv_opcode(at) == opcode && spirv_length(at) == 2 + count &&
                (!count || !memcmp(at + 2, operands, 4 * count)))
                return at[1];
    return result_add(editor, &editor->globals, opcode, 0, operands, count);
}

uint32_t spirv_value(struct spirv_editor *editor, SpvOp opcode, uint32_t type,
                     const uint32_t *operands, size_t count)
{
    bool is_constant = opcode >= SpvOpConstantTrue && opcode <= SpvOpConstantNull;
    return result_add(editor, is_constant ? &editor->globals : &editor->code, opcode, type,
                      operands, count);
}

uint32_t spirv_u32(struct spirv_editor *editor, uint32_t value)
{
    return SPIRV_VALUE(editor, Constant, editor->u32, value);
}

uint32_t spirv_u64(struct spirv_editor *editor, uint64_t value)
{
    return SPIRV_U64(editor, Constant, (uint32_t)value, value >> 32);
}

void spirv_editor_start(struct spirv_editor *editor, const struct spirv_module *module)
{
    *editor = (struct spirv_editor){.module = module, .bound = module->bound};
    editor->boolean = spirv_type(editor, SpvOpTypeBool, NULL, 0);
    editor->u32 = spirv_type(editor, SpvOpTypeInt, SPIRV_WORDS(32, false));
    editor->u64 = spirv_type(editor, SpvOpTypeInt, SPIRV_WORDS(64, false));
}

bool spirv_editor_finish(struct spirv_editor *editor, struct wire_bytes *out, struct error *error)
{
    const struct spirv_module *module = editor->module;
    uint32_t header[SPIRV_HEADER_WORDS];
    memcpy(header, module->source->words, sizeof header);
    header[3] = editor->bound;
    wire_bytes_add(out, header, sizeof header);
    spirv_add(out, SpvOpCapability, SPIRV_WORDS(SpvCapabilityInt64));
    wire_bytes_add(out, module->start, 4 * (module->functions - module->start));
    wire_bytes_add(out, editor->globals.bytes, editor->globals.size);
    wire_bytes_add(out, editor->code.bytes, editor->code.size);
    return !(out->failed || editor->globals.failed || editor->code.failed) ||
           spirv_bad(error, "is too large to be given its checks");
}

void spirv_editor_free(struct spirv_editor *editor)
{
    wire_bytes_free(&editor->globals);
    wire_bytes_free(&editor->code);
}
