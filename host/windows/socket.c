#include "host/socket.h"

/* Unless a socket is overlapped, a read that waits holds up every write. */
int host_socket_pair(uv_os_sock_t pair[2])
{
    return uv_socketpair(SOCK_STREAM, 0, pair, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE);
}

/* Nothing here listens on such a socket; see host/local.h. */
struct path host_short_path(uv_file folder, const char *name)
{
    (void)folder;
    return path_of(name);
}
