/* Saving the server, and joining a loaded one to the host's files as they are now. */
#include "devices/bytes.h"
#include "devices/fs/call.h"

/* Berth 0.1.0 saved only names. Each of its nodes is the file that has the name now. */
static void node_identify(struct fs_server *server, struct node *node)
{
    struct share *share = share_find(server, node->share);
    struct host_status status;
    struct folder_call host = {{.verb = FOLDER_STATUS},
                               node_path(node, server->paths[0]),
                               .answer = &status,
                               sizeof status};
    if (!share || !host.path || host_folder_call(share->given.folder, &host) < 0)
        return;
    nodes_set_file(&server->nodes, node, status.id);
    node->cache.mode = status.mode;
}

void restore_finish(struct fs_server *server)
{
    if (!server->is_just_restored)
        return;
    server->is_just_restored = false;
    for (unsigned i = 0; i < server->share_count; i++)
        share_refresh(server, &server->shares[i], &(struct host_status){0});
    for (uint32_t id = FUSE_ROOT + 1; id <= server->nodes.numbers.end; id++) {
        struct node *node = numbering_find(&server->nodes.numbers, id);
        if (node && !node->file.stamp)
            node_identify(server, node);
    }
    /* Files are reopened at once, so that the host may remove or replace them from now on. */
    struct call call = {.server = server, .now = board_now_ns(server->board)};
    for (uint32_t id = 1; id <= server->handles.end; id++) {
        struct handle *handle = numbering_find(&server->handles, id);
        if (handle)
            handle_open_file(&call, handle);
    }
    locks_retake(&call);
}

static void session_state(struct fs_server *server, struct state *state)
{
    state_bool(state, 1, &server->can_map_direct);
    state_u64(state, 2, &server->leases_until);
    state_u64(state, 3, &server->unchecked_until);
}

static void table_state(struct fs_server *server, struct state *state)
{
    nodes_state(&server->nodes, board_now_ns(server->board), state);
}

void fs_server_state(struct fs_server *server, struct state *state)
{
    /* In the order of their tags, from 1. */
    static void (*const parts[])(struct fs_server *, struct state *) = {
        table_state, handles_state, locks_state, shares_state, viewers_state, session_state};
    if (state_loading(state))
        server->unchecked_until = UINT64_MAX; /* for a state that has no leases in it */
    for (uint32_t i = 0; i < sizeof parts / sizeof *parts && state_ok(state); i++) {
        if (state_enter(state, i + 1, 0)) {
            parts[i](server, state);
            state_leave(state);
        }
    }
    if (!state_loading(state))
        return;
    server->is_just_restored = true;
    bool has_nodes = server->nodes.numbers.end > FUSE_ROOT;
    uint64_t latest = has_nodes ? board_now_ns(server->board) + FS_CACHE_LIFE_NS : 0;
    server->unchecked_until = min_u64(server->unchecked_until, latest);
    server->viewers.leases_until = min_u64(server->viewers.leases_until, latest);
}
