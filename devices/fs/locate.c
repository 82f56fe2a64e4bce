/* Reaching the host's file for a node.
 *
 * A file that is no longer where it was last seen is reached through a descriptor, if it is open.
 * Otherwise the guest has usually got there by a cached name, and should look that up again. Only
 * if it comes back for the same file, as for a working folder, is the share searched. */
#include "devices/fs/call.h"
#include "host/files.h"

#define RETRY_LIFE (2 * FS_SECOND)
#define PIN_LIFE FS_SECOND

enum { LOCATE_TRIES = 4 };

int call_ask_for_retry(struct call *call)
{
    uint32_t thread = call->header.process;
    call->server->retries[thread % FS_RETRIES] = (struct retry){thread, call->now + RETRY_LIFE};
    return HOST_ESTALE;
}

bool call_is_retry(const struct call *call)
{
    const struct retry *retry = &call->server->retries[call->header.process % FS_RETRIES];
    return retry->thread == call->header.process && call->now < retry->until;
}

void call_end_retry(struct call *call)
{
    if (call_is_retry(call))
        call->server->retries[call->header.process % FS_RETRIES].until = 0;
}

static void pin_release(struct fs_server *server, struct pin *pin)
{
    struct node *node = pin->node;
    if (!node)
        return;
    file_close(pin->file);
    node->pin = NULL;
    pin->node = NULL;
    nodes_collect(&server->nodes, node);
}

void node_pin(struct call *call, struct node *node, uv_file file)
{
    struct fs_server *server = call->server;
    struct pin *pin = node->pin ?: &server->pins[server->next_pin++ % FS_PINS];
    pin_release(server, pin);
    *pin = (struct pin){node, file, call->now + PIN_LIFE};
    node->pin = pin;
    server->has_alert = true;
}

bool pins_release(struct fs_server *server, uint64_t now)
{
    bool has_more = false;
    for (struct pin *pin = server->pins; pin < server->pins + FS_PINS; pin++) {
        if (now >= pin->until)
            pin_release(server, pin);
        has_more |= pin->node != NULL;
    }
    return has_more;
}

static const char *known_path(const struct node *node, char *buffer)
{
    return node->file.stamp ? node_path(node, buffer) : NULL;
}

static int other_add(struct fs_server *server, const struct node *other, struct folder_call *host)
{
    if (!other)
        return 0;
    host->request.other_id = other->file;
    host->other_path = known_path(other, server->paths[1]);
    return host->other_path ? 0 : HOST_ESTALE;
}

int node_call_in_place(struct fs_server *server, const struct node *node, const struct node *other,
                       struct folder_call *host)
{
    const struct share *share = share_find(server, node->share);
    host->request.id = node->file;
    host->request.flags &= ~(uint32_t)FOLDER_BY_FILE;
    host->path = known_path(node, server->paths[0]);
    if (!share || !host->path)
        return HOST_ESTALE;
    return other_add(server, other, host) ?: host_folder_call(share->given.folder, host);
}

int node_call_by_file(struct fs_server *server, const struct node *node, uv_file file,
                      struct folder_call *host)
{
    const struct share *share = share_find(server, node->share);
    host->request.flags |= FOLDER_BY_FILE;
    host->file = file;
    return share && file >= 0 ? host_folder_call(share->given.folder, host) : HOST_ESTALE;
}

static bool node_is_in_place(struct fs_server *server, const struct node *node)
{
    struct host_status status;
    struct folder_call host = {{.verb = FOLDER_STATUS}, .answer = &status, sizeof status};
    return node_call_in_place(server, node, NULL, &host) != HOST_ESTALE;
}

static int node_recover(struct call *call, struct node *node)
{
    if (node->is_removed && mode_is(node->cache.mode, HOST_TYPE_FOLDER))
        return UV_ENOENT;
    /* Linux does not try again for a call on a descriptor. */
    bool is_wanted = node->handles || call_is_retry(call);
    if (!is_wanted || node->is_lost || !node->file.stamp)
        return call_ask_for_retry(call);
    if (call->must_be_brief)
        return FS_LATER;
    node->is_lost = !node_search(call->server, node);
    return node->is_lost ? call_ask_for_retry(call) : 0;
}

int node_call(struct call *call, struct node *node, struct node *other, struct folder_call *host)
{
    struct fs_server *server = call->server;
    int result = HOST_ESTALE;
    for (unsigned i = 0; i < LOCATE_TRIES && share_find(server, node->share); i++) {
        result = node_call_in_place(server, node, other, host);
        if (result != HOST_ESTALE)
            break;
        struct node *missing = other && !node_is_in_place(server, other) ? other : node;
        if (missing == node && node_descriptor(node) >= 0)
            return other_add(server, other, host)
                       ?: node_call_by_file(server, node, node_descriptor(node), host);
        int failure = node_recover(call, missing);
        if (failure)
            return failure;
    }
    return result;
}

uv_file node_open(struct call *call, struct node *node, uint32_t flags)
{
    struct host_status status;
    struct folder_call host = {{FOLDER_OPEN, .flags = flags}, .answer = &status, sizeof status};
    int result = node_call(call, node, NULL, &host);
    return result < 0 ? result : host.opened;
}

int node_status(struct call *call, struct node *node, struct host_status *status)
{
    uv_file file = node_descriptor(node);
    if (file >= 0)
        return host_file_status(file, status);
    struct folder_call host = {{.verb = FOLDER_STATUS}, .answer = status, sizeof *status};
    int result = node_call(call, node, NULL, &host);
    return result < 0 ? result : 0;
}
