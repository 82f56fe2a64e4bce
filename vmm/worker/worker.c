/* A worker's process. One thread accepts connections and reads their requests, which blocks; the
 * loop's thread serves them, one at a time. */
#include "vmm/worker/worker.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/members.h"
#include "host/confine.h"
#include "host/crash.h"
#include "host/descriptor.h"
#include "host/files.h"
#include "host/process.h"
#include "vmm/worker/calls.h"
#include "vmm/worker/message.h"
#include "vmm/x86/pvclock.h"

enum { REQUEST_TIMEOUT_MS = 5000, START_TIMEOUT_MS = 30000 };

struct process {
    struct worker worker;
    struct host_listener *listener;
    uv_thread_t acceptor;
    uv_timer_t start_timeout;

    /* The loop's thread owns the request from `arrived` until `served`. */
    struct worker_request request;
    uv_async_t arrived;
    uv_sem_t served;
    _Atomic bool ended;
};

static void acceptor_thread(void *argument)
{
    struct process *process = argument;
    struct worker_request *request = &process->request;
    while (!process->ended) {
        *request = (struct worker_request){.connection = host_channel_accept(process->listener)};
        if (request->connection < 0)
            return;
        struct error error;
        request->message = worker_message_receive(request->connection, &request->files,
                                                  REQUEST_TIMEOUT_MS, &error);
        if (request->message) {
            uv_async_send(&process->arrived);
            uv_sem_wait(&process->served);
        }
        json_decref(request->message);
        host_files_close(&request->files);
        descriptor_close(request->connection);
    }
}

static void process_end(struct process *process)
{
    struct worker *worker = &process->worker;
    process->ended = true;
    host_channel_interrupt(process->listener);
    uv_sem_post(&process->served);
    uv_thread_join(&process->acceptor);
    host_channel_unlisten(process->listener);
    if (worker->machine)
        machine_destroy(worker->machine);
    if (worker->spare.is_needed)
        uv_thread_join(&worker->spare.thread);
    host_crash_disarm();
    worker_streams_close(&worker->watchers);
    worker_streams_close(&worker->consoles);
    uv_close((uv_handle_t *)&process->arrived, NULL);
    uv_close((uv_handle_t *)&process->start_timeout, NULL);
}

static void on_request(uv_async_t *arrived)
{
    struct process *process = arrived->data;
    struct worker_request *request = &process->request;
    struct error error;
    json_t *result = worker_serve(&process->worker, request, &error);
    bool sent = worker_reply(request->connection, result, &error);
    if (sent && request->stream) {
        worker_streams_add(request->stream, request->connection);
        request->connection = -1;
    } else if (sent && request->to_agent) {
        backends_connect_agent(machine_backends(process->worker.machine), request->connection,
                               !member_is_on(request->arguments, "own"));
        request->connection = -1;
    }
    if (process->worker.ending)
        process_end(process);
    else
        uv_sem_post(&process->served);
}

static void on_start_timeout(uv_timer_t *timer)
{
    struct process *process = timer->data;
    if (!process->worker.machine && !process->worker.spare.is_waiting)
        process_end(process);
}

static bool process_start(struct process *process, const char *socket_path, bool has_gpu,
                          struct error *error)
{
    struct path gpu_cache = path_join(path_parent(socket_path).text, WORKER_SHADER_CACHE);
    uv_loop_t *loop = &process->worker.loop;
    process->listener = host_channel_listen(socket_path, error);
    if (!process->listener ||
        !host_confine_files(has_gpu ? gpu_cache.text : NULL, &process->worker.confinement, error))
        return false;
    process->arrived.data = process->start_timeout.data = process;
    if (host_confined_loop_init(loop) != 0 ||
        uv_async_init(loop, &process->arrived, on_request) != 0 ||
        uv_timer_init(loop, &process->start_timeout) != 0 ||
        uv_sem_init(&process->served, 0) != 0 ||
        uv_thread_create(&process->acceptor, acceptor_thread, process) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "the host is out of threads or descriptors");
    worker_calls_init(&process->worker);
    uv_timer_start(&process->start_timeout, on_start_timeout, START_TIMEOUT_MS, 0);
    return true;
}

int worker_main(const char *socket_path, bool has_gpu)
{
    static struct process process; /* the thread of a spare may outlast this call */
    struct error error;
    x86_host_tsc_prepare();
    host_crash_arm();
    host_channel_ignore_hang_ups();
    host_process_size_pool();
    bool ready = process_start(&process, socket_path, has_gpu, &error);
    puts(ready ? "ready" : error.message);
    fflush(stdout);
    if (!ready)
        return EXIT_FAILURE;
    uv_run(&process.worker.loop, UV_RUN_DEFAULT);
    uv_loop_close(&process.worker.loop);
    uv_sem_destroy(&process.served);
    return EXIT_SUCCESS;
}
