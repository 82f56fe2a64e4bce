/* The requests that wait for a lock. Linux does not report signals to virtio-fs, and would leave a
 * killed process waiting. So the agent is given this list, and reports the threads that a signal
 * has woken. */
#include "devices/fs/call.h"

static struct waiter *waiter_find(struct fs_server *server, uint64_t request)
{
    for (unsigned i = 0; i < server->waiter_count; i++)
        if (server->waiters[i].who.request == request)
            return &server->waiters[i];
    return NULL;
}

int waiter_wait(struct call *call)
{
    struct fs_server *server = call->server;
    const struct waiter *waiter = waiter_find(server, call->header.unique);
    if (waiter)
        return waiter->is_interrupted ? UV_EINTR : FS_LATER;
    if (server->waiter_count == FS_WAITERS_MAX)
        return HOST_ENOLCK;
    server->waiters[server->waiter_count++] =
        (struct waiter){.who = {call->header.unique, call->header.process}};
    return FS_LATER;
}

void waiter_leave(struct call *call)
{
    struct fs_server *server = call->server;
    struct waiter *waiter = waiter_find(server, call->header.unique);
    if (waiter)
        *waiter = server->waiters[--server->waiter_count];
}

void waiter_interrupt(struct fs_server *server, uint64_t request)
{
    struct waiter *waiter = waiter_find(server, request);
    if (waiter)
        waiter->is_interrupted = server->has_alert = true;
}
