#include "devices/gpu/spirv/extent.h"

#include <stdlib.h>

#include "devices/bytes.h"

#define UNKNOWN UINT32_MAX

enum { MAX_DEPTH = 32, POINTER_SIZE = 8 };

/* A type, with what the struct member around it says of matrices. */
struct placed {
    uint32_t type, matrix_stride;
    bool is_row_major;
};

/* By struct, member and decoration. */
static int member_compare(const void *left, const void *right)
{
    const uint32_t *a = *(const uint32_t *const *)left, *b = *(const uint32_t *const *)right;
    return memcmp(a + 1, b + 1, 3 * sizeof *a);
}

bool spirv_extents_open(struct spirv_extents *extents, const struct spirv_module *module)
{
    struct wire_bytes *members = &extents->members;
    *extents = (struct spirv_extents){.module = module};
    SPIRV_EACH (at, module->start, module->functions)
        if (spirv_opcode(at) == SpvOpMemberDecorate && spirv_length(at) >= 4)
            wire_bytes_add(members, &at, sizeof at);
    if (members->size)
        qsort(members->bytes, members->size / sizeof(void *), sizeof(void *), member_compare);
    return !members->failed;
}

void spirv_extents_close(struct spirv_extents *extents)
{
    wire_bytes_free(&extents->members);
}

static const uint32_t *member_decoration(const struct spirv_extents *extents, uint32_t type,
                                         uint32_t member, SpvDecoration decoration)
{
    const uint32_t *key = (uint32_t[]){0, type, member, decoration}, *const *found = NULL;
    if (extents->members.size)
        found = bsearch(&key, extents->members.bytes, extents->members.size / sizeof key,
                        sizeof key, member_compare);
    return found ? *found : NULL;
}

static struct placed member_of(const struct spirv_extents *extents, const uint32_t *structure,
                               uint32_t member)
{
    const uint32_t *stride =
        member_decoration(extents, structure[1], member, SpvDecorationMatrixStride);
    return (struct placed){member < spirv_length(structure) - 2 ? structure[2 + member] : 0,
                           spirv_operand(stride, 4),
                           member_decoration(extents, structure[1], member, SpvDecorationRowMajor)};
}

static uint32_t run_extent(uint32_t count, uint64_t stride, uint32_t last)
{
    return count && stride ? min_u64((count - 1) * stride + last, UNKNOWN) : UNKNOWN;
}

static uint32_t extent_of(const struct spirv_extents *extents, struct placed placed,
                          unsigned depth);

static uint32_t struct_extent(const struct spirv_extents *extents, const uint32_t *structure,
                              unsigned depth)
{
    struct spirv_id *id = spirv_id(extents->module, structure[1]);
    if (id->note)
        return id->note;
    uint64_t end = 1;
    for (uint32_t i = 0; i < spirv_length(structure) - 2 && end < UNKNOWN; i++) {
        const uint32_t *offset = member_decoration(extents, structure[1], i, SpvDecorationOffset);
        uint64_t size = extent_of(extents, member_of(extents, structure, i), depth + 1);
        end = max_u64(end, offset ? spirv_operand(offset, 4) + size : UNKNOWN);
    }
    return id->note = min_u64(end, UNKNOWN);
}

static uint32_t extent_of(const struct spirv_extents *extents, struct placed placed, unsigned depth)
{
    const struct spirv_module *module = extents->module;
    const struct spirv_id *id = spirv_id(module, placed.type);
    const uint32_t *type = depth < MAX_DEPTH ? id->definition : NULL;
    uint32_t inner = spirv_operand(type, 2), count = spirv_operand(type, 3);
    struct placed element = {inner, placed.matrix_stride, placed.is_row_major};
    const uint32_t *column = spirv_definition(module, inner, SpvOpTypeVector);
    uint32_t scalar = spirv_scalar_size(module, column ? spirv_operand(column, 2) : inner);
    switch (spirv_opcode(type)) {
    case SpvOpTypeInt:
    case SpvOpTypeFloat: return spirv_scalar_size(module, placed.type) ?: UNKNOWN;
    case SpvOpTypePointer: return POINTER_SIZE;
    case SpvOpTypeVector: /* in a row-major matrix, a column spans the rows */
        return run_extent(count, placed.is_row_major ? placed.matrix_stride : scalar, scalar);
    case SpvOpTypeMatrix:
        return run_extent(count, placed.is_row_major ? scalar : placed.matrix_stride,
                          extent_of(extents, element, depth + 1));
    case SpvOpTypeArray:
        return run_extent(spirv_constant(module, count), id->array_stride,
                          extent_of(extents, element, depth + 1));
    case SpvOpTypeStruct: return struct_extent(extents, type, depth);
    default: return UNKNOWN;
    }
}

uint32_t spirv_extent(const struct spirv_extents *extents, const struct spirv_path *path)
{
    struct placed placed = {.type = path->root_type};
    for (uint32_t i = 0; i < path->count; i++) {
        const uint32_t *type = spirv_id(extents->module, placed.type)->definition;
        if (spirv_opcode(type) == SpvOpTypeStruct)
            placed = member_of(extents, type, spirv_constant(extents->module, path->indexes[i]));
        else
            placed.type = spirv_operand(type, 2);
    }
    return extent_of(extents, placed, 0);
}
