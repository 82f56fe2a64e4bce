#include "daemon/service/process.h"

#include <signal.h>
#include <stdlib.h>

#include "host/environment.h"

struct process {
    uv_process_t handle;
    struct process *next;
    struct service *service;
    unsigned references; /* the loop's and the caller's */
    bool has_ended;
    int status;
};

struct spawn {
    struct process *process;
    uv_process_options_t options;
    int result;
};

static void process_release(struct process *process)
{
    struct service *service = process->service;
    service_lock(service);
    if (--process->references == 0) {
        struct process **link = &service->processes;
        while (*link != process)
            link = &(*link)->next;
        *link = process->next;
        free(process);
    }
    service_unlock(service);
}

static void on_closed(uv_handle_t *handle)
{
    process_release((struct process *)handle);
}

static void on_ended(uv_process_t *handle, int64_t status, int signal)
{
    struct process *process = (struct process *)handle;
    service_lock(process->service);
    process->has_ended = true;
    process->status = signal ? 128 + signal : (int)status;
    service_notify(process->service);
    service_unlock(process->service);
    uv_close((uv_handle_t *)handle, on_closed);
}

static void spawn_on_loop(void *argument)
{
    struct spawn *spawn = argument;
    struct process *process = spawn->process;
    struct service *service = process->service;
    spawn->result = uv_spawn(&service->loop, &process->handle, &spawn->options);
    service_lock(service);
    process->next = service->processes;
    service->processes = process;
    service_unlock(service);
    if (spawn->result < 0)
        on_ended(&process->handle, 127, 0);
}

struct process *process_start(struct service *service, const char *const arguments[],
                              uv_file *output, struct error *error)
{
    uv_file ends[2];
    struct process *process = malloc(sizeof *process);
    char **environment = environment_select(ENVIRONMENT_HELPER);
    if (!process || !environment || uv_pipe(ends, 0, 0) < 0) {
        free(environment);
        free(process);
        error_set(error, ERR_OUT_OF_RESOURCES, "cannot start %s: out of memory or files",
                  arguments[0]);
        return NULL;
    }
    *process = (struct process){.service = service, .references = 2};
    uv_stdio_container_t streams[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_INHERIT_FD, .data.fd = ends[1]},
        {.flags = UV_INHERIT_FD, .data.fd = ends[1]},
    };
    struct spawn spawn = {
        .process = process,
        .options = {.file = arguments[0],
                    .args = (char **)arguments,
                    .env = environment,
                    .exit_cb = on_ended,
                    .flags = UV_PROCESS_DETACHED,
                    .stdio = streams,
                    .stdio_count = 3},
    };
    service_call(service, spawn_on_loop, &spawn);
    free(environment);
    file_close(ends[1]);
    *output = ends[0];
    if (spawn.result == 0)
        return process;
    file_close(ends[0]);
    process_release(process);
    error_set(error, ERR_SPAWN_FAILED, "cannot start %s: %s", arguments[0],
              uv_strerror(spawn.result));
    return NULL;
}

static void group_terminate(const struct process *process)
{
    if (!process->has_ended && uv_kill(-process->handle.pid, SIGTERM) != 0)
        uv_kill(process->handle.pid, SIGTERM); /* Windows has no groups */
}

void process_terminate(struct process *process)
{
    service_lock(process->service);
    group_terminate(process);
    service_unlock(process->service);
}

int process_wait(struct process *process)
{
    struct service *service = process->service;
    service_lock(service);
    while (!process->has_ended)
        service_wait(service, 0);
    int status = process->status;
    service_unlock(service);
    process_release(process);
    return status;
}

void processes_terminate(struct service *service)
{
    service_lock(service);
    for (struct process *process = service->processes; process; process = process->next)
        group_terminate(process);
    service_unlock(service);
}
