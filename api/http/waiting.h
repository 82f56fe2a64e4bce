/* Which connections wait for the service, so that the front end does not take them for idle. The
 * HTTP server's own timeout cannot do this: from version 1.0 on, one that has a thread for each
 * connection ignores a connection's request to lift it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

struct waiting {
    uv_mutex_t lock;
    json_t *sockets; /* the HTTP server's ends, as keys */
};

void waiting_init(struct waiting *waiting);
void waiting_note(struct waiting *waiting, uv_os_sock_t socket, bool waits);
bool waiting_includes(struct waiting *waiting, uv_os_sock_t socket);
