/* The history against an engine whose log is as the test says: always on, costly or refused. */
#include "vmm/memory/history.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { PAGE = HOST_PAGE_SIZE, PAGES = 1024, BYTES = PAGES * PAGE, STATES = 4 };

struct guest {
    struct engine engine;
    struct engine_ops ops;
    bool refuses, is_logging;
    uint64_t log[PAGES / 64];
    struct memory memory;
    struct memory_history history;
    struct page_set collected;
    unsigned saves;
    uint8_t saved[STATES][PAGES]; /* the one byte of each page that changes */
};

static bool track_writes(struct engine *engine, uint64_t address, bool on, struct error *error)
{
    (void)address;
    struct guest *guest = (struct guest *)engine;
    if (on && guest->refuses)
        return error_set(error, ERR_ENGINE_FAILED, "the test's engine has no log");
    guest->is_logging = on;
    memset(guest->log, 0, sizeof guest->log);
    return true;
}

static bool collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                           struct error *error)
{
    (void)address, (void)error;
    struct guest *guest = (struct guest *)engine;
    assert_true(guest->is_logging);
    memcpy(pages, guest->log, sizeof guest->log);
    memset(guest->log, 0, sizeof guest->log);
    return true;
}

static struct guest *guest_create(bool has_costly_log, bool refuses)
{
    struct error error;
    struct guest *guest = calloc(1, sizeof *guest);
    guest->ops = (struct engine_ops){.has_costly_log = has_costly_log,
                                     .track_writes = track_writes,
                                     .collect_writes = collect_writes};
    guest->engine.ops = &guest->ops;
    guest->refuses = refuses;
    assert_true(memory_open(&guest->memory, BYTES, NULL, 0, &error));
    assert_true(page_set_init(&guest->collected, PAGES, &error));
    assert_true(memory_history_start(&guest->history, &guest->engine, &guest->memory,
                                     (struct memory_history_options){true, true}, &error));
    return guest;
}

static void guest_destroy(struct guest *guest)
{
    memory_history_free(&guest->history);
    page_set_free(&guest->collected);
    memory_close(&guest->memory);
    free(guest);
}

static uint8_t *byte_of(struct guest *guest, uint64_t page)
{
    return guest->memory.base + page * PAGE + page;
}

static void guest_write(struct guest *guest, unsigned page, uint8_t value)
{
    *byte_of(guest, page) = value;
    guest->log[page / 64] |= (uint64_t)guest->is_logging << page % 64;
}

static void collect(struct guest *guest)
{
    assert_true(memory_history_collect(&guest->history, &guest->collected, &(struct error){0}));
}

static struct memory_id id_of(unsigned save)
{
    struct memory_id id = {0};
    memcpy(&id, &save, sizeof save);
    return id;
}

static const struct page_set *since(struct guest *guest, unsigned save)
{
    return memory_history_since(&guest->history, id_of(save));
}

/* Checks that the history has every page that differs from one of the latest states. */
static void save(struct guest *guest)
{
    collect(guest);
    for (unsigned old = guest->saves > STATES ? guest->saves - STATES : 0; old < guest->saves;
         old++)
        for (unsigned page = 0; page < PAGES; page++)
            if (*byte_of(guest, page) != guest->saved[old % STATES][page] &&
                page_set_find(since(guest, old), page, page + 1, true) != page)
                fail_msg("save %u lacks page %u, changed since %u", guest->saves, page, old);
    for (unsigned page = 0; page < PAGES; page++)
        guest->saved[guest->saves % STATES][page] = *byte_of(guest, page);
    assert_true(memory_history_mark(&guest->history, id_of(guest->saves++), &(struct error){0}));
}

/* With few pages and values, pages often return to what an earlier scan saw. */
static void run_a_little(struct guest *guest, unsigned *seed)
{
    for (unsigned steps = rand_r(seed) % 24; steps > 0; steps--) {
        uint64_t page = (uint64_t)(rand_r(seed) % 16) * 61, granule = page * PAGE / MEMORY_GRANULE;
        unsigned kind = rand_r(seed) % 16;
        if (kind == 0) {
            assert_true(memory_discard(&guest->memory, granule * MEMORY_GRANULE, MEMORY_GRANULE));
            memory_history_note(&guest->history, granule * MEMORY_GRANULE, MEMORY_GRANULE);
        } else if (kind < 3) {
            *byte_of(guest, page) = rand_r(seed) % 3;
            memory_history_note(&guest->history, page * PAGE + page, 1);
        } else {
            guest_write(guest, page, rand_r(seed) % 3);
        }
    }
}

static void no_change_is_missed(bool has_costly_log, bool refuses)
{
    unsigned seed = 16;
    struct guest *guest = guest_create(has_costly_log, refuses);
    for (unsigned round = 0; round < 150; round++) {
        run_a_little(guest, &seed);
        if (rand_r(&seed) % 2 && memory_history_hold_log(&guest->history)) {
            for (unsigned copies = rand_r(&seed) % 3; copies > 0; copies--) {
                collect(guest);
                run_a_little(guest, &seed);
            }
        }
        if (rand_r(&seed) % 4) /* the rest are cancelled */
            save(guest);
        memory_history_release_log(&guest->history);
        assert_int_equal(guest->is_logging, !has_costly_log && !refuses);
    }
    guest_destroy(guest);
}

static void a_lasting_log_misses_no_change(void **state)
{
    (void)state;
    no_change_is_missed(false, false);
}

static void a_log_for_live_snapshots_alone_misses_no_change(void **state)
{
    (void)state;
    no_change_is_missed(true, false);
}

static void without_any_log_no_change_is_missed(void **state)
{
    (void)state;
    no_change_is_missed(false, true);
}

static void without_a_log_a_child_still_holds_only_what_changed(void **state)
{
    (void)state;
    struct guest *guest = guest_create(true, false);
    for (unsigned page = 0; page < PAGES; page++)
        guest_write(guest, page, 1);
    save(guest);
    guest_write(guest, 7, 2);
    guest_write(guest, 700, 2);
    guest_write(guest, 701, 1);
    collect(guest);
    assert_int_equal(page_set_count(since(guest, 0)), 2);
    guest_destroy(guest);
}

static void only_a_lasting_log_knows_all_that_was_ever_written(void **state)
{
    (void)state;
    struct guest *lasting = guest_create(false, false), *costly = guest_create(true, false);
    guest_write(lasting, 5, 1);
    save(lasting);
    memory_history_note(&lasting->history, PAGE - 1, 2);
    save(lasting);
    assert_int_equal(page_set_count(memory_history_ever(&lasting->history)), 3);
    assert_null(memory_history_ever(&costly->history));
    guest_destroy(lasting);
    guest_destroy(costly);
}

static void discarded_pages_are_zero_and_take_writes_again(void **state)
{
    (void)state;
    struct guest *guest = guest_create(false, false);
    memset(guest->memory.base, 1, BYTES);
    assert_true(memory_discard(&guest->memory, MEMORY_GRANULE, BYTES - 2 * MEMORY_GRANULE));
    guest_write(guest, 100, 2);
    for (unsigned page = 0; page < PAGES; page++) {
        bool kept = page < MEMORY_GRANULE_PAGES || page >= PAGES - MEMORY_GRANULE_PAGES;
        assert_int_equal(*byte_of(guest, page), page == 100 ? 2 : kept);
    }
    guest_destroy(guest);
}

static void discard_many_times(void *memory)
{
    for (unsigned round = 0; round < 2000; round++)
        memory_discard(memory, 0, MEMORY_GRANULE);
}

static void a_device_may_touch_a_page_while_it_is_discarded(void **state)
{
    (void)state;
    struct guest *guest = guest_create(false, false);
    volatile uint8_t *byte = byte_of(guest, 1);
    uv_thread_t balloon;
    assert_int_equal(uv_thread_create(&balloon, discard_many_times, &guest->memory), 0);
    for (unsigned round = 0; round < 20000000; round++)
        *byte = 1;
    uv_thread_join(&balloon);
    *byte = 2;
    assert_int_equal(*byte, 2);
    guest_destroy(guest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lasting_log_misses_no_change),
        cmocka_unit_test(a_log_for_live_snapshots_alone_misses_no_change),
        cmocka_unit_test(without_any_log_no_change_is_missed),
        cmocka_unit_test(without_a_log_a_child_still_holds_only_what_changed),
        cmocka_unit_test(only_a_lasting_log_knows_all_that_was_ever_written),
        cmocka_unit_test(discarded_pages_are_zero_and_take_writes_again),
        cmocka_unit_test(a_device_may_touch_a_page_while_it_is_discarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
