/* Restored memory that is written, freed and scanned between the steps of its promotion. */
#include "vmm/memory/promotion.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "host/descriptor.h"
#include "tests/unit/support/saved_memory.h"

enum { PAGE = HOST_PAGE_SIZE, BYTES = 33 << 20, PAGES = BYTES / PAGE };

struct guest {
    struct layer_files layers;
    struct memory memory;
    struct memory_scan scan;
    struct page_set written, freed; /* since the last scan */
    uint8_t *expected;
    unsigned seed;
};

/* The first byte of each page counts its writes. Some granules and some huge pages stay empty. */
static void guest_restore(struct guest *guest)
{
    struct error error;
    struct memory original = {0};
    struct memory_save save;
    guest->expected = calloc(1, BYTES);
    assert_true(memory_open(&original, BYTES, NULL, 0, &error));
    for (uint64_t at = 0; at < BYTES; at += MEMORY_GRANULE) {
        if (at / HOST_HUGE_PAGE % 7 == 5 || rand_r(&guest->seed) % 4 == 0)
            continue;
        memset(guest->expected + at, 1 + rand_r(&guest->seed) % 100, MEMORY_GRANULE);
        memcpy(original.base + at, guest->expected + at, MEMORY_GRANULE);
    }
    saved_memory_start(&save, &original, &guest->layers, -1, NULL);
    uv_file state = saved_memory_finish(&save);
    memory_close(&original);
    assert_true(saved_memory_open(&guest->memory, BYTES, state, &guest->layers, &error));
    descriptor_close(state);
    assert_true(page_set_init(&guest->written, PAGES, &error));
    assert_true(page_set_init(&guest->freed, PAGES, &error));
}

static void guest_close(struct guest *guest)
{
    memory_scan_free(&guest->scan);
    memory_close(&guest->memory);
    layer_files_close(&guest->layers);
    page_set_free(&guest->written);
    page_set_free(&guest->freed);
    free(guest->expected);
}

static void guest_run(struct guest *guest)
{
    for (unsigned steps = rand_r(&guest->seed) % 64; steps > 0; steps--) {
        uint64_t page = rand_r(&guest->seed) % PAGES, at = page * PAGE;
        if (rand_r(&guest->seed) % 16) {
            guest->memory.base[at] = ++guest->expected[at];
            page_set_add(&guest->written, page, 1);
            continue;
        }
        at -= at % MEMORY_GRANULE;
        assert_true(memory_discard(&guest->memory, at, MEMORY_GRANULE));
        memset(guest->expected + at, 0, MEMORY_GRANULE);
        page_set_add(&guest->freed, at / PAGE, MEMORY_GRANULE_PAGES);
    }
}

static bool has(const struct page_set *set, uint32_t page)
{
    return page_set_find(set, page, page + 1, true) == page;
}

/* Empty pages may be reported too: the host fills them around a write, and a save skips them. */
static void scan_finds_just_the_writes(struct guest *guest)
{
    struct error error;
    struct page_set *changed = &guest->freed; /* which the balloon reports itself */
    memory_scan_forget(&guest->scan, changed);
    page_set_add_all(&guest->written, changed);
    assert_true(memory_scan_run(&guest->scan, &guest->memory, changed, &error));
    for (uint32_t page = 0; page < PAGES; page++)
        if (has(&guest->written, page) || guest->expected[(uint64_t)page * PAGE])
            assert_int_equal(has(changed, page), has(&guest->written, page));
    page_set_fill(&guest->written, false);
    page_set_fill(&guest->freed, false);
}

static void promote(unsigned seed)
{
    struct guest guest = {.seed = seed};
    struct memory_promotion promotion = {0};
    guest_restore(&guest);
    assert_true(memory_promotion_start(&promotion, &guest.memory, &guest.scan, &(struct error){0}));
    guest_run(&guest);
    while (memory_promotion_prepare(&promotion)) {
        guest_run(&guest);
        memory_promotion_step(&promotion); /* which moves the pages, huge or not */
        assert_false(memory_is_backed(&guest.memory, promotion.offset, promotion.size));
        if (rand_r(&guest.seed) % 2)
            scan_finds_just_the_writes(&guest);
    }
    assert_false(memory_is_backed(&guest.memory, 0, BYTES - BYTES % HOST_HUGE_PAGE));
    guest_run(&guest);
    scan_finds_just_the_writes(&guest);
    assert_int_equal(memcmp(guest.memory.base, guest.expected, BYTES), 0);
    memory_promotion_free(&promotion);
    guest_close(&guest);
}

static void promotion_changes_no_byte_and_neither_hides_nor_invents_a_write(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 8; seed++)
        promote(seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(promotion_changes_no_byte_and_neither_hides_nor_invents_a_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
