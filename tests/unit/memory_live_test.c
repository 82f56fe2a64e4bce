/* Live copies against an engine whose guest is whatever the test says. */
#include "tests/unit/support/drive.h"
#include "tests/unit/support/saved_memory.h"
#include "tests/unit/support/temporary.h"
#include "vmm/memory/live.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { PAGE = HOST_PAGE_SIZE, PAGES = 2 * MEMORY_LIVE_LAST_PAGES };

struct guest {
    struct engine engine;
    uv_sem_t kicked;
    struct memory memory;
    struct memory_history history;
    struct memory_save save;
    struct block *disks[MACHINE_MAX_DISKS];
    unsigned rounds;
    uint32_t (*pages_written)(const struct guest *guest); /* between two collections */
};

static enum engine_stop run(struct engine *engine, unsigned cpu, struct error *error)
{
    (void)cpu, (void)error;
    uv_sem_wait(&((struct guest *)engine)->kicked);
    return ENGINE_KICKED;
}

static void kick(struct engine *engine, unsigned cpu)
{
    (void)cpu;
    uv_sem_post(&((struct guest *)engine)->kicked);
}

static bool track_writes(struct engine *engine, uint64_t address, bool on, struct error *error)
{
    (void)engine, (void)address, (void)on, (void)error;
    return true;
}

/* Every third write is a device's, and every fifth brings a page back to zero. */
static bool collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                           struct error *error)
{
    (void)address, (void)error;
    struct guest *guest = (struct guest *)engine;
    memset(pages, 0, PAGES / 8);
    for (uint32_t i = 0, count = guest->pages_written(guest); i < count; i++) {
        uint64_t page = (i + 1000 * guest->rounds) % PAGES;
        guest->memory.base[page * PAGE + 9] = (i + guest->rounds) % 5;
        if (i % 3)
            pages[page / 64] |= UINT64_C(1) << page % 64;
        else
            memory_history_note(&guest->history, page * PAGE + 9, 1);
    }
    guest->rounds++;
    return true;
}

/* Returns how hard it throttled, and in `staged` how many pages it had put aside by the pause. */
static unsigned live_copy_equals_the_memory(uint32_t (*pages_written)(const struct guest *),
                                            struct block *disk, uint32_t *staged)
{
    static const struct engine_ops ops = {
        .run = run, .kick = kick, .track_writes = track_writes, .collect_writes = collect_writes};
    struct error error;
    struct layer_files layers = {0};
    struct guest guest = {.engine = {&ops}, .disks = {disk}, .pages_written = pages_written};
    uv_sem_init(&guest.kicked, 0);
    assert_true(memory_open(&guest.memory, (uint64_t)PAGES * PAGE, NULL, 0, &error));
    assert_true(memory_history_start(&guest.history, &guest.engine, &guest.memory,
                                     (struct memory_history_options){.may_log = true}, &error));
    saved_memory_start(&guest.save, &guest.memory, &layers, -1, NULL);
    struct memory_live live = {.save = &guest.save,
                               .history = &guest.history,
                               .disks = guest.disks,
                               .vcpus = vcpus_create(&guest.engine, 1, NULL, NULL, &error)};
    vcpus_run(live.vcpus);
    assert_true(memory_live_copy(&live, &error));
    vcpus_park(live.vcpus);
    memory_live_end(&live);
    *staged = guest.save.stage.count;
    assert_true(memory_history_collect(&guest.history, &guest.save.wanted, &error));
    uv_file state = saved_memory_finish(&guest.save);

    saved_memory_expect(state, &layers, guest.memory.base, guest.memory.size);
    uint64_t size;
    assert_true(descriptor_size(layers.files[0], &size, "", &error));
    assert_true(size <= guest.memory.size / 16 * 17); /* each page once, however often written */
    descriptor_close(state);
    layer_files_close(&layers);
    vcpus_destroy(live.vcpus);
    memory_history_free(&guest.history);
    memory_close(&guest.memory);
    uv_sem_destroy(&guest.kicked);
    return live.throttle;
}

static uint32_t few(const struct guest *guest)
{
    (void)guest;
    return 700;
}

static uint32_t all_until_the_disk_is_spared(const struct guest *guest)
{
    return guest->save.stage.count > 0 ? 700 : PAGES;
}

static uint32_t always_all(const struct guest *guest)
{
    (void)guest;
    return PAGES;
}

static void a_calm_guest_is_never_throttled(void **state)
{
    (void)state;
    uint32_t staged;
    assert_int_equal(live_copy_equals_the_memory(few, NULL, &staged), 0);
    assert_int_equal(staged, 0);
}

static void pages_that_the_disk_cannot_keep_up_with_go_to_memory(void **state)
{
    (void)state;
    uint32_t staged;
    assert_int_not_equal(live_copy_equals_the_memory(all_until_the_disk_is_spared, NULL, &staged),
                         0);
    assert_true(staged > MEMORY_LIVE_LAST_PAGES);
}

static void it_ends_even_if_nothing_helps(void **state)
{
    (void)state;
    uint32_t staged;
    assert_int_not_equal(live_copy_equals_the_memory(always_all, NULL, &staged), 0);
}

struct slow_flush {
    struct block_request request;
    struct drive *drive;
    uv_barrier_t drive_is_held;
    _Atomic bool finished, repeats;
};

static void hold_the_drive(void *argument)
{
    struct slow_flush *flush = argument;
    uv_mutex_lock(&flush->drive->lock);
    uv_barrier_wait(&flush->drive_is_held);
    uv_sleep(1000);
    uv_mutex_unlock(&flush->drive->lock);
}

static void on_flushed(void *owner, struct block_request *request)
{
    struct slow_flush *flush = owner;
    flush->finished = true;
    if (flush->repeats)
        block_submit(request->block, request);
}

static void a_slow_flush_ends_before_the_pause_though_more_follow(void **state)
{
    (void)state;
    struct slow_flush flush = {
        .request = {.operation = BLOCK_FLUSH, .finished = on_flushed, .owner = &flush},
        .drive = drive_create(NULL, PAGE, BLOCK_SECTOR_SIZE),
        .repeats = true};
    struct block *disk = drive_open_disk(flush.drive, (struct block_config){0});
    uv_thread_t holder;
    uv_barrier_init(&flush.drive_is_held, 2);
    uv_thread_create(&holder, hold_the_drive, &flush);
    uv_barrier_wait(&flush.drive_is_held);
    assert_false(block_submit(disk, &flush.request));

    uint32_t staged;
    assert_int_equal(live_copy_equals_the_memory(few, disk, &staged), 0);
    bool finished_in_time = flush.finished;
    flush.repeats = false;
    uv_thread_join(&holder);
    block_close(disk);
    drive_destroy(flush.drive);
    uv_barrier_destroy(&flush.drive_is_held);
    assert_true(finished_in_time);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_calm_guest_is_never_throttled),
        cmocka_unit_test(pages_that_the_disk_cannot_keep_up_with_go_to_memory),
        cmocka_unit_test(it_ends_even_if_nothing_helps),
        cmocka_unit_test(a_slow_flush_ends_before_the_pause_though_more_follow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
