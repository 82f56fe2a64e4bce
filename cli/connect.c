/* Reaches the local service, and starts one if none answers. */
#include <stdlib.h>
#include <string.h>

#include "cli/client.h"
#include "host/channel.h"
#include "host/environment.h"
#include "host/local.h"
#include "host/process.h"
#include "host/state_folder.h"

enum { START_TIMEOUT_MS = 20000, RESPAWN_PAUSE_MS = 50, RUNNING = -1 };
enum { OUTAGE_RESTART_MS = 10000, OUTAGE_LIMIT_MS = 60000 };

static void on_ended(uv_process_t *process, int64_t status, int signal)
{
    *(int *)process->data = signal ? 128 + signal : (int)status;
}

static bool daemon_failed(const char *log_path, struct error *error)
{
    char tail[800] = "";
    uv_stat_t status;
    if (!file_stat(log_path, &status, error))
        return false;
    uv_file log = file_open(log_path, UV_FS_O_RDONLY, error);
    int64_t offset = status.st_size < sizeof tail ? 0 : (int64_t)(status.st_size - sizeof tail + 1);
    int64_t size = file_read(log, tail, sizeof tail - 1, offset);
    file_close(log);
    if (size > 0)
        tail[size - 1] = '\0';
    const char *line = strrchr(tail, '\n');
    return error_set(error, ERR_NO_SERVICE, "the service did not start (%s); see %s",
                     line ? line + 1 : tail, log_path);
}

static bool local_find(struct client *client, struct error *error)
{
    struct host_local_address address;
    return host_local_find(client->folder.text, &address, error) &&
           (!*address.url || remote_init(&client->remote, address.url, address.token, NULL, error));
}

bool daemon_program(struct path *program, struct error *error)
{
    size_t size = sizeof program->text;
    if (!file_check(uv_exepath(program->text, &size), "find", "berth", error))
        return false;
    *program = path_join(path_parent(program->text).text, "berthd");
    return true;
}

/* After a failure, `*status` is the daemon's exit status. */
static bool daemon_start(struct client *client, char **environment, uv_file log, uint64_t deadline,
                         int *status, struct error *error)
{
    struct path program;
    uv_loop_t loop;
    *status = RUNNING;
    if (!daemon_program(&program, error) ||
        !file_check(uv_loop_init(&loop), "start", "berthd", error))
        return false;
    uv_stdio_container_t streams[] = {{.flags = UV_IGNORE},
                                      {.flags = UV_INHERIT_FD, .data.fd = log},
                                      {.flags = UV_INHERIT_FD, .data.fd = log}};
    uv_process_options_t options = {.file = program.text,
                                    .args = (char *[]){program.text, NULL},
                                    .env = environment,
                                    .exit_cb = on_ended,
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio = streams,
                                    .stdio_count = 3};
    uv_process_t process = {.data = status};
    bool answers = false;
    /* Otherwise the daemon would hold the caller's pipes open. */
    host_process_seal_files();
    if (file_check(uv_spawn(&loop, &process, &options), "start", program.text, error)) {
        while (!(answers = local_find(client, error)) && *status == RUNNING &&
               uv_hrtime() < deadline) {
            uv_sleep(2);
            uv_run(&loop, UV_RUN_NOWAIT);
        }
    }
    uv_close((uv_handle_t *)&process, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return answers;
}

static bool local_start(struct client *client, struct error *error)
{
    struct path log_path = path_join(client->folder.text, "berthd.log");
    uv_file log = file_open(log_path.text, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_APPEND, error);
    if (log < 0)
        return false;
    char **environment = environment_select(ENVIRONMENT_DAEMON);
    if (!environment) {
        file_close(log);
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    }
    /* A daemon that has the folder but does not answer is starting or ending: try again. */
    uint64_t deadline = uv_hrtime() + START_TIMEOUT_MS * UINT64_C(1000000);
    int status;
    bool ok;
    while (!(ok = daemon_start(client, environment, log, deadline, &status, error)) &&
           status == BERTHD_EXIT_ALREADY_RUNNING && uv_hrtime() < deadline)
        uv_sleep(RESPAWN_PAUSE_MS);
    free(environment);
    file_close(log);
    return ok || (status != RUNNING && daemon_failed(log_path.text, error));
}

bool client_reach(struct client *client, struct error *error)
{
    const char *folder = client->folder.text;
    if (!*folder || local_find(client, error))
        return true;
    if (error->code != ERR_NO_LISTENER)
        return false;
    if (client->only_connects || client->is_standalone)
        return error_set(error, ERR_NO_SERVICE, "the service is not running");
    return folder_create(folder, error) && local_start(client, error);
}

bool client_await_service(struct client *client, struct outage *outage, const struct error *error)
{
    if (error->code != ERR_NO_SERVICE && error->code != ERR_NO_LISTENER &&
        error->code != ERR_CHANNEL_FAILED)
        return false;
    if (client->is_standalone)
        return false;
    outage->start = outage->start ?: uv_hrtime();
    uint64_t waited_ms = (uv_hrtime() - outage->start) / 1000000;
    if (waited_ms > OUTAGE_LIMIT_MS)
        return false;
    client->only_connects = waited_ms < OUTAGE_RESTART_MS;
    uv_sleep(RESPAWN_PAUSE_MS);
    return true;
}

uv_file client_connect(struct client *client, struct error *error)
{
    if (!client_reach(client, error))
        return -1;
    if (*client->remote.url)
        return remote_connect(&client->remote, error);
    return host_channel_connect(path_join(client->folder.text, BERTH_SOCKET_NAME).text, error);
}
