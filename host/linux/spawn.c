/* This uses posix_spawn(). The fork() in uv_spawn() would copy the daemon's page tables, and then
 * make all its threads fault on every page that they write. */
#include "host/spawn.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/environment.h"
#include "host/linux/spawning.h"

struct host_worker {
    uv_signal_t watcher;
    pid_t pid;
    _Atomic unsigned references; /* the loop's and the caller's */

    uv_mutex_t lock; /* so that no signal goes to a process id that has been given up */
    uv_cond_t ended;
    bool has_ended;
    int status;
};

unsigned host_worker_relaxations(void)
{
    return 0;
}

void host_worker_release(struct host_worker *worker)
{
    if (!worker || --worker->references > 0)
        return;
    uv_cond_destroy(&worker->ended);
    uv_mutex_destroy(&worker->lock);
    free(worker);
}

static void on_closed(uv_handle_t *watcher)
{
    host_worker_release((struct host_worker *)watcher);
}

static void on_a_child_ended(uv_signal_t *watcher, int number)
{
    (void)number;
    struct host_worker *worker = (struct host_worker *)watcher;
    uv_mutex_lock(&worker->lock);
    worker->has_ended = waitpid(worker->pid, &worker->status, WNOHANG) != 0;
    if (worker->has_ended) {
        uv_cond_broadcast(&worker->ended);
        uv_close((uv_handle_t *)watcher, on_closed);
    }
    uv_mutex_unlock(&worker->lock);
}

bool host_worker_wait(struct host_worker *worker, unsigned timeout_ms, struct host_exit *exit)
{
    uint64_t deadline = uv_hrtime() + timeout_ms * UINT64_C(1000000);
    uv_mutex_lock(&worker->lock);
    for (uint64_t now; !worker->has_ended && (now = uv_hrtime()) < deadline;)
        uv_cond_timedwait(&worker->ended, &worker->lock, deadline - now);
    bool has_ended = worker->has_ended;
    exit->is_signal = WIFSIGNALED(worker->status);
    exit->code = exit->is_signal ? WTERMSIG(worker->status) : WEXITSTATUS(worker->status);
    uv_mutex_unlock(&worker->lock);
    return has_ended;
}

int host_worker_pid(const struct host_worker *worker)
{
    return worker->pid;
}

void host_worker_kill(struct host_worker *worker)
{
    uv_mutex_lock(&worker->lock);
    if (!worker->has_ended)
        kill(worker->pid, SIGKILL);
    uv_mutex_unlock(&worker->lock);
}

static pthread_mutex_t spawning = PTHREAD_MUTEX_INITIALIZER;

void spawning_await(void)
{
    pthread_mutex_lock(&spawning);
    pthread_mutex_unlock(&spawning);
}

static int start_detached(pid_t *pid, char *const arguments[], uv_file output, uv_file dump)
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
    if (!failure && dump >= 0)
        failure = posix_spawn_file_actions_adddup2(&streams, dump, STDIN_FILENO);
    else if (!failure)
        failure =
            posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* Close-on-exec is not enough, as it may take effect only after posix_spawn() has returned. */
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(&streams, STDERR_FILENO + 1);
    pthread_mutex_lock(&spawning);
    if (!failure)
        failure = posix_spawn(pid, arguments[0], &streams, &options, arguments, environment);
    pthread_mutex_unlock(&spawning);
    free(environment);
    posix_spawn_file_actions_destroy(&streams);
    posix_spawnattr_destroy(&options);
    return -failure;
}

struct host_worker *host_worker_spawn(uv_loop_t *loop, const struct host_worker_options *options,
                                      struct error *error)
{
    char *arguments[] = {(char *)options->program, "--worker", (char *)options->socket_path,
                         options->has_gpu ? WORKER_GPU_FLAG : NULL, NULL};
    struct host_worker *worker = calloc(1, sizeof *worker);
    if (!worker) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    uv_mutex_init(&worker->lock);
    uv_cond_init(&worker->ended);
    uv_signal_init(loop, &worker->watcher);
    uv_signal_start(&worker->watcher, on_a_child_ended, SIGCHLD);
    int result = start_detached(&worker->pid, arguments, options->output, options->dump);
    worker->references = result == 0 ? 2 : 1;
    if (result == 0)
        return worker;
    uv_close((uv_handle_t *)&worker->watcher, on_closed);
    error_set(error, ERR_SPAWN_FAILED, "cannot start %s: %s", options->program,
              uv_strerror(result));
    return NULL;
}
