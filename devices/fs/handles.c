/* The guest's open files. Each has its own descriptor on the host, and so its own locks. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/fs/call.h"
#include "host/files.h"

uv_file node_descriptor(const struct node *node)
{
    if (mode_is(node->cache.mode, HOST_TYPE_FOLDER))
        return -1;
    const struct handle *handle = node->handles;
    while (handle && handle->file < 0)
        handle = handle->next;
    return handle ? handle->file : node->pin ? node->pin->file : -1;
}

uint32_t access_flags(uint32_t access)
{
    return (access == FUSE_OPEN_WRITE_ONLY ? 0 : FOLDER_READ) | (access ? FOLDER_WRITE : 0);
}

static void handle_attach(struct handle *handle, struct node *node)
{
    handle->node = node;
    handle->link = &node->handles;
    handle->next = node->handles;
    if (handle->next)
        handle->next->link = &handle->next;
    node->handles = handle;
}

int handle_create(struct fs_server *server, struct node *node, uv_file file, uint32_t access)
{
    struct handle *handle = malloc(sizeof *handle);
    uint32_t most = (uint32_t)min_u64(FS_HANDLES_MAX, host_shared_files_max());
    uint32_t id = handle ? numbering_add(&server->handles, handle, most) : 0;
    if (!id) {
        file_close(file);
        free(handle);
        return UV_ENFILE;
    }
    *handle = (struct handle){.id = id, .file = file, .access = access, .lock = HOST_LOCK_NONE};
    handle_attach(handle, node);
    return (int)id;
}

void handle_close_file(struct fs_server *server, struct handle *handle)
{
    locks_release(server, handle);
    file_close(handle->file);
    handle->file = -1;
}

void handle_destroy(struct fs_server *server, struct handle *handle)
{
    listing_clear(server, &handle->listing);
    if (handle->node) {
        handle_close_file(server, handle);
        *handle->link = handle->next;
        if (handle->next)
            handle->next->link = handle->link;
        nodes_collect(&server->nodes, handle->node);
    }
    numbering_remove(&server->handles, handle->id);
    free(handle);
}

int handle_open_file(struct call *call, struct handle *handle)
{
    if (handle->has_lost_lock)
        return HOST_ESTALE;
    if (handle->file >= 0)
        return 0;
    const struct share *share = share_find(call->server, handle->node->share);
    if (share && share->given.read_only && handle->access)
        return UV_EROFS;
    if (mode_is(handle->node->cache.mode, HOST_TYPE_FOLDER))
        return UV_EISDIR;
    uv_file file = node_open(call, handle->node, access_flags(handle->access));
    if (file < 0)
        return file;
    handle->file = file;
    return 0;
}

int handle_find(struct call *call, uint64_t id, struct handle **handle)
{
    *handle = numbering_find(&call->server->handles, id);
    return *handle && (*handle)->node == call->node ? handle_open_file(call, *handle) : UV_EBADF;
}

int fs_release(struct call *call)
{
    struct handle *handle =
        numbering_find(&call->server->handles, *(const uint64_t *)call->arguments);
    if (!handle)
        return UV_EBADF;
    handle_destroy(call->server, handle);
    return 0;
}

static void handle_state(void *context, void *item, uint32_t id, struct state *state)
{
    struct fs_server *server = context;
    struct handle *handle = item;
    uint32_t node_id = handle->node ? handle->node->id : 0;
    if (state_loading(state))
        *handle = (struct handle){.id = id, .file = -1, .lock = HOST_LOCK_NONE};
    state_u32(state, 1, &node_id);
    state_u32(state, 2, &handle->access);
    state_u32(state, 3, &handle->lock);
    state_bool(state, 4, &handle->has_lost_lock);
    if ((state_loading(state) || handle->listing.count) && state_enter(state, 5, 0)) {
        listing_state(server, &handle->listing, state);
        state_leave(state);
    }
    if (!state_loading(state))
        return;
    struct node *node = numbering_find(&server->nodes.numbers, node_id);
    bool is_valid = node && handle->access <= (FUSE_OPEN_WRITE_ONLY | FUSE_OPEN_READ_WRITE) &&
                    handle->lock <= HOST_LOCK_NONE;
    if (state_check(state, is_valid, "open shared file") && node)
        handle_attach(handle, node);
}

void handles_state(struct fs_server *server, struct state *state)
{
    numbering_state(&server->handles, state, FS_HANDLES_MAX, sizeof(struct handle), handle_state,
                    server);
}
