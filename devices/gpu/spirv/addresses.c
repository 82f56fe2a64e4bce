/* Pointers in a shader hold the guest's addresses, which address_table.h describes. Only at the
 * moment of an access is one moved to where the driver has the memory. */
#include <stddef.h>
#include <string.h>

#include "devices/gpu/address_table.h"
#include "devices/gpu/spirv/editor.h"
#include "devices/gpu/spirv/extent.h"

struct translation {
    struct spirv_editor editor;
    struct spirv_extents extents;
    uint64_t table;
    uint32_t to_u64; /* a pointer type */
    struct error *error;
};

static uint32_t table_read(struct translation *translation, uint32_t slot, size_t member)
{
    struct spirv_editor *editor = &translation->editor;
    uint32_t address =
        SPIRV_U64(editor, IAdd, slot, spirv_u64(editor, translation->table + member));
    uint32_t pointer = SPIRV_VALUE(editor, ConvertUToPtr, translation->to_u64, address);
    return SPIRV_U64(editor, Load, pointer, SpvMemoryAccessAlignedMask, sizeof(uint64_t));
}

/* The offset is rounded down, as an access that is not aligned as it claims can fault. */
static uint32_t address_translate(struct translation *translation, uint32_t address, uint32_t size,
                                  uint32_t alignment, bool writes)
{
    struct spirv_editor *editor = &translation->editor;
    uint64_t offset_mask = ((UINT64_C(1) << GPU_ADDRESS_OFFSET_BITS) - 1) & ~(alignment - 1ull);
    uint32_t offset = SPIRV_U64(editor, BitwiseAnd, address, spirv_u64(editor, offset_mask));
    uint32_t number =
        SPIRV_U64(editor, ShiftRightLogical, address, spirv_u32(editor, GPU_ADDRESS_OFFSET_BITS));
    number = SPIRV_U64(editor, BitwiseAnd, number, spirv_u64(editor, GPU_ADDRESS_SLOTS - 1));
    uint32_t slot =
        SPIRV_U64(editor, IMul, number, spirv_u64(editor, sizeof(struct gpu_address_slot)));
    uint32_t start = table_read(translation, slot, offsetof(struct gpu_address_slot, start));
    uint32_t limit = table_read(translation, slot, offsetof(struct gpu_address_slot, size));
    uint32_t end = SPIRV_U64(editor, IAdd, offset, spirv_u64(editor, size));
    uint32_t fits = SPIRV_BOOL(editor, ULessThanEqual, end, limit);
    uint32_t inside = SPIRV_U64(editor, IAdd, start, offset);
    size_t spare = writes ? offsetof(struct gpu_address_table, scrap)
                          : offsetof(struct gpu_address_table, zeros);
    return SPIRV_U64(editor, Select, fits, inside, spirv_u64(editor, translation->table + spare));
}

/* Moves the root pointer and applies the same indexes to it. A matrix's layout belongs to the
 * struct around it, and would be lost with a pointer to the matrix itself. */
static uint32_t pointer_move(struct spirv_editor *editor, uint32_t pointer,
                             const struct spirv_path *path, uint32_t distance)
{
    uint32_t chain[1 + SPIRV_MAX_INDEXES];
    uint32_t root = SPIRV_U64(editor, ConvertPtrToU, path->root);
    root = SPIRV_U64(editor, IAdd, root, distance);
    chain[0] = SPIRV_VALUE(editor, ConvertUToPtr, spirv_id(editor->module, path->root)->type, root);
    memcpy(chain + 1, path->indexes, path->count * sizeof *chain);
    return path->count
               ? spirv_value(editor, SpvOpAccessChain, spirv_id(editor->module, pointer)->type,
                             chain, 1 + path->count)
               : chain[0];
}

/* 0 unless the instruction is a load, a store or an atomic operation. */
static uint32_t alignment_of(const uint32_t *at, uint32_t size)
{
    uint32_t mask_at = spirv_opcode(at) == SpvOpLoad ? 4 : 3;
    switch (spirv_opcode(at)) {
    case SpvOpLoad:
    case SpvOpStore:
        return spirv_operand(at, mask_at) & SpvMemoryAccessAlignedMask
                   ? spirv_operand(at, mask_at + 1) ?: 1
                   : 1;
    case SpvOpAtomicLoad ... SpvOpAtomicXor:
    case SpvOpAtomicFAddEXT:
    case SpvOpAtomicFMinEXT:
    case SpvOpAtomicFMaxEXT: return size;
    default: return 0;
    }
}

static bool access_translate(struct translation *translation, const uint32_t *at, uint32_t operand,
                             const struct spirv_path *path)
{
    struct spirv_editor *editor = &translation->editor;
    uint32_t size = spirv_extent(&translation->extents, path), alignment = alignment_of(at, size);
    if (!alignment)
        return spirv_bad(translation->error,
                         "uses a device address other than to load, to store or atomically");
    if (size > GPU_MAX_ADDRESSED_ACCESS)
        return spirv_bad(translation->error,
                         "moves over 64 KiB at once through a device address, or an unknown size");
    bool writes = spirv_accesses_of(at).last_written;
    uint32_t given = SPIRV_U64(editor, ConvertPtrToU, at[operand]);
    uint32_t real = address_translate(translation, given, size, alignment, writes);
    uint32_t moved = pointer_move(editor, at[operand], path, SPIRV_U64(editor, ISub, real, given));
    wire_bytes_add(&editor->code, at, 4 * operand);
    wire_bytes_add(&editor->code, &moved, 4);
    wire_bytes_add(&editor->code, at + operand + 1, 4 * (spirv_length(at) - operand - 1));
    return true;
}

/* A decode function reads through the driver's own pointer, so it stays as it is. */
static bool instruction_translate(struct translation *translation, const uint32_t *at,
                                  uint8_t roles)
{
    struct spirv_accesses operands = spirv_accesses_of(at);
    for (uint32_t i = operands.first; i <= operands.last; i++) {
        struct spirv_path path;
        if (!spirv_path_find(translation->editor.module, spirv_operand(at, i), &path) ||
            path.storage != SpvStorageClassPhysicalStorageBuffer)
            continue;
        if (roles & SPIRV_DECODES && (roles & SPIRV_CALLED || i <= operands.last_written))
            return spirv_bad(translation->error, "has a decode function that writes through a "
                                                 "device address, or that is also called");
        if (roles == SPIRV_CALLED)
            return access_translate(translation, at, i, &path);
    }
    spirv_copy(&translation->editor, at);
    return true;
}

static bool functions_translate(struct translation *translation)
{
    const struct spirv_module *module = translation->editor.module;
    uint8_t roles = 0;
    SPIRV_EACH (at, module->functions, module->end) {
        if (spirv_opcode(at) == SpvOpFunction)
            roles = module->ids[at[2]].roles;
        if (!instruction_translate(translation, at, roles))
            return false;
    }
    return true;
}

bool gpu_spirv_translate_addresses(const struct gpu_spirv_source *source, uint64_t table,
                                   struct wire_bytes *out, struct error *error)
{
    struct spirv_module module;
    struct translation translation = {.table = table, .error = error};
    struct spirv_editor *editor = &translation.editor;
    if (!spirv_module_open(&module, source, error))
        return false;
    spirv_editor_start(editor, &module);
    translation.to_u64 = spirv_type(editor, SpvOpTypePointer,
                                    SPIRV_WORDS(SpvStorageClassPhysicalStorageBuffer, editor->u64));
    bool good = spirv_extents_open(&translation.extents, &module) ||
                spirv_bad(error, "does not fit the host's memory");
    good = good && functions_translate(&translation) && spirv_editor_finish(editor, out, error);
    spirv_extents_close(&translation.extents);
    spirv_editor_free(editor);
    spirv_module_close(&module);
    return good;
}
