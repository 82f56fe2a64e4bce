/* The calls that save a machine or change the files under its disks. */
#include "vmm/worker/calls.h"

#include <stdlib.h>

#include "common/members.h"
#include "host/descriptor.h"

/* A snapshot request that is answered when the snapshot ends. */
struct pending {
    struct worker *worker;
    uv_file connection;
    struct host_files files;
};

/* An absent or null index means no file. */
static bool file_unpack(json_t *index, const struct host_files *files, uv_file *file)
{
    *file = MACHINE_NO_FILE;
    if (json_is_integer(index) && (uint64_t)json_integer_value(index) < files->count)
        *file = files->files[json_integer_value(index)];
    return *file != MACHINE_NO_FILE || !index || json_is_null(index);
}

static bool snapshot_unpack(const struct worker_call *call, struct machine_snapshot *snapshot)
{
    json_t *arguments = call->request->arguments;
    const struct host_files *files = &call->request->files;
    machine_snapshot_init(snapshot);
    snapshot->live = member_is_on(arguments, "live");
    snapshot->suspend = member_is_on(arguments, "suspend");
    bool valid = file_unpack(json_object_get(arguments, "state"), files, &snapshot->state) &&
                 file_unpack(json_object_get(arguments, "memory"), files, &snapshot->memory) &&
                 file_unpack(json_object_get(arguments, "parent"), files, &snapshot->parent) &&
                 snapshot->state != MACHINE_NO_FILE && snapshot->memory != MACHINE_NO_FILE;
    for (unsigned i = 0; valid && i < MACHINE_MAX_DISKS; i++)
        valid = file_unpack(json_array_get(json_object_get(arguments, "overlays"), i), files,
                            &snapshot->overlays[i]);
    return valid ||
           error_set(call->error, ERR_INVALID_REQUEST, "a save needs a state and a memory file");
}

void worker_keep_disk_files(struct worker *worker, const struct machine_disk *disk, unsigned index,
                            struct host_files *files)
{
    host_files_close(&worker->disk_files[index]);
    for (unsigned i = 0; i < disk->layer_count; i++)
        host_files_move(files, &worker->disk_files[index], disk->layers[i].file);
}

static void on_snapshot_done(void *context, uint64_t pause_ns, const struct error *error)
{
    struct pending *pending = context;
    json_t *status = error ? NULL : worker_status(pending->worker);
    if (status)
        json_object_set_new(status, "pause_us", json_integer((json_int_t)(pause_ns / 1000)));
    host_files_close(&pending->files);
    worker_reply(pending->connection, status, error);
    descriptor_close(pending->connection);
    free(pending);
}

bool worker_call_snapshot(struct worker_call *call)
{
    struct worker *worker = call->worker;
    struct worker_request *request = call->request;
    struct machine_snapshot snapshot;
    if (!snapshot_unpack(call, &snapshot))
        return false;
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        if (snapshot.overlays[i] != MACHINE_NO_FILE &&
            worker->disk_files[i].count == HOST_MAX_FILES)
            return error_set(call->error, ERR_TOO_MANY_LAYERS, "disk %u has too many layers", i);
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return error_set(call->error, ERR_OUT_OF_MEMORY, "out of memory");
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && !machine_has_stopped(worker->machine); i++)
        host_files_move(&request->files, &worker->disk_files[i], snapshot.overlays[i]);
    *pending = (struct pending){worker, request->connection, request->files};
    request->connection = -1;
    request->files.count = 0;
    machine_take_snapshot(worker->machine, &snapshot, on_snapshot_done, pending);
    return true;
}

bool worker_call_restack(struct worker_call *call)
{
    struct host_files *files = &call->request->files;
    struct machine_config config;
    unsigned changed = 0;
    bool done = machine_config_unpack(&config, json_object_get(call->request->arguments, "config"),
                                      files, call->error) &&
                machine_restack(call->worker->machine, &config, &changed, call->error);
    for (unsigned i = 0; i < changed; i++)
        worker_keep_disk_files(call->worker, &config.disks[i], i, files);
    return done;
}
