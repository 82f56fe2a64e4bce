#include "tests/unit/support/saved_memory.h"
#include "tests/unit/support/temporary.h"
#include "vmm/saved.h"
#include "vmm/state_file.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { PAGE = HOST_PAGE_SIZE, RAM_SIZE = 4 << 20, MAX_STATES = 64 };

/* A memory with all the states that were saved of it. */
struct tree {
    struct memory memory;
    struct page_set written; /* since `current` */
    struct layer_files layers;
    uv_file states[MAX_STATES];
    unsigned count;
    int current;
    unsigned seed;
};

static struct tree tree_start(uint64_t size)
{
    struct tree tree = {.current = -1, .seed = 7};
    assert_true(memory_open(&tree.memory, size, NULL, 0, &(struct error){0}));
    assert_true(page_set_init(&tree.written, size / PAGE, &(struct error){0}));
    return tree;
}

static void tree_close(struct tree *tree)
{
    memory_close(&tree->memory);
    page_set_free(&tree->written);
    layer_files_close(&tree->layers);
    while (tree->count > 0)
        descriptor_close(tree->states[--tree->count]);
}

static void tree_write(struct tree *tree, uint64_t at, int byte, size_t size)
{
    memset(tree->memory.base + at, byte, size);
    page_set_add(&tree->written, at / PAGE, (at + size - 1) / PAGE + 1 - at / PAGE);
}

static void tree_start_save(struct tree *tree, struct memory_save *save)
{
    bool first = tree->current < 0;
    saved_memory_start(save, &tree->memory, &tree->layers, first ? -1 : tree->states[tree->current],
                       first ? NULL : &tree->written);
}

static uv_file tree_finish_save(struct tree *tree, struct memory_save *save)
{
    page_set_fill(&tree->written, false);
    tree->current = (int)tree->count;
    return tree->states[tree->count++] = saved_memory_finish(save);
}

static uv_file tree_save(struct tree *tree)
{
    struct memory_save save;
    tree_start_save(tree, &save);
    return tree_finish_save(tree, &save);
}

static bool tree_restore(struct tree *tree, unsigned index, struct error *error)
{
    uint64_t size = tree->written.word_count * 64 * PAGE;
    memory_close(&tree->memory);
    page_set_fill(&tree->written, false);
    tree->current = (int)index;
    return saved_memory_open(&tree->memory, size, tree->states[index], &tree->layers, error);
}

static struct saved_description describe(uv_file state)
{
    struct saved_description description;
    assert_true(saved_describe(state, &description, &(struct error){0}));
    return description;
}

static uint64_t own_size(uv_file state)
{
    struct saved_description description = describe(state);
    return description.layers[description.layer_count - 1].size - MEMORY_GRANULE;
}

/* Merges some layers for all the states that are left, and forgets the old files. */
static void tree_merge(struct tree *tree, unsigned first_layer, unsigned layer_count)
{
    struct error error;
    struct saved_rewrite rewrites[MAX_STATES];
    unsigned count = 0;
    for (unsigned i = 0; i < tree->count; i++)
        if (tree->states[i] >= 0)
            rewrites[count++] = (struct saved_rewrite){tree->states[i], temporary_file(NULL, 0)};
    uv_file merged = temporary_file(NULL, 0), *old = tree->layers.files + first_layer;
    if (!saved_merge(old, layer_count, rewrites, count, merged, &error))
        fail_msg("%s", error.message);
    for (unsigned i = 0, next = 0; i < tree->count; i++) {
        descriptor_close(tree->states[i]);
        tree->states[i] = tree->states[i] >= 0 ? rewrites[next++].to : -1;
    }
    for (unsigned i = 0; i < layer_count; i++)
        descriptor_close(old[i]);
    old[0] = merged;
    tree->layers.count -= layer_count - 1;
    memmove(old + 1, old + layer_count, (tree->layers.count - first_layer - 1) * sizeof *old);
}

static void scribble(struct tree *tree)
{
    for (unsigned step = 0; step < 20; step++) {
        size_t size = 1 + rand_r(&tree->seed) % (step % 7 ? 2 * PAGE : 200 * PAGE);
        size_t at = step == 0 ? (RAM_SIZE - size) * (tree->count % 2)
                              : (size_t)rand_r(&tree->seed) * 131 % (RAM_SIZE - size);
        tree_write(tree, at, rand_r(&tree->seed) % 3 ? rand_r(&tree->seed) : 0, size);
    }
    /* What a discard leaves is the host's choice, but it keeps to whole granules. */
    size_t first = rand_r(&tree->seed) % (RAM_SIZE / MEMORY_GRANULE - 4) * MEMORY_GRANULE;
    assert_true(memory_discard(&tree->memory, first + 1, 4 * MEMORY_GRANULE));
    page_set_add(&tree->written, first / PAGE + MEMORY_GRANULE_PAGES, 3 * MEMORY_GRANULE_PAGES);
}

static void any_tree_of_saves_restores_and_merges_equals_plain_copies(void **state)
{
    (void)state;
    struct tree tree = tree_start(RAM_SIZE);
    uint8_t *copies[MAX_STATES] = {0};
    while (tree.count < 24) {
        scribble(&tree);
        tree_save(&tree);
        copies[tree.current] = memcpy(malloc(RAM_SIZE), tree.memory.base, RAM_SIZE);
        unsigned other = rand_r(&tree.seed) % tree.count, action = rand_r(&tree.seed) % 4;
        if (action == 0 && tree.states[other] >= 0)
            assert_true(tree_restore(&tree, other, &(struct error){0}));
        if (action == 1 && (int)other != tree.current) {
            descriptor_close(tree.states[other]);
            tree.states[other] = -1;
            unsigned first = rand_r(&tree.seed) % tree.layers.count;
            tree_merge(&tree, first, 1 + rand_r(&tree.seed) % (tree.layers.count - first));
        }
    }
    for (unsigned i = 0; i < tree.count; i++) {
        if (tree.states[i] >= 0)
            saved_memory_expect(tree.states[i], &tree.layers, copies[i], RAM_SIZE);
        free(copies[i]);
    }
    tree_close(&tree);
}

static void only_what_is_used_or_changed_is_stored(void **state)
{
    (void)state;
    struct tree tree = tree_start(16 * RAM_SIZE);
    uint64_t last = tree.memory.size - (2 << 20);
    tree_write(&tree, 0, 0, 1 << 20);
    tree_write(&tree, last, 1, 2 << 20);
    assert_int_equal(own_size(tree_save(&tree)), 2 << 20);
    tree_write(&tree, last, 2, 1);
    assert_int_equal(own_size(tree_save(&tree)), PAGE);
    assert_true(tree_restore(&tree, 0, &(struct error){0}));
    assert_int_equal(own_size(tree_save(&tree)), 0);
    tree_close(&tree);
}

static void a_merge_frees_what_only_removed_states_used(void **state)
{
    (void)state;
    struct tree tree = tree_start(RAM_SIZE);
    tree_write(&tree, 0, 1, 2 << 20);
    tree_save(&tree);
    for (unsigned page = 1; page < 512; page += 2)
        tree_write(&tree, page * PAGE, 2, 1);
    tree_save(&tree);
    descriptor_close(tree.states[0]);
    tree.states[0] = -1;
    tree_merge(&tree, 0, 2);
    assert_int_equal(describe(tree.states[1]).layer_count, 1);
    assert_int_equal(own_size(tree.states[1]), 2 << 20);
    saved_memory_expect(tree.states[1], &tree.layers, tree.memory.base, RAM_SIZE);
    assert_true(tree_restore(&tree, 1, &(struct error){0}));
    assert_int_equal(tree.memory.table.extent_count, 1);
    tree_close(&tree);
}

static void long_chains_keep_few_layers(void **state)
{
    (void)state;
    struct tree tree = tree_start(RAM_SIZE);
    tree_write(&tree, 0, 0xff, RAM_SIZE);
    for (unsigned i = 0; i < MACHINE_MAX_MEMORY_LAYERS + 4; i++) {
        tree_write(&tree, i * 3 * PAGE, (int)i, 1);
        uv_file saved = tree_save(&tree);
        assert_true(describe(saved).layer_count <= MEMORY_CHAIN_LIMIT);
        assert_true(i == 0 || own_size(saved) <= 3 * PAGE);
    }
    saved_memory_expect(tree.states[tree.current], &tree.layers, tree.memory.base, RAM_SIZE);
    tree_close(&tree);
}

/* Every other page, in a child, over a parent that has every third page of its own. */
static void memory_too_scattered_to_map_is_copied(void **state)
{
    (void)state;
    enum { PAGES = 2 * MEMORY_MAX_MAPPINGS };
    struct tree tree = tree_start((uint64_t)PAGES * PAGE);
    for (unsigned step = 3; step > 1; step--) {
        for (unsigned page = 0; page < PAGES; page += step)
            tree_write(&tree, page * PAGE, (int)(page % 255 + 1), step);
        tree_save(&tree);
    }
    saved_memory_expect(tree.states[1], &tree.layers, tree.memory.base, tree.memory.size);
    tree_close(&tree);
}

struct bulk {
    void *context;
    uint8_t *bytes;
    uint64_t size;
};

static void bulk_fields(void *object, struct state *state)
{
    struct bulk *bulk = object;
    state_set_bulk_store(state, &memory_bulk_store, bulk->context);
    state_bulk(state, 1, bulk->bytes, bulk->size);
}

static void bulk_data_is_shared_with_the_parent_merged_and_checked(void **state)
{
    (void)state;
    enum { SIZE = 2 * MEMORY_PIECE_SIZE + 5 };
    struct error error;
    struct tree tree = tree_start(RAM_SIZE);
    uint8_t *bytes = malloc(SIZE), *loaded = malloc(SIZE), *records = NULL;
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = i % 251;
    size_t size;
    for (unsigned round = 0; round < 2; round++) {
        struct memory_save save;
        bytes[SIZE - 1]++;
        free(records);
        tree_start_save(&tree, &save);
        records = state_save(bulk_fields, &(struct bulk){&save, bytes, SIZE}, &size, &error);
        assert_true(size < 100);
        assert_int_equal(own_size(tree_finish_save(&tree, &save)), round ? PAGE : SIZE - 5 + PAGE);
    }
    tree_merge(&tree, 0, 2);
    assert_true(tree_restore(&tree, 1, &error));
    struct bulk target = {&tree.memory, loaded, SIZE};
    assert_true(state_load(bulk_fields, &target, records, size, &error));
    assert_true(memcmp(loaded, bytes, SIZE) == 0);

    temporary_flip_bit(tree.layers.files[0], MEMORY_PIECE_SIZE, 1);
    assert_false(state_load(bulk_fields, &target, records, size, &error));
    assert_int_equal(error.code, ERR_STATE_DAMAGED);
    target.size--;
    assert_false(state_load(bulk_fields, &target, records, size, &error));
    assert_int_equal(error.code, ERR_STATE_INVALID);
    free(records);
    free(loaded);
    free(bytes);
    tree_close(&tree);
}

static void damage_anywhere_in_a_layer_is_found_and_never_merged(void **state)
{
    (void)state;
    struct error error;
    struct tree tree = tree_start(RAM_SIZE);
    tree_write(&tree, 0, 1, 5 * MEMORY_GRANULE);
    uv_file saved = tree_save(&tree), layer = tree.layers.files[0];
    assert_true(tree_restore(&tree, 0, &error));
    tree_write(&tree, 0, 2, RAM_SIZE); /* a guest's writes never reach it */
    struct saved_rewrite rewrite = {saved, layer_files_add(&tree.layers)};
    uv_file merged = layer_files_add(&tree.layers);
    for (uint64_t at = 0; at < 6 * MEMORY_GRANULE; at += 1285) {
        temporary_flip_bit(layer, at, at % 8);
        assert_false(saved_verify_layer(saved, layer, &error));
        assert_int_equal(error.code, ERR_STATE_DAMAGED);
        assert_false(saved_merge(&layer, 1, &rewrite, 1, merged, &error));
        temporary_flip_bit(layer, at, at % 8);
    }
    assert_true(saved_verify_layer(saved, layer, &error));
    tree_close(&tree);
}

static void a_short_or_foreign_layer_is_never_mapped(void **state)
{
    (void)state;
    struct error error;
    struct memory memory;
    struct tree tree = tree_start(RAM_SIZE), other = tree_start(RAM_SIZE);
    tree_write(&tree, 0, 1, 1);
    tree_write(&other, 0, 1, 1);
    tree_save(&tree);
    assert_false(saved_memory_open(&memory, RAM_SIZE, tree_save(&other), &tree.layers, &error));
    memory_close(&memory);
    assert_non_null(strstr(error.message, "another saved state"));
    assert_false(saved_verify_layer(other.states[0], tree.layers.files[0], &error));
    temporary_resize(tree.layers.files[0], 2 * MEMORY_GRANULE - 1);
    assert_false(tree_restore(&tree, 0, &error));
    assert_int_equal(error.code, ERR_STATE_TRUNCATED);
    tree_close(&tree);
    tree_close(&other);
}

static void extents_out_of_bounds_are_refused(void **state)
{
    (void)state;
    enum { FIRST = MEMORY_GRANULE_PAGES };
    const struct memory_extent seconds[] = {
        {8, 2, 0, FIRST + 2},                   /* the only good one */
        {RAM_SIZE / PAGE - 1, 2, 0, FIRST + 2}, /* past the memory */
        {8, 2, 0, FIRST + 3},                   /* past the layer */
        {8, 2, 0, FIRST - 1},                   /* in its header */
        {8, 2, 1, FIRST + 2},                   /* in no layer */
        {1, 2, 0, FIRST + 2},                   /* overlapping */
    };
    for (size_t i = 0; i < sizeof seconds / sizeof *seconds; i++) {
        struct error error;
        struct memory_extent extents[] = {{0, 2, 0, FIRST}, seconds[i]};
        struct memory_table loaded = {0}, table = {.layer_count = 1,
                                                   .layers = {{.size = (FIRST + 4) * PAGE}},
                                                   .extent_count = 2,
                                                   .extents = extents};
        uv_file file = temporary_file(NULL, 0);
        assert_true(state_file_save(file, NULL, 0, &table, &error));
        assert_int_equal(state_file_load_table(file, RAM_SIZE, &loaded, NULL, NULL, &error),
                         i == 0);
        assert_true(i == 0 || strstr(error.message, "a memory extent"));
        memory_table_free(&loaded);
        descriptor_close(file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_tree_of_saves_restores_and_merges_equals_plain_copies),
        cmocka_unit_test(only_what_is_used_or_changed_is_stored),
        cmocka_unit_test(a_merge_frees_what_only_removed_states_used),
        cmocka_unit_test(long_chains_keep_few_layers),
        cmocka_unit_test(memory_too_scattered_to_map_is_copied),
        cmocka_unit_test(bulk_data_is_shared_with_the_parent_merged_and_checked),
        cmocka_unit_test(damage_anywhere_in_a_layer_is_found_and_never_merged),
        cmocka_unit_test(a_short_or_foreign_layer_is_never_mapped),
        cmocka_unit_test(extents_out_of_bounds_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
