/* What libuv lacks of stream sockets. */
#pragma once

#include "host/files.h"

/* A path to a file in the open folder that is short enough for a socket's address. */
struct path host_short_path(uv_file folder, const char *name);

/* The first end is for polling, and the second blocks. Returns libuv's status. */
int host_socket_pair(uv_os_sock_t pair[2]);

/* Whether the other end has gone. Reads nothing. */
bool host_socket_has_hung_up(uv_os_sock_t socket);

/* The other end reads what was sent and then an end, and can still answer. */
void host_socket_finish_sending(uv_os_sock_t socket);
