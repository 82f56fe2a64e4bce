#include "vmm/worker_calls.h"

#include <stdlib.h>
#include <string.h>

#include "host/descriptor.h"
#include "vmm/worker.h"

static json_t *status_pack(const struct worker *worker)
{
    if (!worker->machine)
        return json_pack("{s:s,s:i}", "state", "empty", "pid", (int)uv_os_getpid());
    const struct machine_status *status = machine_status(worker->machine);
    const char *state = machine_has_stopped(worker->machine)  ? "stopped"
                        : status->reason == MACHINE_NO_REASON ? "running"
                                                              : "paused";
    return json_pack("{s:s,s:i,s:s,s:i,s:i,s:b,s:s*,s:o*,s:o*}", "state", state, "pid",
                     (int)uv_os_getpid(), "engine", status->engine, "reboots", (int)status->reboots,
                     "memory_layers", (int)status->memory_layers, "verifying", status->verifying,
                     "reason", machine_reason_name(status->reason), "detail",
                     status->detail[0] ? json_string(status->detail) : NULL, "ports",
                     links_ports(machine_links(worker->machine)));
}

static void on_changed(void *context)
{
    struct worker *worker = context;
    json_t *status = status_pack(worker);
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
        host_files_close(&worker->link_files);
    } else {
        worker_streams_retry(&worker->consoles); /* a reboot brings an empty port */
    }
}

/* A guest runs on when its log is full, and cannot fill the host's disk through it. */
static void serial_log_append(uv_file log, const uint8_t *bytes, size_t size)
{
    enum { LOG_LIMIT = 1 << 30 };
    static const char notice[] = "\r\n[berth: the serial log has reached 1 GiB and ends here]\r\n";
    static const char what[] = "the serial log";
    struct error ignored;
    uint64_t used;
    if (!descriptor_size(log, &used, what, &ignored) || used >= LOG_LIMIT)
        return;
    descriptor_write(log, bytes, size, DESCRIPTOR_POSITION, what, &ignored);
    if (used + size >= LOG_LIMIT)
        descriptor_write(log, notice, strlen(notice), DESCRIPTOR_POSITION, what, &ignored);
}

static void on_serial_output(void *context, const uint8_t *bytes, size_t size)
{
    struct worker *worker = context;
    if (worker->config.serial_log != MACHINE_NO_FILE)
        serial_log_append(worker->config.serial_log, bytes, size);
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

/* A call either fails, gives a result of its own, or leaves `result` for the status. */
struct call {
    struct worker *worker;
    struct worker_request *request;
    json_t *result;
    struct error *error;
};

static bool call_start(struct call *call)
{
    struct worker *worker = call->worker;
    if (worker->machine)
        return error_set(call->error, "wrong_state", "the VM has been started already");
    worker->files = call->request->files;
    call->request->files.count = 0;
    struct machine_observer observer = {{worker, on_serial_output, on_serial_ready}, on_changed};
    if (machine_config_unpack(&worker->config, json_object_get(call->request->arguments, "config"),
                              &worker->files, call->error))
        worker->machine = machine_create(&worker->loop, &worker->config, &observer, call->error);
    if (worker->machine &&
        (worker->config.start_paused || machine_resume(worker->machine, call->error))) {
        on_changed(worker);
        return true;
    }
    if (worker->machine)
        machine_kill(worker->machine);
    host_files_close(&worker->files);
    worker->ending = true;
    return false;
}

static bool call_pause(struct call *call)
{
    return machine_pause(call->worker->machine, call->error);
}

static bool call_resume(struct call *call)
{
    return machine_resume(call->worker->machine, call->error);
}

static bool call_power_button(struct call *call)
{
    return machine_press_power_button(call->worker->machine, call->error);
}

static bool call_save(struct call *call)
{
    const struct host_files *files = &call->request->files;
    int state, memory, incremental = false;
    if (json_unpack(call->request->arguments, "{s:i,s:i,s?b}", "state", &state, "memory", &memory,
                    "incremental", &incremental) != 0 ||
        (unsigned)state >= files->count || (unsigned)memory >= files->count)
        return error_set(call->error, "invalid_request", "a save needs a state and a memory file");
    return machine_save(call->worker->machine, files->files[state], files->files[memory],
                        incremental, call->error);
}

static bool call_screenshot(struct call *call)
{
    const struct host_files *files = &call->request->files;
    if (files->count != 1)
        return error_set(call->error, "invalid_request", "a screenshot needs one file");
    return machine_screenshot(call->worker->machine, files->files[0], call->error);
}

static bool call_verify(struct call *call)
{
    return machine_verify(call->worker->machine, call->error);
}

static bool call_stats(struct call *call)
{
    call->result = json_pack("{s:o}", "counters", machine_counters(call->worker->machine));
    return true;
}

static bool call_watch(struct call *call)
{
    call->request->stream = &call->worker->watchers;
    return true;
}

static bool call_console(struct call *call)
{
    if (machine_has_stopped(call->worker->machine))
        return error_set(call->error, "wrong_state", "the VM has stopped");
    call->request->stream = &call->worker->consoles;
    return true;
}

static bool call_agent(struct call *call)
{
    if (machine_status(call->worker->machine)->reason != MACHINE_NO_REASON)
        return error_set(call->error, "wrong_state", "the VM is not running");
    call->request->to_agent = true;
    return true;
}

static bool call_relink(struct call *call)
{
    struct worker *worker = call->worker;
    struct machine_config config;
    if (machine_has_stopped(worker->machine))
        return error_set(call->error, "wrong_state", "the VM has stopped");
    if (!machine_config_unpack(&config, json_object_get(call->request->arguments, "config"),
                               &call->request->files, call->error) ||
        !links_change(machine_links(worker->machine), &config.links, call->error))
        return false;
    host_files_close(&worker->link_files);
    worker->link_files = call->request->files;
    call->request->files.count = 0;
    on_changed(worker);
    return true;
}

static bool call_quit(struct call *call)
{
    if (call->worker->machine)
        machine_kill(call->worker->machine);
    call->worker->ending = true;
    return true;
}

static const struct {
    const char *name;
    bool (*serve)(struct call *call);
    bool needs_machine;
} calls[] = {
    {"status", NULL, false},
    {"start", call_start, false},
    {"pause", call_pause, true},
    {"resume", call_resume, true},
    {"power_button", call_power_button, true},
    {"save", call_save, true},
    {"screenshot", call_screenshot, true},
    {"verify", call_verify, true},
    {"stats", call_stats, true},
    {"watch", call_watch, false},
    {"console", call_console, true},
    {"agent", call_agent, true},
    {"relink", call_relink, true},
    {"quit", call_quit, false},
};

static bool call_serve(struct call *call)
{
    int protocol;
    const char *name;
    if (json_unpack(call->request->message, "{s:i,s:s,s:o}", "protocol", &protocol, "call", &name,
                    "arguments", &call->request->arguments) != 0)
        return error_set(call->error, "invalid_request", "the request is malformed");
    for (size_t i = 0; protocol <= WORKER_PROTOCOL && i < sizeof calls / sizeof *calls; i++) {
        if (strcmp(name, calls[i].name) != 0)
            continue;
        if (calls[i].needs_machine && !call->worker->machine)
            return error_set(call->error, "wrong_state", "the VM has not been started");
        return !calls[i].serve || calls[i].serve(call);
    }
    return error_set(call->error, "worker_too_old",
                     "the VM runs on an older Berth that lacks \"%s\"; save and restore it", name);
}

json_t *worker_serve(struct worker *worker, struct worker_request *request, struct error *error)
{
    struct call call = {.worker = worker, .request = request, .error = error};
    if (!call_serve(&call))
        return NULL;
    return call.result ? call.result : status_pack(worker);
}
