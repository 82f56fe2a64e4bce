/* The daemon's end of the worker's channel. */
#include "vmm/worker/worker.h"

#include <string.h>

#include "host/descriptor.h"
#include "vmm/worker/message.h"
#include "vmm/worker/timeout.h"

/* A worker of version 1 refuses every request that names a higher one, even `quit`. */
enum { REQUEST_PROTOCOL = 1 };

enum { LOAN_TIMEOUT_MS = 5000 };

static json_t *reply_open(json_t *message, struct error *error)
{
    const char *code = "", *text = "the worker's reply is malformed";
    json_t *result = json_object_get(message, "result");
    if (json_is_object(result))
        return json_incref(result);
    json_unpack(message, "{s:{s:s,s:s}}", "error", "code", &code, "message", &text);
    error_set(error, error_code_named(code, ERR_WORKER_FAILED), "%s", text);
    return NULL;
}

/* Sends one request on a new connection, which stays open only if the call succeeds. */
static json_t *exchange(const char *socket_path, const char *call, json_t *arguments,
                        const struct host_files *files, const struct worker_timeouts *timeouts,
                        uv_file *stream, struct error *error)
{
    json_t *request = json_pack("{s:i,s:s,s:o}", "protocol", REQUEST_PROTOCOL, "call", call,
                                "arguments", arguments ? arguments : json_object());
    struct error cause;
    json_t *message = NULL, *result = NULL;
    *stream = host_channel_connect(socket_path, &cause);
    if (*stream >= 0 && worker_message_send(*stream, request, files, &cause))
        message = worker_await_reply(timeouts, *stream, call, &cause);
    if (message)
        result = reply_open(message, error);
    else
        error_set(error, cause.code == ERR_NO_LISTENER ? ERR_WORKER_GONE : ERR_WORKER_UNREACHABLE,
                  "the VM's process does not answer: %s", cause.message);
    json_decref(message);
    json_decref(request);
    if (!result) {
        descriptor_close(*stream);
        *stream = -1;
    }
    return result;
}

/* A query does no harm if it is served after the daemon has given up on it. `quit` counts as one,
 * because the daemon never takes it back. */
static bool is_query(const char *call)
{
    static const char *const queries[] = {
        "status",          "watch",     "stats",   "console", "agent", "screenshot", "quit",
        "lend_gpu_memory", "list_code", "members", "link",    "idle",  "read_screen"};
    for (size_t i = 0; i < sizeof queries / sizeof *queries; i++)
        if (strcmp(call, queries[i]) == 0)
            return true;
    return false;
}

/* Returns the version that the worker announces, or 0 if it does not answer. */
static json_int_t version_ask(const char *socket_path, struct error *error)
{
    uv_file connection;
    json_t *status =
        exchange(socket_path, "status", NULL, NULL, &query_timeouts, &connection, error);
    if (!status)
        return 0;
    descriptor_close(connection);
    json_int_t version = json_integer_value(json_object_get(status, "protocol"));
    json_decref(status);
    return version > 0 ? version : 1;
}

json_t *worker_open_stream(const char *socket_path, const char *call, json_t *arguments,
                           const struct host_files *files, uv_file *stream, struct error *error)
{
    if (is_query(call))
        return exchange(socket_path, call, arguments, files, &query_timeouts, stream, error);

    /* A change goes only to a worker that has just answered. One that is stopped would keep the
     * request, and act on it long after the user was told that it had failed. */
    json_int_t version = version_ask(socket_path, error);
    if (!version) {
        json_decref(arguments);
        *stream = -1;
        return NULL;
    }
    json_t *result = exchange(socket_path, call, arguments, files, &change_timeouts, stream, error);
    if (!result && error->code == ERR_INVALID_CONFIG && version < WORKER_PROTOCOL) {
        error->code = ERR_WORKER_TOO_OLD;
        error_append(error, "; the VM runs on an older Berth, so save and restore it first");
    }
    return result;
}

json_t *worker_call(const char *socket_path, const char *call, json_t *arguments,
                    const struct host_files *files, struct error *error)
{
    uv_file connection;
    json_t *result = worker_open_stream(socket_path, call, arguments, files, &connection, error);
    descriptor_close(connection);
    return result;
}

uv_file worker_prepare(const char *socket_path, bool has_network, unsigned disk_count,
                       const void *list, size_t list_size, struct error *error)
{
    uv_file tether;
    json_t *arguments = json_pack("{s:b,s:i,s:I}", "network", has_network, "disks", (int)disk_count,
                                  "list_size", (json_int_t)list_size);
    json_decref(worker_open_stream(socket_path, "prepare", arguments, NULL, &tether, error));
    if (tether < 0 || host_channel_send(tether, list, list_size, NULL, error))
        return tether;
    descriptor_close(tether);
    return -1;
}

static json_t *call_with_config(const char *socket_path, const char *call,
                                const struct machine_config *config, struct error *error)
{
    struct host_files files = {0};
    json_t *packed = machine_config_pack(config, &files, error);
    if (!packed)
        return NULL;
    return worker_call(socket_path, call, json_pack("{s:o}", "config", packed), &files, error);
}

json_t *worker_start(const char *socket_path, const struct machine_config *config,
                     struct error *error)
{
    return call_with_config(socket_path, "start", config, error);
}

json_t *worker_reopen_disks(const char *socket_path, const struct machine_config *config,
                            struct error *error)
{
    struct machine_config part;
    machine_config_init(&part);
    part.disk_count = config->disk_count;
    for (unsigned i = 0; i < config->disk_count; i++) {
        part.disks[i].layer_count = config->disks[i].layer_count;
        memcpy(part.disks[i].layers, config->disks[i].layers, sizeof part.disks[i].layers);
    }
    return call_with_config(socket_path, "restack", &part, error);
}

json_t *worker_set_backends(const char *socket_path, const struct machine_backends *backends,
                            struct error *error)
{
    struct machine_config part;
    machine_config_init(&part);
    part.backends = *backends;
    return call_with_config(socket_path, "relink", &part, error);
}

/* Makes a call that is answered by worker_reply_with_files(), and returns the message that carries
 * the files. */
static json_t *call_for_files(const char *socket_path, const char *call, json_t *arguments,
                              struct host_files *files, struct error *error)
{
    uv_file stream;
    json_decref(worker_open_stream(socket_path, call, arguments, NULL, &stream, error));
    if (stream < 0)
        return NULL;
    json_t *message = worker_message_receive(stream, files, LOAN_TIMEOUT_MS, error);
    descriptor_close(stream);
    return message;
}

bool worker_doze(const char *socket_path, uint64_t idle_ms, struct host_files *listeners,
                 struct error *error)
{
    json_t *arguments = json_pack("{sI}", "idle_ms", (json_int_t)idle_ms);
    json_t *message = call_for_files(socket_path, "doze", arguments, listeners, error);
    bool ok = message != NULL;
    json_decref(message);
    return ok;
}

bool worker_borrow_gpu_memory(const char *socket_path, struct gpu_shares *shares,
                              struct error *error)
{
    struct host_files files = {0}, taken = {0};
    struct machine_config part;
    json_t *packed = call_for_files(socket_path, "lend_gpu_memory", NULL, &files, error);
    bool ok = packed && machine_config_unpack(&part, packed, &files, error);
    for (unsigned i = 0; ok && i < part.gpu.borrowed.count && shares->count < GPU_MAX_SHARES; i++) {
        const struct gpu_share *share = &part.gpu.borrowed.items[i];
        unsigned before = taken.count;
        if (!gpu_share_find(shares, share->context, share->memory))
            host_files_move(&files, &taken, share->file);
        if (taken.count > before) /* not if the worker named a file twice */
            shares->items[shares->count++] = *share;
    }
    host_files_close(&files);
    json_decref(packed);
    return ok;
}

static json_t *file_pack(uv_file file, struct host_files *files)
{
    if (file == MACHINE_NO_FILE)
        return json_null();
    files->files[files->count] = file;
    return json_integer(files->count++);
}

json_t *worker_snapshot(const char *socket_path, const struct machine_snapshot *snapshot,
                        struct error *error)
{
    struct host_files files = {0};
    json_t *overlays = json_array();
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        json_array_append_new(overlays, file_pack(snapshot->overlays[i], &files));
    json_t *arguments = json_pack("{s:o,s:b,s:b}", "overlays", overlays, "live", snapshot->live,
                                  "suspend", snapshot->suspend);
    json_object_set_new(arguments, "state", file_pack(snapshot->state, &files));
    json_object_set_new(arguments, "memory", file_pack(snapshot->memory, &files));
    json_object_set_new(arguments, "parent", file_pack(snapshot->parent, &files));
    return worker_call(socket_path, "snapshot", arguments, &files, error);
}
