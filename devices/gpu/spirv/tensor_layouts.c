#include "devices/gpu/spirv/tensor_layouts.h"

/* A shadow is a struct of these, each a vector with a number for each dimension. */
enum member { SIZES, STRIDES, OFFSETS, SPANS, BLOCK_SIZES };

enum { MAX_DIMENSIONS = 4, WANTED = 1 };

static uint32_t dimensions_of(const struct spirv_module *module, const uint32_t *type)
{
    return spirv_constant(module, spirv_operand(type, 2));
}

bool spirv_shadows_want(const struct spirv_module *module, uint32_t layout)
{
    const uint32_t *type = spirv_type_of(module, layout, SpvOpTypeTensorLayoutNV);
    if (!type || dimensions_of(module, type) - 1 >= MAX_DIMENSIONS)
        return false;
    spirv_id(module, type[1])->note = WANTED;
    return true;
}

static bool is_wanted_type(const struct spirv_module *module, uint32_t type)
{
    return spirv_definition(module, type, SpvOpTypeTensorLayoutNV) && spirv_id(module, type)->note;
}

static bool is_layout(const struct spirv_module *module, uint32_t value)
{
    return is_wanted_type(module, spirv_id(module, value)->type);
}

static bool points_to_layout(const struct spirv_module *module, uint32_t value)
{
    return is_wanted_type(module, spirv_operand(spirv_type_of(module, value, SpvOpTypePointer), 3));
}

static bool can_follow(const struct spirv_module *module, const uint32_t *at)
{
    uint32_t opcode = spirv_opcode(at), result = spirv_result(at);
    if (points_to_layout(module, result))
        return opcode == SpvOpVariable && spirv_length(at) == 4 && at[3] == SpvStorageClassFunction;
    if (opcode == SpvOpCopyMemory)
        return !points_to_layout(module, spirv_operand(at, 1));
    return !is_layout(module, result) || opcode == SpvOpLoad ||
           opcode == SpvOpTensorLayoutSetBlockSizeNV ||
           (opcode >= SpvOpCreateTensorLayoutNV && opcode <= SpvOpTensorLayoutSetClampValueNV);
}

bool spirv_shadows_can_follow(const struct spirv_module *module)
{
    SPIRV_EACH (at, module->start, module->end)
        if (!can_follow(module, at))
            return false;
    return true;
}

void spirv_shadows_start(struct spirv_shadows *shadows, struct spirv_editor *editor)
{
    uint32_t vector = spirv_type(editor, SpvOpTypeVector, SPIRV_WORDS(editor->u32, MAX_DIMENSIONS));
    uint32_t type =
        spirv_type(editor, SpvOpTypeStruct, SPIRV_WORDS(vector, vector, vector, vector, vector));
    *shadows = (struct spirv_shadows){
        .editor = editor,
        .vector = vector,
        .type = type,
        .pointer = spirv_type(editor, SpvOpTypePointer, SPIRV_WORDS(SpvStorageClassFunction, type)),
        .empty = spirv_value(editor, SpvOpConstantNull, type, NULL, 0),
    };
}

/* The empty shadow has block sizes of 0, and so lets no store through. */
static uint32_t shadow_of(const struct spirv_shadows *shadows, uint32_t layout)
{
    return spirv_id(shadows->editor->module, layout)->note ?: shadows->empty;
}

static uint32_t number_get(struct spirv_shadows *shadows, uint32_t shadow, enum member member,
                           uint32_t dimension)
{
    struct spirv_editor *editor = shadows->editor;
    return SPIRV_VALUE(editor, CompositeExtract, editor->u32, shadow, member, dimension);
}

static uint32_t number_set(struct spirv_shadows *shadows, uint32_t shadow, enum member member,
                           uint32_t dimension, uint32_t value)
{
    struct spirv_editor *editor = shadows->editor;
    if (spirv_id(editor->module, value)->type != editor->u32 && value < editor->module->bound)
        value = SPIRV_VALUE(editor, Bitcast, editor->u32, value);
    return SPIRV_VALUE(editor, CompositeInsert, shadows->type, value, shadow, member, dimension);
}

/* Setting the sizes also selects the whole tensor, with its elements packed. */
static uint32_t sizes_set(struct spirv_shadows *shadows, uint32_t shadow, const uint32_t *at,
                          uint32_t count)
{
    struct spirv_editor *editor = shadows->editor;
    uint32_t stride = spirv_u32(editor, 1);
    for (uint32_t i = count; i-- > 0;) {
        shadow = number_set(shadows, shadow, SIZES, i, spirv_operand(at, 4 + i));
        uint32_t size = number_get(shadows, shadow, SIZES, i);
        shadow = number_set(shadows, shadow, SPANS, i, size);
        shadow = number_set(shadows, shadow, OFFSETS, i, spirv_u32(editor, 0));
        shadow = number_set(shadows, shadow, STRIDES, i, stride);
        stride = SPIRV_VALUE(editor, IMul, editor->u32, stride, size);
    }
    return shadow;
}

static uint32_t dimension_change(struct spirv_shadows *shadows, uint32_t shadow, const uint32_t *at,
                                 uint32_t i)
{
    struct spirv_editor *editor = shadows->editor;
    switch (spirv_opcode(at)) {
    case SpvOpCreateTensorLayoutNV:
        return number_set(shadows, shadow, BLOCK_SIZES, i, spirv_u32(editor, 1));
    case SpvOpTensorLayoutSetBlockSizeNV:
        return number_set(shadows, shadow, BLOCK_SIZES, i, spirv_operand(at, 4 + i));
    case SpvOpTensorLayoutSetStrideNV:
        return number_set(shadows, shadow, STRIDES, i, spirv_operand(at, 4 + i));
    case SpvOpTensorLayoutSliceNV: {
        uint32_t offset = number_get(shadows, shadow, OFFSETS, i);
        offset = SPIRV_VALUE(editor, IAdd, editor->u32, offset, spirv_operand(at, 4 + 2 * i));
        shadow = number_set(shadows, shadow, OFFSETS, i, offset);
        return number_set(shadows, shadow, SPANS, i, spirv_operand(at, 5 + 2 * i));
    }
    default: return shadow;
    }
}

static uint32_t layout_follow(struct spirv_shadows *shadows, const uint32_t *at)
{
    const struct spirv_module *module = shadows->editor->module;
    uint32_t shadow = shadow_of(shadows, spirv_operand(at, 3));
    uint32_t count = dimensions_of(module, spirv_id(module, at[1])->definition);
    if (spirv_opcode(at) == SpvOpLoad)
        return SPIRV_VALUE(shadows->editor, Load, shadows->type, shadow);
    if (spirv_opcode(at) == SpvOpTensorLayoutSetDimensionNV)
        return sizes_set(shadows, shadow, at, count);
    for (uint32_t i = 0; i < count; i++)
        shadow = dimension_change(shadows, shadow, at, i);
    return shadow;
}

void spirv_shadows_follow(struct spirv_shadows *shadows, const uint32_t *at)
{
    struct spirv_editor *editor = shadows->editor;
    const struct spirv_module *module = editor->module;
    uint32_t result = spirv_result(at);
    if (points_to_layout(module, result))
        module->ids[result].note = SPIRV_VALUE(editor, Variable, shadows->pointer,
                                               SpvStorageClassFunction, shadows->empty);
    else if (is_layout(module, result))
        module->ids[result].note = layout_follow(shadows, at);
    else if (spirv_opcode(at) == SpvOpStore && points_to_layout(module, spirv_operand(at, 1)))
        spirv_add(&editor->code, SpvOpStore,
                  SPIRV_WORDS(shadow_of(shadows, at[1]), shadow_of(shadows, spirv_operand(at, 2))));
}

static uint32_t wide_get(struct spirv_shadows *shadows, uint32_t shadow, enum member member,
                         uint32_t dimension)
{
    return SPIRV_U64(shadows->editor, UConvert, number_get(shadows, shadow, member, dimension));
}

/* A negative offset counts as a huge one. With clamping, the tensor's size then bounds it. */
uint32_t spirv_shadows_last_element(struct spirv_shadows *shadows, uint32_t layout,
                                    uint32_t *is_sound)
{
    struct spirv_editor *editor = shadows->editor;
    const uint32_t *type = spirv_type_of(editor->module, layout, SpvOpTypeTensorLayoutNV);
    bool clamps = spirv_constant(editor->module, spirv_operand(type, 3)) != 0;
    uint32_t shadow = shadow_of(shadows, layout), last = spirv_u64(editor, 0);
    uint32_t one = spirv_u64(editor, 1), most = spirv_u64(editor, UINT32_MAX);
    for (uint32_t i = 0; i < dimensions_of(editor->module, type); i++) {
        uint32_t span = wide_get(shadows, shadow, SPANS, i);
        uint32_t end = SPIRV_U64(editor, IAdd, wide_get(shadows, shadow, OFFSETS, i), span);
        if (clamps) {
            uint32_t size = wide_get(shadows, shadow, SIZES, i);
            end = SPIRV_U64(editor, Select, SPIRV_BOOL(editor, ULessThan, end, size), end, size);
        }
        uint32_t place = SPIRV_U64(editor, ISub, end, one);
        uint32_t term = SPIRV_U64(editor, IMul, place, wide_get(shadows, shadow, STRIDES, i));
        uint32_t block_size = wide_get(shadows, shadow, BLOCK_SIZES, i);
        uint32_t all = SPIRV_U64(editor, BitwiseOr, SPIRV_U64(editor, ISub, span, one),
                                 SPIRV_U64(editor, BitwiseOr, place, term));
        *is_sound = SPIRV_BOOL(editor, LogicalAnd, *is_sound,
                               SPIRV_BOOL(editor, ULessThanEqual, all, most));
        *is_sound =
            SPIRV_BOOL(editor, LogicalAnd, *is_sound, SPIRV_BOOL(editor, IEqual, block_size, one));
        last = SPIRV_U64(editor, IAdd, last, term);
    }
    return last;
}
