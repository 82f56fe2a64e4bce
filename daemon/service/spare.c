/* One thread maintains the spare worker, and ends once that has expired. A failure here only makes
 * the next start slower. */
#include "daemon/service/spare.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "vmm/engine.h"
#include "vmm/worker/worker.h"

enum {
    SPAWN_DELAY_MS = 150,   /* so that the fork has the processors for its own start */
    SERIES_GAP_MS = 400,    /* forks that come faster than this leave no time for that delay */
    LISTING_DELAY_MS = 500, /* by when a fork has usually run its first command */
    LISTING_WAIT_MS = 200,  /* the longest that this may delay a worker's end */
    LIFETIME_S = 600,
};

struct spare {
    struct service *service;
    struct path folder, socket;
    uv_mutex_t lock;
    uv_cond_t changed;
    bool has_thread;

    struct spare_kind wanted_kind; /* of the last start */
    bool is_wanted;                /* none has been made since then */
    uint64_t start_time, spawn_time;

    struct path source; /* the socket of a worker that is yet to list its code, or empty */
    int source_pid;
    struct spare_kind source_kind;
    uint64_t listing_time;

    struct spare_kind list_kind; /* only the thread changes these */
    char *list;
    size_t list_size;

    struct spare_kind worker_kind;
    struct worker_process worker;
    uv_file tether; /* -1 unless the worker is ready to be taken */
};

static bool kinds_match(const struct spare_kind *one, const struct spare_kind *other)
{
    return strcmp(one->origin, other->origin) == 0 && one->has_network == other->has_network &&
           one->disk_count == other->disk_count;
}

struct spare *spare_create(struct service *service)
{
    struct spare *spare = calloc(1, sizeof *spare);
    if (!spare)
        return NULL;
    spare->service = service;
    spare->folder = path_join(service->folder.text, "spare");
    spare->socket = path_join(spare->folder.text, "worker.sock");
    spare->tether = -1;
    uv_mutex_init(&spare->lock);
    uv_cond_init(&spare->changed);
    service_scratch_drop(spare->folder.text);
    return spare;
}

static char *list_fetch(struct spare *spare, const char *socket, int pid, size_t *size)
{
    struct error error;
    struct path path = path_join(spare->folder.text, "code");
    if (!folder_create(spare->folder.text, &error))
        return NULL;
    struct host_files files = {.count = 1};
    files.files[0] = file_open(path.text, UV_FS_O_RDWR | UV_FS_O_CREAT | UV_FS_O_TRUNC, &error);
    if (files.files[0] < 0)
        return NULL;
    json_t *reply = worker_call(socket, "list_code", NULL, &files, &error);
    file_close(files.files[0]);
    /* Check the pid, as another VM may have taken over the socket's path meanwhile. */
    bool is_listed = reply && member_number(reply, "pid") == pid;
    char *list = is_listed ? file_load(path.text, ENGINE_CODE_LIST_MAX, size, &error) : NULL;
    json_decref(reply);
    file_remove(path.text, &error);
    return list;
}

/* This and the next two functions are called with the lock held, and release it for their slow
 * part. */
static void list_renew(struct spare *spare)
{
    struct path source = spare->source;
    struct spare_kind kind = spare->source_kind;
    int pid = spare->source_pid;
    size_t size = 0;
    uv_mutex_unlock(&spare->lock);
    char *list = list_fetch(spare, source.text, pid, &size);
    uv_mutex_lock(&spare->lock);
    if (list) {
        free(spare->list);
        spare->list = list;
        spare->list_size = size;
        spare->list_kind = kind;
    }
    spare->source = path_of("");
    uv_cond_broadcast(&spare->changed);
}

static void worker_drop(struct spare *spare)
{
    struct worker_process worker = spare->worker;
    file_close(spare->tether);
    spare->tether = -1;
    spare->worker = (struct worker_process){0};
    uv_mutex_unlock(&spare->lock);
    if (worker.handle)
        host_worker_kill(worker.handle);
    worker_process_forget(spare->service, &worker, spare->socket.text);
    uv_mutex_lock(&spare->lock);
}

static void worker_spawn(struct spare *spare)
{
    struct spare_kind kind = spare->wanted_kind;
    size_t list_size = kinds_match(&spare->list_kind, &kind) ? spare->list_size : 0;
    struct worker_process worker = {.role = "spare"};
    struct error error;
    uv_file tether = -1;
    uv_mutex_unlock(&spare->lock);
    if (folder_create(spare->folder.text, &error) &&
        worker_process_start(spare->service, &worker, spare->socket.text, false,
                             worker_relaxations(spare->service), &error))
        tether = worker_prepare(spare->socket.text, kind.has_network, kind.disk_count, spare->list,
                                list_size, &error);
    uv_mutex_lock(&spare->lock);
    spare->worker = worker;
    spare->worker_kind = kind;
    spare->tether = tether;
    if (tether < 0)
        worker_drop(spare);
}

static void worker_provide(struct spare *spare)
{
    spare->is_wanted = false;
    if (spare->tether >= 0 && kinds_match(&spare->worker_kind, &spare->wanted_kind))
        return;
    worker_drop(spare);
    worker_spawn(spare);
}

static bool awaits_first_list(const struct spare *spare)
{
    return *spare->source.text && !kinds_match(&spare->list_kind, &spare->source_kind);
}

/* Does what is due or waits for it, and returns false once nothing is left. */
static bool keeper_step(struct spare *spare)
{
    uint64_t now = uv_hrtime(), expiry = spare->start_time + LIFETIME_S * NS_PER_S;
    uint64_t listing_time = *spare->source.text ? spare->listing_time : UINT64_MAX;
    uint64_t spawn_time =
        spare->is_wanted && !awaits_first_list(spare) ? spare->spawn_time : UINT64_MAX;
    uint64_t next = listing_time < spawn_time ? listing_time : spawn_time;
    if (next == UINT64_MAX)
        next = expiry;
    if (now < next)
        uv_cond_timedwait(&spare->changed, &spare->lock, next - now);
    else if (next == listing_time)
        list_renew(spare);
    else if (next == spawn_time)
        worker_provide(spare);
    else if (spare->tether >= 0)
        worker_drop(spare);
    else
        return false;
    return true;
}

static void keeper_thread(void *argument)
{
    struct spare *spare = argument;
    uv_mutex_lock(&spare->lock);
    while (keeper_step(spare))
        continue;
    free(spare->list);
    spare->list = NULL;
    spare->list_size = 0;
    spare->list_kind = (struct spare_kind){0};
    spare->has_thread = false;
    uv_mutex_unlock(&spare->lock);
}

static void keeper_start(void *argument)
{
    struct spare *spare = argument;
    uv_mutex_lock(&spare->lock);
    if (!spare->has_thread)
        spare->has_thread = service_detach(spare->service, keeper_thread, spare);
    uv_mutex_unlock(&spare->lock);
}

void spare_note_start(struct spare *spare, const struct spare_kind *kind, const char *socket,
                      int pid)
{
    if (spare->service->is_standalone)
        return; /* no other VM will follow */
    uv_mutex_lock(&spare->lock);
    uint64_t now = uv_hrtime();
    spare->wanted_kind = *kind;
    spare->is_wanted = true;
    bool is_in_series = now - spare->start_time < SERIES_GAP_MS * NS_PER_MS;
    spare->spawn_time = is_in_series ? now : now + SPAWN_DELAY_MS * NS_PER_MS;
    spare->start_time = now;
    if (!*spare->source.text) {
        spare->source = path_of(socket);
        spare->source_pid = pid;
        spare->source_kind = *kind;
        spare->listing_time = now + LISTING_DELAY_MS * NS_PER_MS;
    }
    bool has_thread = spare->has_thread;
    uv_cond_broadcast(&spare->changed);
    uv_mutex_unlock(&spare->lock);
    if (!has_thread)
        service_call(spare->service, keeper_start, spare);
}

void spare_note_end(struct spare *spare, const char *socket)
{
    uv_mutex_lock(&spare->lock);
    bool is_source = strcmp(spare->source.text, socket) == 0;
    if (is_source && awaits_first_list(spare)) {
        spare->listing_time = 0;
        uv_cond_broadcast(&spare->changed);
        uv_cond_timedwait(&spare->changed, &spare->lock, LISTING_WAIT_MS * NS_PER_MS);
    } else if (is_source) {
        spare->source = path_of("");
    }
    uv_mutex_unlock(&spare->lock);
}

uv_file spare_take(struct spare *spare, const struct spare_kind *kind,
                   struct worker_process *process, const char *socket)
{
    uv_file tether = -1;
    uv_mutex_lock(&spare->lock);
    if (spare->tether >= 0 && kinds_match(&spare->worker_kind, kind)) {
        tether = spare->tether;
        spare->tether = -1;
        if (!worker_process_move(&spare->worker, spare->socket.text, process, socket)) {
            file_close(tether);
            tether = -1;
        }
    }
    uv_mutex_unlock(&spare->lock);
    return tether;
}
