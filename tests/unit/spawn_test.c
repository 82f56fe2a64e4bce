#include "host/spawn.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "host/lock.h"
#include "tests/unit/support/temporary.h"

struct spawner {
    uv_file output;
    _Atomic bool has_ended;
    unsigned started;
};

static void spawn_many(void *argument)
{
    struct spawner *spawner = argument;
    struct host_worker_options options = {"/bin/true", "", .output = spawner->output, .dump = -1};
    uv_loop_t loop;
    uv_loop_init(&loop);
    for (unsigned round = 0; round < 200; round++) {
        struct host_worker *worker = host_worker_spawn(&loop, &options, &(struct error){0});
        spawner->started += worker != NULL;
        host_worker_release(worker);
        uv_run(&loop, UV_RUN_DEFAULT);
    }
    uv_loop_close(&loop);
    spawner->has_ended = true;
}

static void a_worker_that_is_starting_keeps_no_closed_file_locked(void **state)
{
    (void)state;
    struct spawner spawner = {.output = temporary_file(NULL, 0)};
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", spawner.output);
    uv_thread_t thread;
    assert_int_equal(uv_thread_create(&thread, spawn_many, &spawner), 0);
    unsigned refusals = 0;
    while (!spawner.has_ended) {
        uv_file file = file_open(path, UV_FS_O_RDWR, &(struct error){0});
        refusals += file < 0 || !host_file_lock(file, true);
        file_close(file);
    }
    uv_thread_join(&thread);
    file_close(spawner.output);
    assert_int_equal(spawner.started, 200);
    assert_int_equal(refusals, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_that_is_starting_keeps_no_closed_file_locked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
