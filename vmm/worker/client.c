/* The daemon's end of the worker's channel. */
#include "vmm/worker/worker.h"

#include "host/descriptor.h"
#include "vmm/worker/message.h"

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

json_t *worker_open_stream(const char *socket_path, const char *call, json_t *arguments,
                           const struct host_files *files, uv_file *stream, struct error *error)
{
    json_t *request = json_pack("{s:i,s:s,s:o}", "protocol", WORKER_PROTOCOL, "call", call,
                                "arguments", arguments ? arguments : json_object());
    struct error cause;
    json_t *message = NULL, *result = NULL;
    *stream = host_channel_connect(socket_path, &cause);
    if (*stream >= 0 && worker_message_send(*stream, request, files, &cause))
        message = worker_message_receive(*stream, NULL, 0, &cause);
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

json_t *worker_call(const char *socket_path, const char *call, json_t *arguments,
                    const struct host_files *files, struct error *error)
{
    uv_file connection;
    json_t *result = worker_open_stream(socket_path, call, arguments, files, &connection, error);
    descriptor_close(connection);
    return result;
}

json_t *worker_start(const char *socket_path, const struct machine_config *config,
                     struct error *error)
{
    struct host_files files = {0};
    json_t *packed = machine_config_pack(config, &files, error);
    if (!packed)
        return NULL;
    return worker_call(socket_path, "start", json_pack("{s:o}", "config", packed), &files, error);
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
