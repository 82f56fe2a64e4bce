/* The process that works in a shared folder for a confined worker. Landlock's rules cannot grow
 * once a worker runs, and do not cover modes and times, so a worker has no share of its own.
 *
 * A rule is for a folder and not for its path, and users do replace their folders. So the first
 * process only opens the path, and leaves all requests to a confined child for each folder. */
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/confine.h"
#include "host/environment.h"
#include "host/linux/capabilities.h"
#include "host/linux/folder_private.h"
#include "host/linux/landlock.h"

/* A proxy runs its worker's program, which may be an older release, so these must never change. */
enum { CONNECTION = STDIN_FILENO, FOLDER = STDOUT_FILENO };
#define READ_ONLY_VARIABLE "BERTH_READ_ONLY"

enum { EXIT_SUPERSEDED = 3 };

static char folder_path[PATH_MAX];

/* Follows no link: the path had none at first, and a guest could add one in an outer share. */
static int folder_reopen(void)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, AT_FDCWD, folder_path, &how, sizeof how);
}

bool file_proxy_is_superseded(const struct stat *served)
{
    struct stat now;
    int folder = *folder_path ? folder_reopen() : -1;
    if (folder < 0)
        return false;
    bool is_other =
        fstat(folder, &now) == 0 && (now.st_dev != served->st_dev || now.st_ino != served->st_ino);
    close(folder);
    return is_other;
}

static int folder_serve_confined(bool read_only)
{
    struct landlock landlock;
    if (landlock_begin(&landlock)) {
        landlock_allow(&landlock, FOLDER, read_only ? USE_READ : USE_FULLY);
        if (!landlock_enforce(&landlock))
            return EXIT_FAILURE;
    }
    if (!capabilities_keep_only(CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_FOWNER)))
        return EXIT_FAILURE;
    return folder_serve(CONNECTION, FOLDER, read_only) ? EXIT_SUPERSEDED : EXIT_SUCCESS;
}

int host_file_proxy_main(void)
{
    bool read_only = getenv(READ_ONLY_VARIABLE);
    umask(0); /* the guest has applied its own */
    if (readlink(proc_path_of(FOLDER, "").text, folder_path, sizeof folder_path - 1) < 0)
        return EXIT_FAILURE;
    for (;;) {
        int status;
        pid_t child = fork();
        if (child == 0)
            _exit(folder_serve_confined(read_only));
        if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child)
            return EXIT_FAILURE;
        if (!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_SUPERSEDED)
            return status ? EXIT_FAILURE : EXIT_SUCCESS;
        int folder = folder_reopen();
        if (folder >= 0) {
            dup2(folder, FOLDER);
            close(folder);
        }
    }
}

/* Forks twice, so that the proxy is not a child of the daemon, which it outlives. */
static bool proxy_start(int connection, int folder, int worker, char *const *environment)
{
    char *const arguments[] = {"berthd", HOST_FILE_PROXY_ROLE, NULL};
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/exe", worker);
    int program = open(path, O_PATH | O_CLOEXEC);
    if (program < 0)
        return false;
    pid_t child = _Fork();
    if (child == 0) {
        pid_t proxy = _Fork();
        if (proxy == 0 && setsid() >= 0 && dup2(connection, CONNECTION) >= 0 &&
            dup2(folder, FOLDER) >= 0)
            fexecve(program, arguments, environment);
        _exit(proxy <= 0);
    }
    close(program);
    int status = 1;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

static bool proxy_start_as_worker(int connection, int folder, bool read_only, int worker)
{
    char **variables = environment_select(ENVIRONMENT_WORKER);
    if (!variables)
        return false;
    size_t count = 0;
    while (variables[count])
        count++;
    char **environment = calloc(count + 2, sizeof *environment);
    if (environment) {
        memcpy(environment, variables, count * sizeof *environment);
        environment[count] = read_only ? READ_ONLY_VARIABLE "=1" : NULL;
    }
    bool ok = environment && proxy_start(connection, folder, worker, environment);
    free(environment);
    free(variables);
    return ok;
}

bool host_folder_proxy(uv_file folder, bool read_only, bool is_service_owned, int worker,
                       struct error *error)
{
    (void)is_service_owned; /* every folder is opened as the service */
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot share a folder: %s", strerror(errno));
    bool ok = proxy_start_as_worker(ends[1], folder, read_only, worker);
    ok = ok && dup3(ends[0], folder, O_CLOEXEC) >= 0;
    close(ends[0]);
    close(ends[1]);
    return ok ||
           error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a process for a shared folder");
}

bool host_old_workers_take_proxies(void)
{
    return true;
}
