#include "daemon/service/worker_process.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "common/text.h"
#include "daemon/service/crashes.h"
#include "vmm/worker/worker.h"

/* A process closes its connections a moment before it has ended. */
enum { EXIT_WAIT_MS = 2000 };

/* By their HOST_RELAX_ bits. */
static const char *const relaxation_names[] = {"none", "desktop", "token", "both"};

unsigned worker_relaxations(const struct service *service)
{
    const char *chosen = text_member(service->configuration, "relax_confinement", "");
    for (unsigned bits = 0; bits < sizeof relaxation_names / sizeof *relaxation_names; bits++)
        if (strcmp(chosen, relaxation_names[bits]) == 0)
            return bits & host_worker_relaxations();
    return 0;
}

const char *worker_relaxations_name(unsigned relaxations)
{
    return relaxation_names[relaxations];
}

static struct path dump_path(const char *socket)
{
    return path_join(path_parent(socket).text, "worker.dump");
}

struct spawn {
    struct service *service;
    struct host_worker_options options;
    struct error *error;
    struct host_worker *handle;
};

static void spawn_on_loop(void *argument)
{
    struct spawn *spawn = argument;
    spawn->handle = host_worker_spawn(&spawn->service->loop, &spawn->options, spawn->error);
}

/* Returns what reads the worker's standard output, or -1. */
static uv_file process_spawn(struct spawn *spawn)
{
    uv_file ends[2];
    if (!file_check(uv_pipe(ends, 0, 0), "start", "a worker", spawn->error))
        return -1;
    /* A VM can run without a place for its dump. */
    struct error unwritable;
    spawn->options.dump = file_open(dump_path(spawn->options.socket_path).text,
                                    UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, &unwritable);
    spawn->options.output = ends[1];
    service_call(spawn->service, spawn_on_loop, spawn);
    file_close(spawn->options.dump);
    file_close(ends[1]);
    if (spawn->handle)
        return ends[0];
    file_close(ends[0]);
    return -1;
}

/* Opens a connection that is never closed, so that the worker ends when this process does. */
static bool worker_tether(const char *socket, struct error *error)
{
    uv_file tether;
    json_decref(worker_open_stream(socket, "tether", NULL, NULL, &tether, error));
    return tether >= 0;
}

bool worker_process_start(struct service *service, struct worker_process *process,
                          const char *socket, bool has_gpu, unsigned relaxations,
                          struct error *error)
{
    struct spawn spawn = {service,
                          {service->program.text, socket, has_gpu,
                           .stays_in_job = service->is_standalone, .relaxations = relaxations},
                          error,
                          NULL};
    uv_file output = process_spawn(&spawn);
    if (output < 0)
        return false;
    host_worker_release(process->handle);
    process->handle = spawn.handle;
    char line[sizeof error->message] = "";
    size_t used = 0;
    for (int64_t count = 1; count > 0 && !strchr(line, '\n') && used < sizeof line - 1;) {
        count = file_read(output, line + used, sizeof line - 1 - used, -1);
        used += count > 0 ? (size_t)count : 0;
    }
    file_close(output);
    line[strcspn(line, "\r\n")] = '\0';
    if (strcmp(line, "ready") == 0)
        return !service->is_standalone || worker_tether(socket, error);
    struct error ending;
    if (!*line && worker_process_examine(service, process, socket, &ending))
        return error_set(error, ERR_SPAWN_FAILED, "its worker ended at once, with %s",
                         ending.message);
    return error_set(error, ERR_SPAWN_FAILED, "its worker did not start: %s",
                     *line ? line : "it ended without a word");
}

/* The rename need not be durable, as no worker survives a restart of the host. */
static bool name_move(const char *from, const char *to)
{
    uv_fs_t request;
    int result = uv_fs_rename(NULL, &request, from, to, NULL);
    uv_fs_req_cleanup(&request);
    return result == 0;
}

bool worker_process_move(struct worker_process *from, const char *from_socket,
                         struct worker_process *to, const char *to_socket)
{
    if (!name_move(dump_path(from_socket).text, dump_path(to_socket).text) ||
        !name_move(from_socket, to_socket))
        return false;
    host_worker_release(to->handle);
    to->handle = from->handle;
    from->handle = NULL;
    return true;
}

/* Linux's signals, and Windows' codes. */
static const char *exit_meaning(struct host_exit exit)
{
    static const struct {
        struct host_exit exit;
        const char *meaning;
    } meanings[] = {
        {{true, 4}, " (SIGILL)"},
        {{true, 6}, " (SIGABRT)"},
        {{true, 7}, " (SIGBUS)"},
        {{true, 8}, " (SIGFPE)"},
        {{true, 9}, " (SIGKILL)"},
        {{true, 11}, " (SIGSEGV)"},
        {{true, 15}, " (SIGTERM)"},
        {{true, 31}, " (SIGSYS)"},
        {{false, 0x40000015}, " (abort)"},
        {{false, 0xc0000005}, " (access violation)"},
        {{false, 0xc0000022}, " (access denied)"},
        {{false, 0xc00000fd}, " (stack overflow)"},
        {{false, 0xc0000135}, " (a library is missing)"},
        {{false, 0xc0000142}, " (a library could not start)"},
    };
    for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++)
        if (meanings[i].exit.is_signal == exit.is_signal && meanings[i].exit.code == exit.code)
            return meanings[i].meaning;
    return "";
}

static void exit_describe(struct host_exit exit, struct error *ending)
{
    bool was_killed = exit.is_signal && exit.code == SIGKILL;
    const char *format = exit.is_signal    ? "signal %" PRIu32 "%s"
                         : exit.code < 256 ? "exit code %" PRIu32 "%s"
                                           : "exit code %#" PRIx32 "%s";
    error_set(ending, was_killed ? ERR_OUT_OF_RESOURCES : ERR_WORKER_FAILED, format, exit.code,
              exit_meaning(exit));
}

/* Keeps what is known of a crash, if anything is, and lets go of the process. */
static void process_close(struct service *service, struct worker_process *process,
                          const char *socket, const struct error *ending)
{
    struct host_crash crash;
    struct path dump = dump_path(socket);
    bool has_dump = crash_load(dump.text, &crash);
    if (ending || has_dump)
        crashes_add(service,
                    json_pack("{ss* ss*}", "role", *process->role ? process->role : NULL, "ending",
                              ending ? ending->message : NULL),
                    has_dump ? &crash : NULL);
    struct error error;
    if (!file_remove(dump.text, &error))
        error_log(&error, "cannot clean up after a worker");
    host_worker_release(process->handle);
    process->handle = NULL;
}

bool worker_process_examine(struct service *service, struct worker_process *process,
                            const char *socket, struct error *ending)
{
    struct host_exit exit;
    if (!process->handle || !host_worker_wait(process->handle, EXIT_WAIT_MS, &exit))
        return false;
    exit_describe(exit, ending);
    error_log(ending, "worker %d ended unasked", host_worker_pid(process->handle));
    process_close(service, process, socket, ending);
    return true;
}

void worker_process_forget(struct service *service, struct worker_process *process,
                           const char *socket)
{
    uv_stat_t status;
    struct error ending;
    bool has_crashed = file_stat(dump_path(socket).text, &status, &ending) && status.st_size > 0;
    if (!has_crashed || !worker_process_examine(service, process, socket, &ending))
        process_close(service, process, socket, NULL);
}
