/* This uses posix_spawn(). The fork() in uv_spawn() would copy the daemon's page tables, and then
 * make all its threads fault on every page that they write. */
#include "host/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/environment.h"

struct child {
    uv_signal_t watcher;
    pid_t pid;
};

static void on_closed(uv_handle_t *watcher)
{
    free(watcher);
}

static void on_a_child_ended(uv_signal_t *watcher, int number)
{
    (void)number;
    if (waitpid(((struct child *)watcher)->pid, NULL, WNOHANG) != 0)
        uv_close((uv_handle_t *)watcher, on_closed);
}

static int start_detached(pid_t *pid, char *const arguments[], uv_file output)
{
    char **environment = environment_select(ENVIRONMENT_WORKER);
    if (!environment)
        return UV_ENOMEM;
    posix_spawn_file_actions_t streams;
    posix_spawnattr_t options;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&options);
    posix_spawnattr_setsigdefault(&options, &all);
    posix_spawnattr_setsigmask(&options, &none);
    posix_spawnattr_setflags(&options,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&streams);
    int failure = posix_spawn_file_actions_adddup2(&streams, output, STDOUT_FILENO);
    if (!failure)
        failure =
            posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure)
        failure = posix_spawn(pid, arguments[0], &streams, &options, arguments, environment);
    free(environment);
    posix_spawn_file_actions_destroy(&streams);
    posix_spawnattr_destroy(&options);
    return -failure;
}

bool host_worker_spawn(uv_loop_t *loop, const char *program, const char *socket_path, bool has_gpu,
                       uv_file output, struct error *error)
{
    char *arguments[] = {(char *)program, "--worker", (char *)socket_path,
                         has_gpu ? WORKER_GPU_FLAG : NULL, NULL};
    struct child *child = malloc(sizeof *child);
    if (!child)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    uv_signal_init(loop, &child->watcher);
    uv_signal_start(&child->watcher, on_a_child_ended, SIGCHLD);
    int result = start_detached(&child->pid, arguments, output);
    if (result == 0)
        return true;
    uv_close((uv_handle_t *)&child->watcher, on_closed);
    return error_set(error, ERR_SPAWN_FAILED, "cannot start %s: %s", program, uv_strerror(result));
}
