#include "daemon/service/service.h"

#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/members.h"
#include "common/units.h"
#include "daemon/service/events.h"
#include "daemon/service/log.h"
#include "daemon/service/process.h"
#include "daemon/service/spare.h"
#include "host/disk.h"
#include "host/lock.h"
#include "host/state_folder.h"

enum { CLOCK_PERIOD_MS = 500 };

struct loop_call {
    struct loop_call *next;
    void (*function)(void *argument);
    void *argument;
    uv_sem_t done;
};

static _Thread_local const struct service *locked_service;

void service_lock(struct service *service)
{
    assert(!locked_service);
    uv_mutex_lock(&service->lock);
    locked_service = service;
}

void service_unlock(struct service *service)
{
    service_assert_locked(service);
    locked_service = NULL;
    uv_mutex_unlock(&service->lock);
}

void service_assert_locked(const struct service *service)
{
    assert(locked_service == service);
}

bool service_wait(struct service *service, uint64_t deadline)
{
    service_assert_locked(service);
    if (!deadline) {
        uv_cond_wait(&service->changed, &service->lock);
        return true;
    }
    uint64_t now = uv_hrtime();
    return now < deadline &&
           uv_cond_timedwait(&service->changed, &service->lock, deadline - now) == 0;
}

void service_notify(struct service *service)
{
    service_assert_locked(service);
    uv_cond_broadcast(&service->changed);
}

void service_wake(struct service *service)
{
    uv_async_send(&service->wake);
}

void service_call(struct service *service, void (*function)(void *argument), void *argument)
{
    struct loop_call call = {.function = function, .argument = argument};
    uv_sem_init(&call.done, 0);
    service_lock(service);
    call.next = service->calls;
    service->calls = &call;
    service_unlock(service);
    service_wake(service);
    uv_sem_wait(&call.done);
    uv_sem_destroy(&call.done);
}

static void on_wake(uv_async_t *wake)
{
    struct service *service = wake->data;
    service_lock(service);
    struct loop_call *call = service->calls;
    service->calls = NULL;
    service_unlock(service);
    while (call) {
        struct loop_call *next = call->next;
        call->function(call->argument);
        uv_sem_post(&call->done);
        call = next;
    }
    service->reconciler.scan(service, false);
}

/* Each task has a thread of its own. libuv's pool has only four, so a few hung workers would hold
 * up every other VM. */
struct task {
    uv_async_t finished;
    uv_thread_t thread;
    void (*function)(void *argument);
    void *argument;
};

static void task_run(void *argument)
{
    struct task *task = argument;
    task->function(task->argument);
    uv_async_send(&task->finished);
}

static void task_free(uv_handle_t *handle)
{
    free(handle);
}

static void on_task_finished(uv_async_t *finished)
{
    uv_thread_join(&((struct task *)finished)->thread);
    uv_close((uv_handle_t *)finished, task_free);
}

bool service_detach(struct service *service, void (*function)(void *argument), void *argument)
{
    struct task *task = malloc(sizeof *task);
    if (!task)
        return false;
    *task = (struct task){.function = function, .argument = argument};
    uv_async_init(&service->loop, &task->finished, on_task_finished);
    if (uv_thread_create(&task->thread, task_run, task) == 0)
        return true;
    uv_close((uv_handle_t *)&task->finished, task_free);
    return false;
}

void service_scratch_drop(const char *folder)
{
    struct error error;
    if (!file_remove(folder, &error))
        error_log(&error, "cannot empty the scratch folder");
}

bool service_scratch(struct service *service, struct path *folder, struct error *error)
{
    return folder_create_unique(path_join(service->folder.text, "scratch").text, folder, error);
}

struct path service_data_path(const struct service *service, const char *name)
{
    struct path prefix = path_parent(path_parent(service->program.text).text);
    return path_join(path_join(prefix.text, "share/berth").text, name);
}

int64_t service_free_space(const struct service *service)
{
    uv_fs_t request;
    json_int_t bytes = 0;
    if (uv_fs_statfs(NULL, &request, service->folder.text, NULL) == 0) {
        const uv_statfs_t *space = request.ptr;
        bytes = (json_int_t)space->f_bavail * (json_int_t)space->f_bsize;
    }
    uv_fs_req_cleanup(&request);
    return bytes;
}

static bool folder_take(struct service *service, struct error *error)
{
    struct path path = path_join(service->folder.text, SERVICE_PID_FILE);
    service->pid_file = file_open(path.text, UV_FS_O_RDWR | UV_FS_O_CREAT, error);
    if (service->pid_file < 0)
        return false;
    if (!host_file_lock(service->pid_file, true))
        return error_set(error, ERR_ALREADY_RUNNING, "another berthd already serves %s",
                         service->folder.text);
    /* A full disk must not stop the daemon that can free it, so failures here are let pass. */
    char pid[24];
    int length = snprintf(pid, sizeof pid, "%d\n", (int)uv_os_getpid());
    file_write(service->pid_file, pid, (size_t)length);
    host_disk_resize(service->pid_file, (uint64_t)length);
    return true;
}

static bool scratch_remove(void *context, const char *folder, const char *name, struct error *error)
{
    (void)context;
    (void)error;
    service_scratch_drop(path_join(folder, name).text);
    return true;
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    if (!((struct service *)handle->data)->ignores_signals)
        uv_stop(handle->loop);
}

static void loop_stop(void *service)
{
    uv_stop(&((struct service *)service)->loop);
}

void service_stop(struct service *service)
{
    service_call(service, loop_stop, service);
}

bool service_owns_folder(const struct service *service)
{
    uv_fs_t request;
    bool is_deleted =
        uv_fs_fstat(NULL, &request, service->pid_file, NULL) == 0 && request.statbuf.st_nlink == 0;
    uv_fs_req_cleanup(&request);
    return !is_deleted;
}

static void on_clock(uv_timer_t *clock)
{
    struct service *service = clock->data;
    log_bound(service, LOG_OF_DAEMON);
    if (service_owns_folder(service))
        service->reconciler.scan(service, true);
    else
        uv_stop(clock->loop);
}

static bool loop_open(struct service *service, struct error *error)
{
    if (uv_loop_init(&service->loop) < 0 ||
        uv_async_init(&service->loop, &service->wake, on_wake) < 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot create the event loop");
    uv_timer_init(&service->loop, &service->clock);
    service->wake.data = service->clock.data = service;
    uv_timer_start(&service->clock, on_clock, 0, CLOCK_PERIOD_MS);
    for (unsigned i = 0; i < 2; i++) {
        uv_signal_init(&service->loop, &service->signals[i]);
        service->signals[i].data = service;
        uv_signal_start(&service->signals[i], on_signal, i ? SIGINT : SIGTERM);
    }
    return true;
}

static bool memory_limit_read(struct service *service, struct error *error)
{
    const char *chosen = getenv("BERTH_MEMORY_LIMIT");
    if ((service->memory_limit = member_number(service->configuration, "memory_limit")))
        return true;
    if (chosen && *chosen)
        return size_parse(chosen, &service->memory_limit) ||
               error_set(error, ERR_INVALID_FIELD,
                         "BERTH_MEMORY_LIMIT must be a size such as 64G, not \"%s\"", chosen);
    uint64_t total = uv_get_total_memory(), allowed = uv_get_constrained_memory();
    service->memory_limit = (int64_t)(allowed && allowed < total ? allowed : total);
    return true;
}

static bool folder_prepare(struct service *service, struct error *error)
{
    static const char *const subfolders[] = {"vms", "images", "scratch"};
    const char *folder = service->folder.text;
    if (!host_state_folder_create(folder, error) || !folder_take(service, error))
        return false;
    for (size_t i = 0; i < sizeof subfolders / sizeof *subfolders; i++)
        if (!folder_create(path_join(folder, subfolders[i]).text, error))
            return false;
    return folder_visit(path_join(folder, "scratch").text, scratch_remove, NULL, error);
}

bool service_open(struct service *service, const char *folder, json_t *configuration,
                  struct error *error)
{
    *service = (struct service){.folder = path_of(folder),
                                .store = path_of(folder),
                                .configuration = configuration,
                                .events = events_create(),
                                .claimed_images = json_object(),
                                .networks = {.busy = json_object(), .stale = json_object()}};
    if (!service->events)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    uv_mutex_init(&service->lock);
    uv_mutex_init(&service->networks.lock);
    uv_mutex_init(&service->store_lock);
    uv_mutex_init(&service->trash_lock);
    uv_mutex_init(&service->crashes_lock);
    uv_cond_init(&service->changed);
    size_t size = sizeof service->program.text;
    if (!file_check(uv_exepath(service->program.text, &size), "find", "berthd", error))
        return false;
    if (!memory_limit_read(service, error) || !host_boot_id(service->boot_id, error))
        return false;
    if (!folder_prepare(service, error))
        return false;
    service->spare = spare_create(service);
    if (!service->spare)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return loop_open(service, error);
}

void service_run(struct service *service)
{
    uv_run(&service->loop, UV_RUN_DEFAULT);
    processes_terminate(service);
}
