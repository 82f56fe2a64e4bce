/* Starts a VM's worker, follows its status, and sends it away. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/vm/internal.h"
#include "host/confine.h"
#include "host/spawn.h"
#include "vmm/worker/worker.h"

enum { STATUS_LIMIT = 16384, CATCH_UP_MS = 1000, EXIT_PATIENCE_MS = 5000 };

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

static void watch_end(struct watch *watch)
{
    service_lock(watch->service);
    if (watch->vm) {
        if (watch->vm->pid > 0) /* in case it has only hung up, and still holds the VM's files */
            uv_kill(watch->vm->pid, SIGKILL);
        watch->vm->watch = NULL;
        watch->vm->pid = 0;
        vm_mark_dirty(watch->vm);
    }
    service_notify(watch->service);
    service_unlock(watch->service);
    uv_close((uv_handle_t *)&watch->pipe, watch_free);
}

static void watch_take_line(struct watch *watch, size_t length)
{
    json_t *status = json_loadb(watch->line, length, 0, NULL);
    service_lock(watch->service);
    if (watch->vm && status) {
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
        watch_end(watch);
    } else {
        watch->used += (size_t)count;
        for (char *end; (end = memchr(watch->line, '\n', watch->used));)
            watch_take_line(watch, (size_t)(end - watch->line) + 1);
        if (watch->used == STATUS_LIMIT)
            watch->used = 0;
    }
    vms_reconcile(watch->service, false);
}

static void watch_start(void *argument)
{
    struct watch *watch = argument;
    uv_pipe_init(&watch->service->loop, &watch->pipe, 0);
    if (uv_pipe_open(&watch->pipe, watch->stream) < 0 ||
        uv_read_start((uv_stream_t *)&watch->pipe, on_allocate, on_read) < 0)
        watch_end(watch);
}

bool supervisor_attach(struct vm *vm, struct error *error)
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
    vm->pid = host_channel_peer(watch->stream); /* which gets signals, so not the worker's word */
    service_unlock(vm->service);
    service_call(vm->service, watch_start, watch);
    return true;
}

struct spawn {
    struct vm *vm;
    bool has_gpu;
    uv_file ends[2];
    struct error *error;
    bool ok;
};

static void spawn_on_loop(void *argument)
{
    struct spawn *spawn = argument;
    struct service *service = spawn->vm->service;
    spawn->ok = host_worker_spawn(&service->loop, service->program.text, spawn->vm->socket.text,
                                  spawn->has_gpu, spawn->ends[1], spawn->error);
}

/* Returns what reads the worker's standard output, or -1. */
static uv_file worker_spawn(struct vm *vm, bool has_gpu, struct error *error)
{
    struct spawn spawn = {vm, has_gpu, .error = error};
    if (!file_check(uv_pipe(spawn.ends, 0, 0), "start", "a worker", error))
        return -1;
    service_call(vm->service, spawn_on_loop, &spawn);
    file_close(spawn.ends[1]);
    if (!spawn.ok)
        file_close(spawn.ends[0]);
    return spawn.ok ? spawn.ends[0] : -1;
}

bool supervisor_spawn(struct vm *vm, bool has_gpu, struct error *error)
{
    uv_file output = worker_spawn(vm, has_gpu, error);
    if (output < 0)
        return false;
    char line[sizeof error->message] = "";
    size_t used = 0;
    for (int64_t count = 1; count > 0 && !strchr(line, '\n') && used < sizeof line - 1;) {
        count = file_read(output, line + used, sizeof line - 1 - used, -1);
        used += count > 0 ? (size_t)count : 0;
    }
    file_close(output);
    line[strcspn(line, "\r\n")] = '\0';
    if (strcmp(line, "ready") != 0)
        return error_set(error, ERR_SPAWN_FAILED, "its worker did not start: %s",
                         *line ? line : "it ended without a word");
    return supervisor_attach(vm, error);
}

/* With the lock held. Returns false once the deadline has passed. */
static bool wait_for_change(struct vm *vm, uint64_t deadline)
{
    uint64_t now = uv_hrtime();
    return now < deadline &&
           uv_cond_timedwait(&vm->service->changed, &vm->service->lock, deadline - now) == 0;
}

bool supervisor_catch_up(struct vm *vm, json_t *reply)
{
    if (!reply)
        return false;
    uint64_t deadline = uv_hrtime() + CATCH_UP_MS * NS_PER_MS;
    service_lock(vm->service);
    do {
        const char *seen = text_member(vm->status, "state", "");
        if (!vm->watch || !strcmp(seen, "stopped") ||
            !strcmp(seen, text_member(reply, "state", "")))
            break;
    } while (wait_for_change(vm, deadline));
    service_unlock(vm->service);
    json_decref(reply);
    return true;
}

static bool leftover_remove(void *context, const char *folder, const char *name,
                            struct error *error)
{
    (void)context;
    if (strncmp(name, FILE_SET_ASIDE, strlen(FILE_SET_ASIDE)) == 0)
        file_remove(path_join(folder, name).text, error); /* unless another worker has it */
    return true;
}

void supervisor_dismiss(struct vm *vm)
{
    struct error ignored; /* a worker that does not answer has gone, or is killed below */
    json_decref(worker_call(vm->socket.text, "quit", NULL, NULL, &ignored));
    uint64_t deadline = uv_hrtime() + EXIT_PATIENCE_MS * NS_PER_MS;
    service_lock(vm->service);
    while (vm->watch && wait_for_change(vm, deadline))
        continue;
    if (vm->watch) {
        if (vm->pid > 0)
            uv_kill(vm->pid, SIGKILL);
        vm->watch->vm = NULL;
        vm->watch = NULL;
    }
    json_decref(vm->status);
    vm->status = NULL;
    vm->pid = 0;
    service_unlock(vm->service);
    file_remove(vm->socket.text, &ignored);
    folder_visit(path_join(vm->service->folder.text, "scratch").text, leftover_remove, NULL,
                 &ignored);
}
