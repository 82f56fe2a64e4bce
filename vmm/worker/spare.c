/* A worker that is started ahead of need, and the list of code that it translates meanwhile. */
#include <stdlib.h>

#include "common/members.h"
#include "host/descriptor.h"
#include "host/event.h"
#include "vmm/engine.h"
#include "vmm/worker/calls.h"

enum { LIST_TIMEOUT_MS = 30000 };

bool worker_call_list_code(struct worker_call *call)
{
    const struct host_files *files = &call->request->files;
    if (files->count != 1)
        return error_set(call->error, ERR_INVALID_REQUEST, "a list of code needs one file");
    size_t size = 0;
    void *list = machine_list_code(call->worker->machine, &size);
    bool ok = descriptor_write(files->files[0], list, size, 0, "the list of code", call->error);
    free(list);
    return ok;
}

static void list_translate(struct worker_spare *spare)
{
    struct error error;
    void *list = spare->list_size ? malloc(spare->list_size) : NULL;
    if (list &&
        host_channel_receive(spare->tether, list, spare->list_size, NULL, LIST_TIMEOUT_MS, &error))
        soft_prepare_code(list, spare->list_size, &spare->is_needed);
    else
        free(list);
}

static void spare_thread(void *argument)
{
    struct worker_spare *spare = argument;
    /* Leave the CPU to running guests. The confinement forbids this call, so the loop's thread
     * waits for it before it confines the process. */
    host_thread_lower_priority();
    uv_sem_post(&spare->step_done);
    uv_sem_wait(&spare->confined);
    list_translate(spare);
    uv_sem_post(&spare->step_done);

    char unused[4096];
    while (host_channel_read(spare->tether, unused, sizeof unused) > 0)
        continue;
    if (!spare->is_needed)
        _Exit(EXIT_SUCCESS);
    descriptor_close(spare->tether);
}

bool worker_call_prepare(struct worker_call *call)
{
    struct worker *worker = call->worker;
    struct worker_spare *spare = &worker->spare;
    json_t *arguments = call->request->arguments;
    if (worker->machine || spare->is_waiting)
        return error_set(call->error, ERR_WRONG_STATE, "the worker is in use already");
    uint64_t size = member_number(arguments, "list_size");
    uint64_t disks = member_number(arguments, "disks");
    if (size > ENGINE_CODE_LIST_MAX || disks > MACHINE_MAX_DISKS)
        return error_set(call->error, ERR_INVALID_REQUEST, "the request is out of range");
    spare->list_size = size;
    spare->needs = (struct host_needs){false, member_is_on(arguments, "network"), disks};
    spare->tether = call->request->connection;
    uv_sem_init(&spare->step_done, 0);
    uv_sem_init(&spare->confined, 0);
    /* The worker cannot be used if one of the next steps fails. */
    worker->ending = true;
    if (uv_thread_create(&spare->thread, spare_thread, spare) != 0)
        return error_set(call->error, ERR_OUT_OF_RESOURCES, "the host is out of threads");
    uv_sem_wait(&spare->step_done);
    if (!host_confine_calls(&spare->needs, &worker->confinement, call->error))
        return false;
    worker->ending = false;
    spare->is_waiting = true;
    call->request->connection = -1;
    worker_reply(spare->tether, worker_status(worker), call->error);
    uv_sem_post(&spare->confined);
    return true;
}

bool worker_confine_for(struct worker *worker, const struct host_needs *needs, struct error *error)
{
    struct worker_spare *spare = &worker->spare;
    if (!spare->is_waiting)
        return host_confine_calls(needs, &worker->confinement, error);
    spare->is_waiting = false;
    spare->is_needed = true;
    uv_sem_wait(&spare->step_done);
    if (needs->gpu || needs->network != spare->needs.network || needs->rings != spare->needs.rings)
        return error_set(error, ERR_INVALID_CONFIG, "the worker was prepared for another machine");
    return true;
}
