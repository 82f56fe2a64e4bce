#include "vmm/selftest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "host/descriptor.h"
#include "host/event.h"
#include "vmm/machine.h"

enum { CPUS = 2, MEMORY = 64 << 20, TIMEOUT_S = 10 };

struct trial {
    struct machine_config config;
    struct machine *machine;
    char output[8192];
    size_t size;
    struct host_event *ended;
};

static void result_print(json_t *result)
{
    json_dumpf(result, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(result);
}

static json_t *failure(const char *detail)
{
    return json_pack("{sb so}", "passed", false, "detail", text_from(detail));
}

/* A thread, as the engine may hold up the loop's too. */
static void watch(void *argument)
{
    const struct trial *trial = argument;
    if (host_event_wait(trial->ended, uv_hrtime() + TIMEOUT_S * 1000000000ull))
        return;
    result_print(json_pack("{sb so}", "passed", false, "detail",
                           json_sprintf("the guest was stuck after %d seconds", TIMEOUT_S)));
    _Exit(SELFTEST_EXIT_STUCK);
}

static void on_output(void *context, const uint8_t *bytes, size_t size)
{
    struct trial *trial = context;
    for (size_t i = 0; i < size && trial->size < sizeof trial->output - 1; i++)
        trial->output[trial->size++] = (char)bytes[i];
}

static void on_nothing(void *context)
{
    (void)context;
}

static json_t *verdict(struct trial *trial)
{
    const struct machine_status *status = machine_status(trial->machine);
    json_t *figures = json_object();
    const char *last = "the guest said nothing";
    for (char *line = strtok(trial->output, "\n"); line; line = strtok(NULL, "\n")) {
        const char *space = strchr(line, ' ');
        char *end = NULL;
        json_int_t figure = space ? strtoll(space, &end, 10) : 0;
        if (figure > 0 && !*end)
            json_object_setn_new(figures, line, space - line, json_integer(figure));
        last = line;
    }
    if (status->reason == MACHINE_POWER_OFF && strcmp(last, "PASS") == 0)
        return json_pack("{sb so}", "passed", true, "figures", figures);
    json_decref(figures);
    if (status->reason == MACHINE_POWER_OFF)
        return failure(last);
    return failure(*status->detail ? status->detail : machine_reason_name(status->reason));
}

static json_t *guest_run(struct trial *trial, uv_loop_t *loop)
{
    struct machine_observer observer = {{trial, on_output, on_nothing}, on_nothing};
    struct error error;
    trial->machine = machine_create(loop, &trial->config, &observer, &error);
    if (!trial->machine)
        return failure(error.message);
    bool runs = machine_resume(trial->machine, &error);
    while (runs && machine_status(trial->machine)->reason == MACHINE_NO_REASON)
        uv_run(loop, UV_RUN_ONCE);
    json_t *result = runs ? verdict(trial) : failure(error.message);
    machine_destroy(trial->machine);
    uv_run(loop, UV_RUN_NOWAIT);
    return result;
}

static bool trial_run(struct trial *trial, const char *engine, const char *path)
{
    uv_fs_t request;
    uv_thread_t watcher;
    machine_config_init(&trial->config);
    snprintf(trial->config.engine, sizeof trial->config.engine, "%s", engine);
    trial->config.cpus = CPUS;
    trial->config.memory = MEMORY;
    trial->config.stop_on_reboot = true;
    trial->config.kernel = uv_fs_open(NULL, &request, path, UV_FS_O_RDONLY, 0, NULL);
    uv_fs_req_cleanup(&request);
    trial->ended = host_event_create();
    if (trial->config.kernel < 0 || !trial->ended || uv_thread_create(&watcher, watch, trial) != 0)
        return false;
    json_t *result = guest_run(trial, uv_default_loop());
    host_event_signal(trial->ended);
    uv_thread_join(&watcher);
    host_event_destroy(trial->ended);
    descriptor_close(trial->config.kernel);
    result_print(result);
    return true;
}

int selftest_main(char **arguments)
{
    bool going = true;
    for (char **path = arguments + 1; going && *path; path++) {
        struct trial *trial = calloc(1, sizeof *trial);
        going = trial && trial_run(trial, arguments[0], *path);
        free(trial);
    }
    return !going;
}
