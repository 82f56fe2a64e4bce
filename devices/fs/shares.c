/* The shares, and the root that lists them.
 *
 * When the host replaces a shared folder, processes that are still in the old one must not act on
 * the new. So the share changes its name, and the agent mounts it again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/agent_protocol.h"
#include "devices/fs/call.h"

struct share *share_find(struct fs_server *server, uint64_t id)
{
    for (unsigned i = 0; i < server->share_count; i++)
        if (server->shares[i].given.id == id)
            return &server->shares[i];
    return NULL;
}

void share_name(const struct share *share, char name[FS_SHARE_NAME_SIZE])
{
    snprintf(name, FS_SHARE_NAME_SIZE, FS_SHARE_NAME_FORMAT, share->given.id + share->renewals);
}

int share_refresh(struct fs_server *server, struct share *share, struct host_status *status)
{
    struct folder_call host = {{.verb = FOLDER_ROOT}, .answer = status, sizeof *status};
    int result = host_folder_call(share->given.folder, &host);
    if (result < 0)
        return result;
    if (share->root.stamp && !host_file_id_equal(share->root, status->id)) {
        /* The old folder is an ordinary one now, if it is in the share at all. */
        struct node *old = nodes_find(&server->nodes, share->given.id, share->root);
        if (old) {
            nodes_move(&server->nodes, old, NULL, NULL);
            nodes_collect(&server->nodes, old);
        }
        share->renewals++;
        server->has_alert = true;
    }
    share->root = status->id;
    if (!server->has_first_device)
        server->first_device = status->device;
    server->has_first_device = true;
    return 0;
}

struct node *share_node(struct fs_server *server, struct share *share)
{
    struct nodes *nodes = &server->nodes;
    if (!share->root.stamp)
        return NULL;
    struct node *node = nodes_find_or_add(nodes, share->given.id, share->root);
    if (node)
        nodes_move(nodes, node, numbering_find(&nodes->numbers, FUSE_ROOT), "share");
    return node;
}

static bool share_is_named(const struct share *share, const char *name)
{
    char own[FS_SHARE_NAME_SIZE];
    share_name(share, own);
    return strcmp(own, name) == 0;
}

static int share_look_up(struct call *call, struct share *share, const char *name)
{
    struct host_status status;
    int failure = share_refresh(call->server, share, &status);
    if (failure || !share_is_named(share, name))
        return failure ?: UV_ENOENT;
    struct node *node = share_node(call->server, share);
    if (!node)
        return UV_ENOMEM;
    node->references++;
    struct fuse_entry entry = {.node = node->id};
    entry_set_leases(&entry, 0, node_show(call, node, &status, &entry.attributes));
    call_reply(call, &entry, sizeof entry);
    return 0;
}

int shares_look_up(struct call *call, const char *name)
{
    struct fs_server *server = call->server;
    for (unsigned i = 0; i < server->share_count; i++)
        if (share_is_named(&server->shares[i], name))
            return share_look_up(call, &server->shares[i], name);
    size_t prefix = strlen(AGENT_INTERRUPT_PREFIX);
    if (call->header.user == 0 && strncmp(name, AGENT_INTERRUPT_PREFIX, prefix) == 0)
        waiter_interrupt(server, strtoull(name + prefix, NULL, 16));
    return UV_ENOENT;
}

void fs_server_set_shares(struct fs_server *server, const struct fs_share *shares, unsigned count)
{
    struct share kept[FS_SHARES_MAX];
    for (unsigned i = 0; i < count; i++) {
        const struct share *known = share_find(server, shares[i].id);
        kept[i] = known ? *known : (struct share){0};
        kept[i].given = shares[i];
    }
    memcpy(server->shares, kept, count * sizeof *kept);
    server->share_count = count;
    for (uint32_t id = 1; id <= server->handles.end; id++) {
        struct handle *handle = numbering_find(&server->handles, id);
        const struct share *share = handle ? share_find(server, handle->node->share) : NULL;
        if (handle && (!share || (share->given.read_only && handle->access)))
            handle_close_file(server, handle);
    }
    pins_release(server, UINT64_MAX);
}

void fs_server_read_news(const struct fs_server *server, struct fs_news *news)
{
    news->share_count = server->share_count;
    for (unsigned i = 0; i < server->share_count; i++)
        news->shares[i] =
            (struct fs_share_name){server->shares[i].given.id, server->shares[i].renewals};
    news->waiter_count = server->waiter_count;
    for (unsigned i = 0; i < server->waiter_count; i++)
        news->waiters[i] = server->waiters[i].who;
}

/* The list may have changed while the VM was saved. */
void shares_state(struct fs_server *server, struct state *state)
{
    unsigned count = state_loading(state) ? FS_SHARES_MAX : server->share_count;
    for (unsigned i = 0; i < count && state_enter(state, 1, i); i++) {
        struct share saved = state_loading(state) ? (struct share){0} : server->shares[i];
        state_u64(state, 1, &saved.given.id);
        state_u64(state, 2, &saved.renewals);
        state_u64(state, 3, &saved.root.inode);
        state_u64(state, 4, &saved.root.stamp);
        struct share *share = share_find(server, saved.given.id);
        if (share) {
            share->renewals = saved.renewals;
            share->root = saved.root;
        }
        state_leave(state);
    }
}
