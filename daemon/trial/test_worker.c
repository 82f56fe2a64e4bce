#include "daemon/trial/test_worker.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/service/configuration.h"
#include "host/event.h"
#include "vmm/worker/worker.h"

/* The time limit grows with the time that the worker took to start, which shows how slow or busy
 * the host is. */
enum { TICK_MS = 100, LEAST_LIMIT_MS = 2000, LIMIT_IN_STARTS = 20 };

/* A call may wait for a disk, or for drivers to load. */
enum { CALL_IN_LIMITS = 5, KILL_WAIT_MS = 5000 };

/* Ticks are counted and not read from a clock, so that a host that sleeps does not use them up. */
static void watchdog_run(void *argument)
{
    struct test_worker *worker = argument;
    while (!host_event_wait(worker->closing, uv_hrtime() + TICK_MS * NS_PER_MS)) {
        if (--worker->ticks_left == 0) {
            worker->has_timed_out = true;
            host_worker_kill(worker->process.handle);
            return;
        }
    }
}

static bool watchdog_start(struct test_worker *worker, struct error *error)
{
    worker->ticks_left = CALL_IN_LIMITS * worker->limit_ticks;
    worker->closing = host_event_create();
    if (worker->closing && uv_thread_create(&worker->watchdog, watchdog_run, worker) == 0)
        return true;
    host_event_destroy(worker->closing);
    worker->closing = NULL;
    return error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start another thread");
}

static void watchdog_stop(struct test_worker *worker)
{
    if (!worker->closing)
        return;
    host_event_signal(worker->closing);
    uv_thread_join(&worker->watchdog);
    host_event_destroy(worker->closing);
    worker->closing = NULL;
}

void test_worker_note_progress(struct test_worker *worker)
{
    worker->ticks_left = worker->limit_ticks;
}

static const char *call_begin(struct test_worker *worker)
{
    worker->ticks_left = CALL_IN_LIMITS * worker->limit_ticks;
    return worker->socket.text;
}

/* If the error only says that the worker did not answer, replaces it with the cause. Returns
 * false. */
static bool silence_explain(struct test_worker *worker, struct error *error)
{
    if (error->code != ERR_WORKER_GONE && error->code != ERR_WORKER_UNREACHABLE)
        return false;
    watchdog_stop(worker);
    if (worker->has_timed_out)
        return error_set(error, ERR_TIMED_OUT, "the guest was stuck");
    struct error ending;
    if (worker_process_examine(worker->service, &worker->process, worker->socket.text, &ending))
        return error_set(error, ending.code, "its worker ended with %s", ending.message);
    error->code = ERR_TIMED_OUT;
    return false;
}

/* Consumes the reply. */
static bool call_end(struct test_worker *worker, json_t *reply, struct error *error)
{
    test_worker_note_progress(worker);
    json_decref(reply);
    return reply || silence_explain(worker, error);
}

static bool stream_open(struct test_worker *worker, const char *call, uv_file *stream,
                        struct error *error)
{
    return call_end(worker, worker_open_stream(call_begin(worker), call, NULL, NULL, stream, error),
                    error);
}

bool test_worker_open(struct test_worker *worker, struct service *service,
                      const struct test_options *options, struct error *error)
{
    *worker = (struct test_worker){.service = service, .tether = -1, .console = -1};
    snprintf(worker->process.role, sizeof worker->process.role, "%s", options->role);
    struct path folder;
    if (!service_scratch(service, &folder, error))
        return false;
    worker->folder = folder;
    worker->socket = path_join(folder.text, "worker.sock");
    uint64_t began = uv_hrtime();
    if (!worker_process_start(service, &worker->process, worker->socket.text, options->has_gpu,
                              options->relaxations, error))
        return false;
    uint64_t limit_ms = LEAST_LIMIT_MS + LIMIT_IN_STARTS * (uv_hrtime() - began) / NS_PER_MS;
    worker->limit_ticks = (unsigned)(limit_ms / TICK_MS) * options->patience;
    return watchdog_start(worker, error) && stream_open(worker, "tether", &worker->tether, error);
}

void test_worker_close(struct test_worker *worker)
{
    watchdog_stop(worker);
    if (worker->process.handle) {
        struct host_exit exit;
        host_worker_kill(worker->process.handle);
        host_worker_wait(worker->process.handle, KILL_WAIT_MS, &exit);
    }
    file_close(worker->console);
    file_close(worker->tether);
    if (!*worker->folder.text)
        return;
    worker_process_forget(worker->service, &worker->process, worker->socket.text);
    service_scratch_drop(worker->folder.text);
}

json_t *test_worker_call(struct test_worker *worker, const char *call, struct error *error)
{
    json_t *reply = worker_call(call_begin(worker), call, NULL, NULL, error);
    call_end(worker, json_incref(reply), error);
    return reply;
}

static uv_file guest_open(struct service *service, const char *guest, struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, "selftest/%s.elf", guest);
    struct path path = service_data_path(service, name);
    if (file_exists(path.text))
        return file_open(path.text, UV_FS_O_RDONLY, error);
    error_set(error, ERR_NOT_INSTALLED, "%s is missing; install Berth again", path.text);
    return -1;
}

bool test_worker_run(struct test_worker *worker, const char *guest, struct machine_config *config,
                     struct error *error)
{
    config->start_paused = config->stop_on_reboot = true;
    config->kernel = guest_open(worker->service, guest, error);
    if (config->kernel < 0)
        return false;
    json_t *reply = worker_start(call_begin(worker), config, error);
    file_close(config->kernel);
    if (!call_end(worker, reply, error) || !stream_open(worker, "console", &worker->console, error))
        return false;
    return call_end(worker, worker_call(call_begin(worker), "resume", NULL, NULL, error), error);
}

bool test_worker_snapshot(struct test_worker *worker, const struct machine_snapshot *snapshot,
                          struct error *error)
{
    return call_end(worker, worker_snapshot(call_begin(worker), snapshot, error), error);
}

/* Says why the console has ended. Returns false. */
static bool stop_explain(struct test_worker *worker, struct error *error)
{
    json_t *status = test_worker_call(worker, "status", error);
    const char *reason = text_member(status, "reason", "no reason");
    if (status)
        error_set(error, ERR_SELFTEST_FAILED, "%s", text_member(status, "detail", reason));
    json_decref(status);
    return false;
}

bool test_worker_type(struct test_worker *worker, char key, struct error *error)
{
    if (host_channel_send(worker->console, &key, 1, NULL, error))
        return true;
    /* The guest has stopped, and its last lines may say why. */
    while (test_worker_read(worker, error))
        continue;
    return false;
}

bool test_worker_read(struct test_worker *worker, struct error *error)
{
    const char *end;
    while (!(end = memchr(worker->output, '\n', worker->output_size))) {
        if (worker->output_size == sizeof worker->output)
            return error_set(error, ERR_SELFTEST_FAILED, "the guest's output is garbled");
        int64_t count = host_channel_read(worker->console, worker->output + worker->output_size,
                                          sizeof worker->output - worker->output_size);
        if (count <= 0)
            return stop_explain(worker, error);
        worker->output_size += (size_t)count;
    }
    int length = (int)(end - worker->output);
    snprintf(worker->line, sizeof worker->line, "%.*s", length, worker->output);
    worker->output_size -= (size_t)length + 1;
    memmove(worker->output, end + 1, worker->output_size);
    /* The other vCPU may report a failure in the middle of a line. */
    const char *failure = strstr(worker->line, "FAIL ");
    return !failure || error_set(error, ERR_SELFTEST_FAILED, "%s", failure + strlen("FAIL "));
}

json_t *test_worker_ask(struct service *service, const struct test_options *options,
                        const char *call, struct error *error)
{
    struct test_worker worker;
    json_t *reply = test_worker_open(&worker, service, options, error)
                        ? test_worker_call(&worker, call, error)
                        : NULL;
    test_worker_close(&worker);
    return reply;
}

bool test_is_host_error(const struct error *error)
{
    switch (error->code) {
    case ERR_FILE_NOT_FOUND:
    case ERR_IO_ERROR:
    case ERR_NO_SPACE:
    case ERR_NOT_INSTALLED:
    case ERR_OUT_OF_MEMORY:
    case ERR_OUT_OF_RESOURCES:
    case ERR_PERMISSION_DENIED:
    case ERR_SPAWN_FAILED: return true;
    default: return false;
    }
}

void test_advise_relaxing(struct service *service, relaxed_test *test, void *context,
                          struct error *error)
{
    unsigned now = worker_relaxations(service), all = host_worker_relaxations();
    if (now == all || !test(service, all, context))
        return;
    unsigned least = all;
    for (unsigned bit = 1; bit < all && least == all; bit <<= 1)
        if ((now | bit) != now && (now | bit) != all && test(service, now | bit, context))
            least = now | bit;
    error_append(error,
                 "; it works with `relax_confinement = %s` in " CONFIGURATION_FILE
                 ", which confines every VM less",
                 worker_relaxations_name(least));
}
