#include "vmm/worker/calls.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "host/confine.h"
#include "host/descriptor.h"
#include "vmm/worker/message.h"
#include "vmm/worker/worker.h"

static json_t *progress_pack(const struct machine *machine)
{
    uint64_t done, total;
    if (!machine_snapshot_progress(machine, &done, &total))
        return NULL;
    return json_pack("{s:I,s:I}", "done", (json_int_t)done, "total", (json_int_t)total);
}

static json_t *machine_status_pack(const struct worker *worker)
{
    if (!worker->machine)
        return json_pack("{s:s,s:i}", "state", "empty", "pid", (int)uv_os_getpid());
    const struct machine_status *status = machine_status(worker->machine);
    const struct network *network = &machine_backends(worker->machine)->network;
    const char *state = machine_has_stopped(worker->machine)  ? "stopped"
                        : status->reason == MACHINE_NO_REASON ? "running"
                                                              : "paused";
    return json_pack("{s:s,s:i,s:s,s:i,s:i,s:b,s:s*,s:o*,s:o*,s:o*,s:o*,s:o*}", "state", state,
                     "pid", (int)uv_os_getpid(), "engine", status->engine, "reboots",
                     (int)status->reboots, "memory_layers", (int)status->memory_layers, "verifying",
                     status->verifying, "reason", machine_reason_name(status->reason), "detail",
                     status->detail[0] ? text_from(status->detail) : NULL, "ports",
                     network_ports(network), "refusals", network_refusals(network), "gpu",
                     machine_gpu(worker->machine), "snapshot", progress_pack(worker->machine));
}

json_t *worker_status(const struct worker *worker)
{
    json_t *status = machine_status_pack(worker);
    if (*worker->config.gpu.share_key)
        json_object_set_new(status, "gpu_share_key", text_from(worker->config.gpu.share_key));
    json_object_set_new(status, "protocol", json_integer(WORKER_PROTOCOL));
    json_object_set_new(status, "confinement",
                        json_pack("[s*s*]",
                                  worker->confinement & HOST_CONFINED_FILES ? "landlock" : NULL,
                                  worker->confinement & HOST_CONFINED_CALLS ? "seccomp" : NULL));
    return status;
}

static void on_changed(void *context)
{
    struct worker *worker = context;
    json_t *status = worker_status(worker);
    char *line = json_dumps(status, JSON_COMPACT);
    if (line) {
        size_t length = strlen(line);
        line[length] = '\n';
        worker_streams_send(&worker->watchers, line, length + 1);
    }
    free(line);
    json_decref(status);
    if (machine_has_stopped(worker->machine)) {
        worker_streams_finish(&worker->consoles);
        host_files_close(&worker->files);
        host_files_close(&worker->backend_files);
        for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
            host_files_close(&worker->disk_files[i]);
    } else {
        worker_streams_retry(&worker->consoles); /* after a reboot the port has room */
    }
}

/* The log has a limit, so that a guest cannot fill the host's disk. */
static bool serial_log_append(uv_file log, const uint8_t *bytes, size_t size, struct error *error)
{
    enum { LOG_LIMIT = 1 << 30 };
    static const char notice[] = "\r\n[berth: the serial log has reached 1 GiB and ends here]\r\n";
    static const char what[] = "the serial log";
    uint64_t used;
    if (!descriptor_size(log, &used, what, error))
        return false;
    if (used >= LOG_LIMIT)
        return true;
    if (!descriptor_write(log, bytes, size, DESCRIPTOR_POSITION, what, error))
        return false;
    return used + size < LOG_LIMIT ||
           descriptor_write(log, notice, strlen(notice), DESCRIPTOR_POSITION, what, error);
}

/* The guest runs on when its log cannot be written. Only the first failure in a row is logged. */
static void serial_log_write(struct worker *worker, const uint8_t *bytes, size_t size)
{
    struct error error;
    bool written = serial_log_append(worker->config.serial_log, bytes, size, &error);
    if (!written && !worker->is_log_failing)
        error_log(&error, "worker %d loses its guest's output", (int)uv_os_getpid());
    worker->is_log_failing = !written;
}

static void on_serial_output(void *context, const uint8_t *bytes, size_t size)
{
    struct worker *worker = context;
    if (worker->config.serial_log != MACHINE_NO_FILE)
        serial_log_write(worker, bytes, size);
    worker_streams_send(&worker->consoles, bytes, size);
}

static void on_serial_ready(void *context)
{
    worker_streams_retry(&((struct worker *)context)->consoles);
}

static size_t on_console_input(void *context, const uint8_t *bytes, size_t size)
{
    return machine_serial_input(((struct worker *)context)->machine, bytes, size);
}

void worker_calls_init(struct worker *worker)
{
    worker->watchers = (struct worker_streams){.loop = &worker->loop};
    worker->consoles = (struct worker_streams){
        .loop = &worker->loop, .input = on_console_input, .context = worker};
}

/* The renderer and the NAT have duplicated these descriptors. Close the originals, or the memory
 * and the ports would stay allocated after those have released them. */
static void borrowed_close(struct worker *worker)
{
    struct gpu_shares *borrowed = &worker->config.gpu.borrowed;
    struct host_files files = {0};
    while (borrowed->count)
        host_files_move(&worker->files, &files, borrowed->items[--borrowed->count].file);
    const struct machine_backends *backends = &worker->config.backends;
    for (unsigned i = 0; i < backends->forward_count; i++)
        host_files_move(&worker->files, &files, backends->forwards[i].listener);
    host_files_close(&files);
}

static bool machine_start(struct worker *worker, json_t *packed_config, struct error *error)
{
    const struct machine_config *config = &worker->config;
    if (!machine_config_unpack(&worker->config, packed_config, &worker->files, error))
        return false;
    struct host_needs needs = {config->gpu.enabled, config->backends.network, config->disk_count};
    if (!worker_confine_for(worker, &needs, error))
        return false;
    struct machine_observer observer = {{worker, on_serial_output, on_serial_ready}, on_changed};
    worker->machine = machine_create(&worker->loop, config, &observer, error);
    if (!worker->machine)
        return false;
    if (config->start_paused || machine_resume(worker->machine, error))
        return true;
    machine_kill(worker->machine);
    return false;
}

static bool call_start(struct worker_call *call)
{
    struct worker *worker = call->worker;
    if (worker->machine)
        return error_set(call->error, ERR_WRONG_STATE, "the VM has been started already");
    worker->files = call->request->files;
    call->request->files.count = 0;
    if (!machine_start(worker, json_object_get(call->request->arguments, "config"), call->error)) {
        host_files_close(&worker->files);
        worker->ending = true;
        return false;
    }
    /* Set apart the files that a later restack or relink replaces. */
    const struct machine_config *config = &worker->config;
    for (unsigned i = 0; i < config->disk_count; i++)
        worker_keep_disk_files(worker, &config->disks[i], i, &worker->files);
    for (unsigned i = 0; i < config->backends.share_count; i++)
        host_files_move(&worker->files, &worker->backend_files, config->backends.shares[i].folder);
    borrowed_close(worker);
    on_changed(worker);
    return true;
}

static bool call_pause(struct worker_call *call)
{
    bool transient = member_is_on(call->request->arguments, "transient");
    return machine_pause(call->worker->machine, transient ? MACHINE_SAVED : MACHINE_REQUESTED,
                         call->error);
}

static bool call_resume(struct worker_call *call)
{
    return machine_resume(call->worker->machine, call->error);
}

static bool call_power_button(struct worker_call *call)
{
    return machine_press_power_button(call->worker->machine, call->error);
}

static bool call_read_screen(struct worker_call *call)
{
    call->result = machine_read_screen(call->worker->machine, call->error);
    return call->result != NULL;
}

static bool call_screenshot(struct worker_call *call)
{
    const struct host_files *files = &call->request->files;
    if (files->count != 1)
        return error_set(call->error, ERR_INVALID_REQUEST, "a screenshot needs one file");
    return machine_screenshot(call->worker->machine, files->files[0], call->error);
}

static bool call_keys(struct worker_call *call)
{
    call->result = machine_keys(call->worker->machine, call->request->arguments, call->error);
    return call->result != NULL;
}

static bool call_stats(struct worker_call *call)
{
    call->result = json_pack("{s:o}", "counters", machine_counters(call->worker->machine));
    return true;
}

static bool call_lend_gpu_memory(struct worker_call *call)
{
    struct machine_config part;
    struct host_files files = {0};
    machine_config_init(&part);
    machine_lend_gpu_memory(call->worker->machine, &part.gpu.borrowed);
    json_t *packed = machine_config_pack(&part, &files, call->error);
    if (packed)
        worker_reply_with_files(call, packed, &files);
    host_files_close(&files);
    return packed != NULL;
}

static bool call_watch(struct worker_call *call)
{
    call->request->stream = &call->worker->watchers;
    return true;
}

static bool call_console(struct worker_call *call)
{
    if (machine_has_stopped(call->worker->machine))
        return error_set(call->error, ERR_WRONG_STATE, "the VM has stopped");
    call->request->stream = &call->worker->consoles;
    return true;
}

static bool call_agent(struct worker_call *call)
{
    if (machine_status(call->worker->machine)->reason != MACHINE_NO_REASON)
        return error_set(call->error, ERR_WRONG_STATE, "the VM is not running");
    if (profile_named(call->worker->config.profile) != PROFILE_LINUX)
        return error_set(call->error, ERR_NO_AGENT,
                         "the %s profile has no agent; use `berth keys`, `berth wait --log` or a "
                         "published port",
                         call->worker->config.profile);
    call->request->to_agent = true;
    return true;
}

static bool call_relink(struct worker_call *call)
{
    struct worker *worker = call->worker;
    struct machine_config config;
    if (machine_has_stopped(worker->machine))
        return error_set(call->error, ERR_WRONG_STATE, "the VM has stopped");
    if (!machine_config_unpack(&config, json_object_get(call->request->arguments, "config"),
                               &call->request->files, call->error))
        return false;
    if (!backends_change(machine_backends(worker->machine), &config.backends, call->error))
        return false;
    host_files_close(&worker->backend_files);
    worker->backend_files = call->request->files;
    call->request->files.count = 0;
    on_changed(worker);
    return true;
}

static bool call_quit(struct worker_call *call)
{
    if (call->worker->machine && member_is_on(call->request->arguments, "hurry"))
        machine_abandon(call->worker->machine);
    else if (call->worker->machine)
        machine_kill(call->worker->machine);
    call->worker->ending = true;
    return true;
}

static const struct {
    const char *name;
    bool (*serve)(struct worker_call *call);
    bool needs_machine;
} calls[] = {
    {"status", NULL, false},
    {"start", call_start, false},
    {"prepare", worker_call_prepare, false},
    {"list_code", worker_call_list_code, true},
    {"pause", call_pause, true},
    {"resume", call_resume, true},
    {"power_button", call_power_button, true},
    {"snapshot", worker_call_snapshot, true},
    {"restack", worker_call_restack, true},
    {"screenshot", call_screenshot, true},
    {"read_screen", call_read_screen, true},
    {"keys", call_keys, true},
    {"stats", call_stats, true},
    {"lend_gpu_memory", call_lend_gpu_memory, true},
    {"watch", call_watch, false},
    {"console", call_console, true},
    {"agent", call_agent, true},
    {"relink", call_relink, true},
    {"members", worker_call_members, true},
    {"link", worker_call_link, true},
    {"idle", worker_call_idle, true},
    {"doze", worker_call_doze, true},
    {"tether", worker_call_tether, false},
    {"gpus", worker_call_gpus, false},
    {"describe", worker_call_describe, false},
    {"quit", call_quit, false},
};

static bool call_serve(struct worker_call *call)
{
    const char *name;
    if (json_unpack(call->request->message, "{s:s,s:o}", "call", &name, "arguments",
                    &call->request->arguments) != 0)
        return error_set(call->error, ERR_INVALID_REQUEST, "the request is malformed");
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        if (strcmp(name, calls[i].name) != 0)
            continue;
        if (calls[i].needs_machine && !call->worker->machine)
            return error_set(call->error, ERR_WRONG_STATE, "the VM has not been started");
        return !calls[i].serve || calls[i].serve(call);
    }
    return error_set(call->error, ERR_WORKER_TOO_OLD,
                     "the VM runs on an older Berth that lacks \"%s\"; save and restore it", name);
}

json_t *worker_serve(struct worker *worker, struct worker_request *request, struct error *error)
{
    struct worker_call call = {.worker = worker, .request = request, .error = error};
    if (!call_serve(&call))
        return NULL;
    return call.result ? call.result : worker_status(worker);
}

bool worker_reply(uv_file connection, json_t *result, const struct error *error)
{
    json_t *reply = result
                        ? json_pack("{s:o}", "result", result)
                        : json_pack("{s:{s:s,s:o}}", "error", "code", error_code_name(error->code),
                                    "message", text_from(error->message));
    struct error caller_gone;
    bool sent = connection >= 0 && worker_message_send(connection, reply, NULL, &caller_gone);
    json_decref(reply);
    return sent;
}

void worker_reply_with_files(struct worker_call *call, json_t *message,
                             const struct host_files *files)
{
    uv_file connection = call->request->connection;
    call->request->connection = -1;
    if (worker_reply(connection, json_object(), call->error))
        worker_message_send(connection, message, files, call->error);
    descriptor_close(connection);
    json_decref(message);
}
