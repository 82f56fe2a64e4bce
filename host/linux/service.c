#include "host/service.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

enum { ROOM_FOR_OWN_NAMES = 256 };

bool host_state_folder(struct path *folder, struct error *error)
{
    const char *chosen = getenv("BERTH_STATE");
    const char *base = getenv("XDG_STATE_HOME");
    struct path home;
    size_t size = sizeof home.text;
    if (chosen && *chosen)
        *folder = path_absolute(chosen);
    else if (base && path_is_absolute(base))
        *folder = path_join(base, "berth");
    else if (uv_os_homedir(home.text, &size) == 0)
        *folder = path_join(home.text, ".local/state/berth");
    else
        return error_set(error, ERR_NO_STATE_FOLDER, "this user has no home; set BERTH_STATE");
    if (!*folder->text || strlen(folder->text) > PATH_LIMIT - ROOM_FOR_OWN_NAMES)
        return error_set(error, ERR_NO_STATE_FOLDER,
                         "the state folder's path is too long; set BERTH_STATE to a shorter one");
    return true;
}

bool host_state_folder_create(const char *folder, struct error *error)
{
    return folder_create(folder, error);
}

void host_terminal_make_raw(uv_tty_t *terminal)
{
    uv_tty_set_mode(terminal, UV_TTY_MODE_IO);
}

void host_streams_prepare(void)
{
}

void host_process_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

void host_process_seal_files(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        uv_disable_stdio_inheritance();
}

bool host_file_lock(uv_file file, bool exclusive)
{
    /* Any other failure is a file system without locks, which is no reason to refuse. */
    return flock(file, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

struct path host_short_path(uv_file folder, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d/%s", folder, name);
    return path;
}

int host_socket_pair(uv_os_sock_t pair[2])
{
    return uv_socketpair(SOCK_STREAM, 0, pair, UV_NONBLOCK_PIPE, 0);
}

bool host_socket_has_hung_up(uv_os_sock_t socket)
{
    /* A client that only shut down its sending side still wants its answer. */
    struct pollfd watched = {.fd = socket};
    return poll(&watched, 1, 0) > 0;
}
