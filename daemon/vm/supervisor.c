/* Starts a VM's worker, follows its status, and ends it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/events.h"
#include "daemon/service/spare.h"
#include "daemon/store/drives.h"
#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

enum { STATUS_LIMIT = 32768, CATCH_UP_MS = 1000, EXIT_TIMEOUT_MS = 5000, PROBE_PERIOD_MS = 10 };

/* The worker's "watch" stream. It is the only source of vm->status, so that statuses keep their
 * order, and its end is how a worker's death is noticed. */
struct watch {
    uv_pipe_t pipe;
    struct service *service;
    struct vm *vm; /* NULL once the VM has let go; under the service's lock */
    uv_file stream;
    size_t used;
    char line[STATUS_LIMIT];
};

static void watch_free(uv_handle_t *handle)
{
    free(handle);
}

static void recovery_request(struct vm *vm)
{
    vm->is_recovering = vm->has_tried_recovery = true;
    vm_mark_dirty(vm);
}

/* A hang-up means that the worker is ending. Any other failure is the daemon's own and says nothing
 * about the worker, so the reconciler looks for it again. */
static void watch_end(struct watch *watch, bool has_hung_up)
{
    struct service *service = watch->service;
    service_lock(service);
    struct vm *vm = watch->vm;
    if (vm) {
        if (!has_hung_up)
            recovery_request(vm);
        else if (vm->pid > 0)
            uv_kill(vm->pid, SIGKILL); /* it may still hold the VM's files */
        vm->watch = NULL;
        vm->pid = 0;
        vm_mark_dirty(vm);
    }
    service_notify(service);
    service_unlock(service);
    uv_close((uv_handle_t *)&watch->pipe, watch_free);
}

static void refusals_announce(const struct vm *vm, json_t *status)
{
    static const char *const shown[] = {"protocol", "address", "port", "name", "cause"};
    json_t *refusals = json_object_get(status, "refusals");
    json_t *latest = json_object_get(refusals, "latest");
    uint64_t count = (uint64_t)member_number(refusals, "count") -
                     (uint64_t)member_number(json_object_get(vm->status, "refusals"), "count");
    size_t size = json_array_size(latest);
    for (size_t i = count < size ? size - count : 0; i < size; i++) {
        json_t *details = json_pack("{ss}", "vm", vm->name);
        for (size_t key = 0; key < sizeof shown / sizeof *shown; key++)
            member_copy(details, json_array_get(latest, i), shown[key]);
        events_publish(vm->service->events, "refused", details);
    }
}

static void watch_take_line(struct watch *watch, size_t length)
{
    json_t *status = json_loadb(watch->line, length, 0, NULL);
    service_lock(watch->service);
    if (watch->vm && status) {
        refusals_announce(watch->vm, status);
        json_decref(watch->vm->status);
        watch->vm->status = json_incref(status);
        vm_mark_dirty(watch->vm);
        service_notify(watch->service);
    }
    service_unlock(watch->service);
    json_decref(status);
    watch->used -= length;
    memmove(watch->line, watch->line + length, watch->used);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct watch *watch = (struct watch *)handle;
    *buffer = uv_buf_init(watch->line + watch->used, (unsigned)(STATUS_LIMIT - watch->used));
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    (void)buffer;
    struct watch *watch = (struct watch *)stream;
    if (count < 0) {
        watch_end(watch, count == UV_EOF || count == UV_ECONNRESET || count == UV_EPIPE);
    } else {
        watch->used += (size_t)count;
        for (char *end; (end = memchr(watch->line, '\n', watch->used));)
            watch_take_line(watch, (size_t)(end - watch->line) + 1);
        if (watch->used == STATUS_LIMIT)
            watch->used = 0;
    }
    watch->service->reconciler.scan(watch->service, false);
}

static void watch_start(void *argument)
{
    struct watch *watch = argument;
    uv_pipe_init(&watch->service->loop, &watch->pipe, 0);
    if (uv_pipe_open(&watch->pipe, watch->stream) < 0 ||
        uv_read_start((uv_stream_t *)&watch->pipe, on_allocate, on_read) < 0)
        watch_end(watch, false);
}

static bool watch_open(struct vm *vm, struct error *error)
{
    struct watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    json_t *status =
        worker_open_stream(vm->socket.text, "watch", NULL, NULL, &watch->stream, error);
    if (!status) {
        free(watch);
        return false;
    }
    watch->service = vm->service;
    watch->vm = vm;
    service_lock(vm->service);
    json_decref(vm->status);
    vm->status = status;
    vm->watch = watch;
    /* The pid comes from the host and not from the untrusted worker, as it is sent signals. */
    vm->pid = host_channel_peer(watch->stream);
    service_unlock(vm->service);
    service_call(vm->service, watch_start, watch);
    return true;
}

static bool is_watched(struct vm *vm)
{
    service_lock(vm->service);
    bool result = vm->watch != NULL;
    service_unlock(vm->service);
    return result;
}

/* Finds the process behind the socket without its help, so that a hung one can be killed. */
static bool worker_probe(struct vm *vm, int *pid, struct error *error)
{
    uv_file probe = host_channel_connect(vm->socket.text, error);
    *pid = probe < 0 ? 0 : host_channel_peer(probe);
    file_close(probe);
    if (probe >= 0)
        return true;
    error->code = error->code == ERR_NO_LISTENER ? ERR_WORKER_GONE : ERR_WORKER_UNREACHABLE;
    return error_prefix(error, "its process cannot be reached");
}

static void pid_set(struct vm *vm, int pid)
{
    service_lock(vm->service);
    vm->pid = pid;
    service_unlock(vm->service);
}

static bool absence_await(struct vm *vm, unsigned timeout_ms)
{
    struct error error;
    uint64_t deadline = uv_hrtime() + timeout_ms * NS_PER_MS;
    for (int pid; worker_probe(vm, &pid, &error); uv_sleep(PROBE_PERIOD_MS))
        if (uv_hrtime() >= deadline)
            return false;
    return error.code == ERR_WORKER_GONE;
}

/* A worker that is just ending takes a connection and then drops it. */
bool supervisor_is_gone(struct vm *vm)
{
    return absence_await(vm, 10 * PROBE_PERIOD_MS);
}

bool supervisor_attach(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    if (is_watched(vm))
        return true;
    int pid;
    if (!worker_probe(vm, &pid, error))
        return false;
    pid_set(vm, pid);
    if (watch_open(vm, error))
        return true;
    pid_set(vm, 0);
    if (supervisor_is_gone(vm))
        error->code = ERR_WORKER_GONE;
    return false;
}

static void role_set(struct vm *vm, const struct machine_config *config)
{
    snprintf(vm->process.role, sizeof vm->process.role, "vm, %s", config->engine);
}

bool supervisor_spawn(struct vm *vm, const struct machine_config *config, struct error *error)
{
    role_set(vm, config);
    return worker_process_start(vm->service, &vm->process, vm->socket.text, config->gpu.enabled,
                                worker_relaxations(vm->service), error) &&
           watch_open(vm, error);
}

uv_file supervisor_take_spare(struct vm *vm, const struct machine_config *config,
                              const struct spare_kind *kind)
{
    struct error gone;
    role_set(vm, config);
    uv_file tether = spare_take(vm->service->spare, kind, &vm->process, vm->socket.text);
    if (tether < 0 || watch_open(vm, &gone))
        return tether;
    file_close(tether);
    return -1;
}

bool supervisor_examine(struct vm *vm, struct error *ending)
{
    vm_assert_locked(vm);
    if (!worker_process_examine(vm->service, &vm->process, vm->socket.text, ending))
        return false;
    struct error cause = *ending;
    error_set(ending, cause.code, "its process ended unexpectedly, with %s", cause.message);
    return true;
}

void supervisor_explain(struct vm *vm, struct error *error)
{
    struct error ending;
    bool is_silent = error->code == ERR_WORKER_GONE || error->code == ERR_WORKER_UNREACHABLE;
    if (is_silent && supervisor_is_gone(vm) && supervisor_examine(vm, &ending))
        error_set(error, error->code, "%s", ending.message);
}

bool supervisor_take_reply(struct vm *vm, json_t *reply, const struct error *error)
{
    vm_assert_locked(vm);
    uint64_t deadline = uv_hrtime() + CATCH_UP_MS * NS_PER_MS;
    service_lock(vm->service);
    if (!reply && error->code == ERR_WORKER_UNREACHABLE)
        recovery_request(vm);
    while (reply && vm->watch) {
        const char *seen = text_member(vm->status, "state", "");
        if (!strcmp(seen, "stopped") || !strcmp(seen, text_member(reply, "state", "")) ||
            !service_wait(vm->service, deadline))
            break;
    }
    service_unlock(vm->service);
    json_decref(reply);
    return reply != NULL;
}

/* Waits for the watch stream to end, and kills the worker if it has not quit or takes too long. A
 * worker hangs up after it has destroyed its machine, or by dying, so its process may still be
 * exiting when this returns. */
static bool watched_worker_end(struct vm *vm, bool has_quit)
{
    service_lock(vm->service);
    uint64_t deadline = uv_hrtime() + EXIT_TIMEOUT_MS * NS_PER_MS;
    while (has_quit && vm->watch && service_wait(vm->service, deadline))
        continue;
    if (vm->watch && vm->pid > 0)
        uv_kill(vm->pid, SIGKILL);
    deadline = uv_hrtime() + EXIT_TIMEOUT_MS * NS_PER_MS;
    while (vm->watch && service_wait(vm->service, deadline))
        continue;
    bool has_ended = !vm->watch;
    service_unlock(vm->service);
    return has_ended;
}

static bool unwatched_worker_kill(struct vm *vm)
{
    struct error unreachable;
    int pid;
    if (worker_probe(vm, &pid, &unreachable) && pid > 0)
        uv_kill(pid, SIGKILL);
    return absence_await(vm, EXIT_TIMEOUT_MS);
}

/* On Windows, a file that was removed while a worker had it open waits in the scratch folder. */
static bool leftover_remove(void *context, const char *folder, const char *name,
                            struct error *error)
{
    (void)context;
    if (strncmp(name, FILE_SET_ASIDE, strlen(FILE_SET_ASIDE)) == 0)
        file_remove(path_join(folder, name).text, error); /* fails while another worker has it */
    return true;
}

bool supervisor_dismiss(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    spare_note_end(vm->service->spare, vm->socket.text);
    bool was_watched = is_watched(vm);
    /* Only a write-back needs the room of a removed VM's files at once. */
    bool hurries = vm_phase(vm) == PHASE_REMOVING && !record_owns_any_file(vm->record);
    json_t *arguments = hurries ? json_pack("{sb}", "hurry", true) : NULL;
    json_t *reply = worker_call(vm->socket.text, "quit", arguments, NULL, error);
    bool has_quit = reply || error->code == ERR_WORKER_GONE;
    json_decref(reply);
    /* A watch also ends on a fault of the daemon's own, which says nothing about the worker. */
    bool has_ended = (!was_watched || watched_worker_end(vm, has_quit)) &&
                     (has_quit || unwatched_worker_kill(vm));

    service_lock(vm->service);
    if (has_ended) {
        json_decref(vm->status);
        vm->status = NULL;
    } else {
        recovery_request(vm);
    }
    service_unlock(vm->service);
    if (!has_ended)
        return error_set(error, ERR_WORKER_UNREACHABLE,
                         "its process cannot be ended; try again later");

    worker_process_forget(vm->service, &vm->process, vm->socket.text);
    struct error failure;
    struct path scratch = path_join(vm->service->folder.text, "scratch");
    if (!file_remove(vm->socket.text, &failure) ||
        !folder_visit(scratch.text, leftover_remove, NULL, &failure))
        error_log(&failure, "cannot clean up after the worker of VM %s", vm->name);
    return true;
}
