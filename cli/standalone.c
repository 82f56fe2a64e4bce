#include "cli/standalone.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "host/environment.h"
#include "host/limits.h"
#include "host/process.h"
#include "host/state_folder.h"

#define MIB (UINT64_C(1) << 20)

/* Berth's own processes and translated code need room beside the guest's memory. */
#define OVERHEAD_MIN (96 * MIB)
#define GUEST_MEMORY_MIN (128 * MIB)
#define MEMORY_STEP (16 * MIB)
enum { OVERHEAD_DIVISOR = 8, GUEST_CPUS_MAX = 64 };

/* Nomad has no cgroups when it is not root, and none on Windows. */
static uint64_t nomad_memory(void)
{
    return strtoull(getenv("NOMAD_MEMORY_LIMIT") ?: "0", NULL, 10) * MIB;
}

void standalone_choose_size(json_t *settings)
{
    struct host_limits limits = host_limits_read();
    uint64_t memory = nomad_memory() ?: limits.memory;
    if (memory && !json_object_get(settings, "memory")) {
        uint64_t overhead =
            memory / OVERHEAD_DIVISOR > OVERHEAD_MIN ? memory / OVERHEAD_DIVISOR : OVERHEAD_MIN;
        memory = memory > GUEST_MEMORY_MIN + overhead ? memory - overhead : GUEST_MEMORY_MIN;
        json_object_set_new(settings, "memory",
                            json_integer((json_int_t)(memory - memory % MEMORY_STEP)));
    }
    if (limits.cpus && !json_object_get(settings, "cpus"))
        json_object_set_new(
            settings, "cpus",
            json_integer(limits.cpus < GUEST_CPUS_MAX ? limits.cpus : GUEST_CPUS_MAX));
}

static bool options_check(const struct invocation *invocation, struct error *error)
{
    if (!*invocation->client->folder.text)
        return error_set(error, ERR_USAGE, "--standalone runs the VM here, so unset BERTH_URL");
    if (member_is_on(invocation->options, "detach"))
        return error_set(error, ERR_USAGE,
                         "a --standalone VM ends with this command, so it cannot "
                         "--detach");
    if (json_array_size(json_object_get(invocation->settings, "join")))
        return error_set(error, ERR_USAGE,
                         "a --standalone VM can --join no network; --publish its "
                         "ports");
    return true;
}

static void on_ended(uv_process_t *process, int64_t status, int signal)
{
    (void)status, (void)signal;
    uv_close((uv_handle_t *)process, NULL);
}

/* It is detached so that a terminal's Ctrl-C is for this command alone. */
static bool service_spawn(struct standalone *standalone, uv_file input, uv_file output,
                          struct error *error)
{
    struct path program;
    if (!daemon_program(&program, error) ||
        !file_check(uv_loop_init(&standalone->loop), "start", program.text, error))
        return false;
    uv_stdio_container_t streams[] = {{.flags = UV_INHERIT_FD, .data.fd = input},
                                      {.flags = UV_INHERIT_FD, .data.fd = output},
                                      {.flags = UV_INHERIT_FD, .data.fd = 2}};
    uv_process_options_t options = {.file = program.text,
                                    .args = (char *[]){program.text, BERTHD_STANDALONE_ROLE, NULL},
                                    .env = environment_select(ENVIRONMENT_DAEMON),
                                    .exit_cb = on_ended,
                                    .flags = UV_PROCESS_DETACHED,
                                    .stdio = streams,
                                    .stdio_count = 3};
    if (!options.env)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    host_process_seal_files();
    int result = uv_spawn(&standalone->loop, &standalone->service, &options);
    free(options.env);
    return file_check(result, "start", program.text, error);
}

/* The service prints its folder once it listens. */
static bool folder_read(uv_file output, struct path *folder, struct error *error)
{
    *folder = (struct path){0};
    for (size_t used = 0; !strchr(folder->text, '\n');) {
        int64_t count = file_read(output, folder->text + used, sizeof folder->text - 1 - used, -1);
        if (count <= 0)
            return error_set(error, ERR_NO_SERVICE, "the standalone service did not start");
        used += (size_t)count;
    }
    folder->text[strcspn(folder->text, "\r\n")] = '\0';
    return true;
}

bool standalone_begin(struct standalone *standalone, struct invocation *invocation,
                      struct error *error)
{
    uv_file input[2], output[2];
    if (!options_check(invocation, error) ||
        !file_check(uv_pipe(input, 0, 0), "start", "the service", error) ||
        !file_check(uv_pipe(output, 0, 0), "start", "the service", error))
        return false;
    standalone->lifeline = input[1];
    bool ok = service_spawn(standalone, input[0], output[1], error);
    file_close(input[0]);
    file_close(output[1]);
    ok = ok && folder_read(output[0], &invocation->client->folder, error);
    file_close(output[0]);
    invocation->client->is_standalone = true;
    return ok;
}

void standalone_end(struct standalone *standalone, const struct client *client)
{
    file_close(standalone->lifeline);
    uv_run(&standalone->loop, UV_RUN_DEFAULT);
    uv_loop_close(&standalone->loop);
    if (file_exists(path_join(client->folder.text, "vms").text))
        fprintf(stderr, "berth: to reach what this run has kept, set BERTH_STATE=%s\n",
                client->folder.text);
}
