/* A worker for a test of the host. It is started, confined and spoken to as a VM's is, but ends
 * with the daemon, and is killed when it makes no progress. */
#pragma once

#include "daemon/service/worker_process.h"
#include "vmm/config.h"

struct test_options {
    const char *role; /* see struct worker_process */
    bool has_gpu;
    unsigned relaxations;
    unsigned patience; /* multiplies the time limit, which is a few seconds on a quick host */
};

struct test_worker {
    struct service *service;
    struct worker_process process;
    struct path folder, socket;
    uv_file tether, console;

    uv_thread_t watchdog;
    struct host_event *closing; /* NULL unless the watchdog runs */
    unsigned limit_ticks;
    _Atomic unsigned ticks_left;
    _Atomic bool has_timed_out;

    char output[512]; /* the guest's unread output */
    size_t output_size;
    char line[256]; /* the line that was read last */
};

/* Close it even if this fails. */
bool test_worker_open(struct test_worker *worker, struct service *service,
                      const struct test_options *options, struct error *error);
void test_worker_close(struct test_worker *worker);

/* The errors of all that follows tell how the worker ended, if it did. The code is ERR_TIMED_OUT if
 * it was stuck. */

json_t *test_worker_call(struct test_worker *worker, const char *call, struct error *error);

/* Runs share/berth/selftest/GUEST.elf on that machine, or continues the saved state in it. */
bool test_worker_run(struct test_worker *worker, const char *guest, struct machine_config *config,
                     struct error *error);

bool test_worker_snapshot(struct test_worker *worker, const struct machine_snapshot *snapshot,
                          struct error *error);
bool test_worker_type(struct test_worker *worker, char key, struct error *error);

/* Takes the guest's next line into `line`. Fails if that says FAIL, or the machine has stopped. */
bool test_worker_read(struct test_worker *worker, struct error *error);

/* Starts the time limit afresh. Calls do so themselves. */
void test_worker_note_progress(struct test_worker *worker);

/* Opens a worker, makes one call and closes it. */
json_t *test_worker_ask(struct service *service, const struct test_options *options,
                        const char *call, struct error *error);

/* Whether the host caused an error, as with a full disk, so that it says nothing about the
 * engine. */
bool test_is_host_error(const struct error *error);

/* Runs `test` with less of a worker's confinement. If that helps, adds to `error` how to set it. */
typedef bool relaxed_test(struct service *service, unsigned relaxations, void *context);
void test_advise_relaxing(struct service *service, relaxed_test *test, void *context,
                          struct error *error);
