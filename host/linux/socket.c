#include "host/socket.h"

#include <poll.h>
#include <stdio.h>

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
