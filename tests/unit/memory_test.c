#include "devices/state_codec.h"
#include "tests/unit/support/temporary.h"
#include "vmm/memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { PAGE = HOST_PAGE_SIZE, RAM_SIZE = 8 << 20 };

struct chain {
    struct memory memory;
    uint64_t size;
    uv_file files[MACHINE_MAX_MEMORY_LAYERS];
    unsigned count;
    struct memory_table table;
};

static void table_fields(void *object, struct state *state)
{
    struct chain *chain = object;
    memory_table_fields(&chain->table, chain->size, state);
}

static struct chain chain_start(uint64_t size)
{
    struct chain chain = {.size = size};
    assert_true(memory_open(&chain.memory, size, NULL, 0, &(struct error){0}));
    return chain;
}

static void chain_close(struct chain *chain)
{
    memory_close(&chain->memory);
    while (chain->count > 0)
        descriptor_close(chain->files[--chain->count]);
}

/* Saves, and takes the table through its encoding. */
static bool chain_save(struct chain *chain, bool incremental, void (*tamper)(struct memory_table *),
                       struct error *error)
{
    uv_file file = temporary_file(NULL, 0);
    assert_true(memory_save(&chain->memory, file, incremental, &chain->table, error));
    memory_close(&chain->memory);
    if (!incremental)
        chain_close(chain);
    chain->files[chain->count++] = file;
    if (tamper)
        tamper(&chain->table);
    size_t size;
    uint8_t *bytes = state_save(table_fields, chain, &size, error);
    memory_table_free(&chain->table);
    bool loaded = state_load(table_fields, chain, bytes, size, error);
    free(bytes);
    chain->memory.table = chain->table;
    return loaded;
}

static bool chain_open(struct chain *chain, struct error *error)
{
    return memory_open(&chain->memory, chain->size, chain->files, chain->count, error);
}

static bool chain_verify(struct chain *chain, struct error *error)
{
    const _Atomic bool never = false;
    return memory_verify(&chain->memory, &never, error);
}

static void chain_cycle(struct chain *chain, bool incremental)
{
    struct error error;
    if (!chain_save(chain, incremental, NULL, &error) || !chain_open(chain, &error) ||
        !chain_verify(chain, &error))
        fail_msg("%s", error.message);
}

static uint64_t newest_layer_size(const struct chain *chain)
{
    return chain->memory.table.layers[chain->count - 1].size - MEMORY_GRANULE;
}

static void any_chain_of_saves_equals_a_plain_copy(void **state)
{
    (void)state;
    struct chain chain = chain_start(RAM_SIZE);
    uint8_t *expected = calloc(1, RAM_SIZE);
    unsigned seed = 7;
    for (unsigned round = 0; round < 24; round++) {
        for (unsigned step = 0; step < 20; step++) {
            size_t size = 1 + rand_r(&seed) % (step % 5 ? 2 * PAGE : 100 * PAGE);
            size_t at =
                step == 0 ? (RAM_SIZE - size) * (round % 2) : rand_r(&seed) % (RAM_SIZE - size);
            int byte = rand_r(&seed) % 3 ? rand_r(&seed) : 0;
            memset(expected + at, byte, size);
            memset(chain.memory.base + at, byte, size);
        }
        size_t first = rand_r(&seed) % (RAM_SIZE / MEMORY_GRANULE - 4) * MEMORY_GRANULE;
        assert_true(memory_discard(&chain.memory, first + 1, 4 * MEMORY_GRANULE));
        /* What a discard leaves is the host's choice, but it keeps to whole granules. */
        first += MEMORY_GRANULE;
        memcpy(expected + first, chain.memory.base + first, 3 * MEMORY_GRANULE);
        chain_cycle(&chain, round % 8 != 0);
        /* Some rounds leave the views untouched before the next save. */
        if (round % 3 != 1)
            assert_true(memcmp(chain.memory.base, expected, RAM_SIZE) == 0);
    }
    free(expected);
    chain_close(&chain);
}

static void only_what_is_used_or_changed_is_stored(void **state)
{
    (void)state;
#ifdef _WIN32
    print_message("skipped: on Windows every page counts as written, so each save is a full one\n");
    skip();
#endif
    struct chain chain = chain_start(UINT64_C(5) << 30);
    uint8_t *last = chain.memory.base + chain.size - (2 << 20);
    memset(chain.memory.base, 0, 1 << 20);
    memset(last, 1, 2 << 20);
    chain_cycle(&chain, false);
    assert_int_equal(newest_layer_size(&chain), 2 << 20);

    last = chain.memory.base + chain.size - (2 << 20);
    assert_int_equal(last[PAGE], 1);
    last[0] = 2;
    chain_cycle(&chain, true);
    assert_int_equal(newest_layer_size(&chain), PAGE);
    assert_int_equal(chain.memory.base[chain.size - (2 << 20)], 2);
    chain_close(&chain);
}

static void a_running_guest_never_changes_its_layers(void **state)
{
    (void)state;
    struct chain chain = chain_start(RAM_SIZE);
    memset(chain.memory.base, 1, RAM_SIZE);
    chain_cycle(&chain, false);
    memset(chain.memory.base, 2, RAM_SIZE);
    assert_true(chain_verify(&chain, &(struct error){0}));
    chain_close(&chain);
}

/* One extent too many, all of the same bytes in the file: they are copied instead. */
static void scattered_memory_stays_under_the_mapping_limit(void **state)
{
    (void)state;
    enum { EXTENTS = MEMORY_MAX_MAPPINGS + 1, PAGES = MEMORY_GRANULE / PAGE };
    struct error error;
    struct chain chain = chain_start((uint64_t)EXTENTS * MEMORY_GRANULE);
    memset(chain.memory.base, 9, MEMORY_GRANULE);
    assert_true(chain_save(&chain, false, NULL, &error));
    struct memory_table *table = &chain.memory.table;
    free(table->extents);
    table->extents = calloc(EXTENTS, sizeof *table->extents);
    for (table->extent_count = 0; table->extent_count < EXTENTS; table->extent_count++)
        table->extents[table->extent_count] =
            (struct memory_extent){table->extent_count * PAGES, PAGES, 0, PAGES};
    assert_true(chain_open(&chain, &error));
    bool copied;
    host_ram_find_written(chain.memory.ram, 0, 1, &copied);
    assert_true(copied);
    for (uint64_t at = 0; at < chain.size; at += MEMORY_GRANULE)
        assert_int_equal(chain.memory.base[at], 9);
    chain_close(&chain);
}

static void damage_anywhere_in_a_layer_is_found(void **state)
{
    (void)state;
    struct error error;
    struct chain chain = chain_start(RAM_SIZE);
    memset(chain.memory.base, 1, 5 * MEMORY_GRANULE);
    chain_cycle(&chain, false);
    for (uint64_t at = 0; at < 6 * MEMORY_GRANULE; at += 1285) {
        temporary_flip_bit(chain.files[0], at, at % 8);
        assert_false(chain_verify(&chain, &error));
        assert_string_equal(error.code, "state_damaged");
        temporary_flip_bit(chain.files[0], at, at % 8);
    }
    assert_true(chain_verify(&chain, &error));
    chain_close(&chain);
}

static void a_short_or_foreign_layer_is_never_mapped(void **state)
{
    (void)state;
    struct error error;
    struct chain chain = chain_start(RAM_SIZE), other = chain_start(RAM_SIZE);
    chain.memory.base[0] = other.memory.base[0] = 1;
    assert_true(chain_save(&chain, false, NULL, &error) && chain_save(&other, false, NULL, &error));
    assert_false(memory_open(&chain.memory, RAM_SIZE, other.files, 1, &error));
    assert_non_null(strstr(error.message, "another saved state"));
    assert_false(memory_open(&chain.memory, RAM_SIZE, NULL, 0, &error));
    temporary_resize(chain.files[0], 2 * MEMORY_GRANULE - 1);
    assert_false(chain_open(&chain, &error));
    assert_string_equal(error.code, "state_truncated");
    chain_close(&chain);
    chain_close(&other);
}

static void past_the_memory(struct memory_table *table)
{
    table->extents[1].page = RAM_SIZE / PAGE - 1;
}

static void past_the_layer(struct memory_table *table)
{
    table->extents[1].file_page++;
}

static void in_no_layer(struct memory_table *table)
{
    table->extents[0].layer = 1;
}

static void overlapping(struct memory_table *table)
{
    table->extents[1].page = 1;
}

static void extents_out_of_bounds_are_refused(void **state)
{
    (void)state;
    void (*tampers[])(struct memory_table *) = {past_the_memory, past_the_layer, in_no_layer,
                                                overlapping};
    for (size_t i = 0; i < sizeof tampers / sizeof *tampers; i++) {
        struct error error;
        struct chain chain = chain_start(RAM_SIZE);
        chain.memory.base[0] = chain.memory.base[RAM_SIZE / 2] = 1;
        assert_false(chain_save(&chain, false, tampers[i], &error));
        assert_non_null(strstr(error.message, "a memory extent"));
        chain_close(&chain);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_chain_of_saves_equals_a_plain_copy),
        cmocka_unit_test(only_what_is_used_or_changed_is_stored),
        cmocka_unit_test(a_running_guest_never_changes_its_layers),
        cmocka_unit_test(scattered_memory_stays_under_the_mapping_limit),
        cmocka_unit_test(damage_anywhere_in_a_layer_is_found),
        cmocka_unit_test(a_short_or_foreign_layer_is_never_mapped),
        cmocka_unit_test(extents_out_of_bounds_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
