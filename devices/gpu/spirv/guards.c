/* Makes each store to a buffer conditional on lying within its descriptor's range. That splits the
 * store's block in three. The `note` of the original label holds the label of the last part, which
 * OpPhi must name instead. */
#include "devices/gpu/spirv/tensor_layouts.h"

enum kind { NO_STORE, MATRIX_STORE, OTHER_STORE };

struct store {
    enum kind kind;
    struct spirv_path path;
    const uint32_t *array; /* the type of the runtime array that the path leads through */
};

static const uint32_t *integer_type(const struct spirv_module *module, uint32_t value)
{
    return spirv_type_of(module, value, SpvOpTypeInt);
}

static bool is_word(const struct spirv_module *module, uint32_t value)
{
    return spirv_operand(integer_type(module, value), 2) == 32;
}

static const uint32_t *type_step(const struct spirv_module *module, const uint32_t *type,
                                 uint32_t index)
{
    uint32_t member = spirv_opcode(type) == SpvOpTypeStruct ? spirv_constant(module, index) : 0;
    return spirv_id(module, member < UINT16_MAX ? spirv_operand(type, 2 + member) : 0)->definition;
}

static void store_find(const struct spirv_module *module, const uint32_t *at, struct store *store)
{
    struct spirv_accesses operands = spirv_accesses_of(at);
    struct spirv_path *path = &store->path;
    store->kind = NO_STORE;
    for (uint32_t i = operands.first; !store->kind && i <= operands.last_written; i++)
        if (spirv_path_find(module, spirv_operand(at, i), path) && spirv_is_buffer(path->storage))
            store->kind = spirv_opcode(at) == SpvOpCooperativeMatrixStoreKHR ||
                                  spirv_opcode(at) == SpvOpCooperativeMatrixStoreTensorNV
                              ? MATRIX_STORE
                              : OTHER_STORE;
    if (!store->kind)
        return;
    const uint32_t *block = spirv_definition(module, path->root_type, SpvOpTypeStruct);
    const uint32_t *member = path->count >= 2 ? type_step(module, block, path->indexes[0]) : NULL;
    bool has_array = path->is_from_variable && spirv_opcode(member) == SpvOpTypeRuntimeArray;
    store->array = has_array ? member : NULL;
}

static bool indexes_are_plain(const struct spirv_module *module, const struct store *store)
{
    const uint32_t *type = store->array;
    for (uint32_t i = 1; i < store->path.count; i++) {
        uint32_t opcode = spirv_opcode(type), index = store->path.indexes[i];
        bool has_bound = i == 1 || opcode == SpvOpTypeStruct || opcode == SpvOpTypeVector ||
                         (opcode == SpvOpTypeArray && integer_type(module, spirv_operand(type, 3)));
        if (!has_bound || !integer_type(module, index))
            return false;
        type = type_step(module, type, index);
    }
    return true;
}

static const uint32_t *matrix_of(const struct spirv_module *module, const uint32_t *store)
{
    return spirv_type_of(module, spirv_operand(store, 2), SpvOpTypeCooperativeMatrixKHR);
}

static bool can_guard(const struct spirv_module *module, const uint32_t *at,
                      const struct store *store)
{
    if (!store->array || !indexes_are_plain(module, store))
        return false;
    if (store->kind == OTHER_STORE)
        return spirv_opcode(at) == SpvOpStore;
    const uint32_t *matrix = matrix_of(module, at);
    if (store->path.count != 2 || !spirv_id(module, store->array[1])->array_stride ||
        !spirv_scalar_size(module, spirv_operand(matrix, 2)))
        return false;
    if (spirv_opcode(at) == SpvOpCooperativeMatrixStoreTensorNV)
        return spirv_shadows_want(module, spirv_operand(at, 3));
    return is_word(module, spirv_operand(matrix, 4)) && is_word(module, spirv_operand(matrix, 5)) &&
           is_word(module, spirv_operand(at, 3)) && is_word(module, spirv_operand(at, 4));
}

static bool *flag_for(struct gpu_spirv_guards *guards, enum kind kind)
{
    return kind == MATRIX_STORE ? &guards->on_matrices : &guards->on_others;
}

/* Clears the kinds that cannot all be guarded. Returns whether a store is left to guard. */
static bool guards_narrow(const struct spirv_module *module, struct gpu_spirv_guards *guards)
{
    struct gpu_spirv_guards present = {0}, in_block = {0};
    SPIRV_EACH (at, module->functions, module->end) {
        struct store store;
        store_find(module, at, &store);
        if (store.kind) {
            *flag_for(&present, store.kind) = *flag_for(&in_block, store.kind) = true;
            *flag_for(guards, store.kind) &= can_guard(module, at, &store);
        } else if (spirv_opcode(at) == SpvOpLabel) {
            in_block = (struct gpu_spirv_guards){0};
        } else if (spirv_opcode(at) == SpvOpLoopMerge) { /* a loop's header must stay whole */
            guards->on_matrices &= !in_block.on_matrices;
            guards->on_others &= !in_block.on_others;
        }
    }
    guards->on_matrices &= spirv_shadows_can_follow(module);
    return (guards->on_matrices && present.on_matrices) || (guards->on_others && present.on_others);
}

/* A negative index becomes a huge one. */
static uint32_t index_widen(struct spirv_editor *editor, uint32_t value)
{
    const uint32_t *type = integer_type(editor->module, value);
    if (spirv_operand(type, 2) == 64)
        return value;
    return spirv_value(editor, spirv_operand(type, 3) ? SpvOpSConvert : SpvOpUConvert, editor->u64,
                       SPIRV_WORDS(value));
}

static uint32_t array_length(struct spirv_editor *editor, const struct spirv_path *path)
{
    uint32_t member = spirv_constant(editor->module, path->indexes[0]);
    return SPIRV_U64(editor, UConvert,
                     SPIRV_VALUE(editor, ArrayLength, editor->u32, path->root, member));
}

static uint32_t indexes_fit(struct spirv_editor *editor, const struct store *store, uint32_t length)
{
    const struct spirv_path *path = &store->path;
    uint32_t fits = SPIRV_BOOL(editor, ULessThan, index_widen(editor, path->indexes[1]), length);
    const uint32_t *type = type_step(editor->module, store->array, path->indexes[1]);
    for (uint32_t i = 2; i < path->count; i++) {
        if (spirv_opcode(type) != SpvOpTypeStruct) {
            uint32_t count = spirv_opcode(type) == SpvOpTypeArray
                                 ? index_widen(editor, spirv_operand(type, 3))
                                 : spirv_u64(editor, spirv_operand(type, 3));
            uint32_t index = index_widen(editor, path->indexes[i]);
            fits =
                SPIRV_BOOL(editor, LogicalAnd, fits, SPIRV_BOOL(editor, ULessThan, index, count));
        }
        type = type_step(editor->module, type, path->indexes[i]);
    }
    return fits;
}

/* In bytes. The stride counts elements of the array, whatever the matrix consists of. */
static uint32_t strided_size(struct spirv_editor *editor, const uint32_t *at, uint32_t element_size,
                             uint32_t scalar_size)
{
    const uint32_t *matrix = matrix_of(editor->module, at);
    uint32_t rows = SPIRV_U64(editor, UConvert, matrix[4]);
    uint32_t columns = SPIRV_U64(editor, UConvert, matrix[5]);
    uint32_t by_rows =
        SPIRV_BOOL(editor, IEqual, at[3], spirv_u32(editor, SpvCooperativeMatrixLayoutRowMajorKHR));
    uint32_t lines = SPIRV_U64(editor, Select, by_rows, rows, columns);
    uint32_t width = SPIRV_U64(editor, Select, by_rows, columns, rows);
    uint32_t stride = SPIRV_U64(editor, IMul, SPIRV_U64(editor, UConvert, at[4]), element_size);
    uint32_t before = SPIRV_U64(editor, ISub, lines, spirv_u64(editor, 1));
    return SPIRV_U64(editor, IAdd, SPIRV_U64(editor, IMul, before, stride),
                     SPIRV_U64(editor, IMul, width, scalar_size));
}

static uint32_t store_fits(struct spirv_shadows *shadows, const uint32_t *at,
                           const struct store *store)
{
    struct spirv_editor *editor = shadows->editor;
    const struct spirv_module *module = editor->module;
    uint32_t length = array_length(editor, &store->path), fits = indexes_fit(editor, store, length);
    if (store->kind == OTHER_STORE)
        return fits;
    uint32_t element_size = spirv_u64(editor, spirv_id(module, store->array[1])->array_stride);
    uint32_t scalar_size = spirv_u64(editor, spirv_scalar_size(module, matrix_of(module, at)[2]));
    uint32_t size;
    if (spirv_opcode(at) == SpvOpCooperativeMatrixStoreKHR) {
        size = strided_size(editor, at, element_size, scalar_size);
    } else {
        uint32_t last = spirv_shadows_last_element(shadows, at[3], &fits);
        size = SPIRV_U64(editor, IAdd, SPIRV_U64(editor, IMul, last, scalar_size), scalar_size);
    }
    uint32_t left = SPIRV_U64(editor, ISub, length, index_widen(editor, store->path.indexes[1]));
    uint32_t room = SPIRV_U64(editor, IMul, left, element_size);
    return SPIRV_BOOL(editor, LogicalAnd, fits, SPIRV_BOOL(editor, ULessThanEqual, size, room));
}

static bool is_guarded(const struct spirv_module *module, const uint32_t *at,
                       struct gpu_spirv_guards *guards, struct store *store)
{
    store_find(module, at, store);
    return store->kind && *flag_for(guards, store->kind);
}

/* Takes two ids for each store, in order. Returns the first. */
static uint32_t labels_reserve(struct spirv_editor *editor, struct gpu_spirv_guards *guards)
{
    const struct spirv_module *module = editor->module;
    uint32_t first = editor->bound, label = 0;
    SPIRV_EACH (at, module->functions, module->end) {
        struct store store;
        if (spirv_opcode(at) == SpvOpLabel)
            label = at[1];
        if (is_guarded(module, at, guards, &store)) {
            spirv_new_id(editor);
            module->ids[label].note = spirv_new_id(editor);
        }
    }
    module->ids[0].note = 0;
    return first;
}

static void phi_write(struct spirv_editor *editor, const uint32_t *at)
{
    for (uint32_t i = 0; i < spirv_length(at); i++) {
        bool is_label = i >= 4 && i % 2 == 0 && spirv_definition(editor->module, at[i], SpvOpLabel);
        uint32_t word = is_label ? editor->module->ids[at[i]].note ?: at[i] : at[i];
        wire_bytes_add(&editor->code, &word, sizeof word);
    }
}

static void store_write(struct spirv_editor *editor, const uint32_t *at, uint32_t fits,
                        uint32_t inside)
{
    uint32_t after = inside + 1;
    spirv_add(&editor->code, SpvOpSelectionMerge, SPIRV_WORDS(after, SpvSelectionControlMaskNone));
    spirv_add(&editor->code, SpvOpBranchConditional, SPIRV_WORDS(fits, inside, after));
    spirv_add(&editor->code, SpvOpLabel, SPIRV_WORDS(inside));
    spirv_copy(editor, at);
    spirv_add(&editor->code, SpvOpBranch, SPIRV_WORDS(after));
    spirv_add(&editor->code, SpvOpLabel, SPIRV_WORDS(after));
}

static void functions_write(struct spirv_editor *editor, struct gpu_spirv_guards *guards)
{
    const struct spirv_module *module = editor->module;
    struct spirv_shadows shadows;
    spirv_shadows_start(&shadows, editor);
    uint32_t label = labels_reserve(editor, guards);
    SPIRV_EACH (at, module->functions, module->end) {
        struct store store;
        if (is_guarded(module, at, guards, &store)) {
            store_write(editor, at, store_fits(&shadows, at, &store), label);
            label += 2;
        } else if (spirv_opcode(at) == SpvOpPhi) {
            phi_write(editor, at);
        } else {
            spirv_copy(editor, at);
        }
        if (guards->on_matrices)
            spirv_shadows_follow(&shadows, at);
    }
}

bool gpu_spirv_guard_stores(const struct gpu_spirv_source *source, struct gpu_spirv_guards *guards,
                            struct wire_bytes *out, struct error *error)
{
    struct spirv_module module;
    if (!spirv_module_open(&module, source, error))
        return false;
    bool good = true;
    if (guards_narrow(&module, guards)) {
        struct spirv_editor editor;
        spirv_editor_start(&editor, &module);
        functions_write(&editor, guards);
        good = spirv_editor_finish(&editor, out, error);
        spirv_editor_free(&editor);
    }
    spirv_module_close(&module);
    return good;
}
