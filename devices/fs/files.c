/* Open files. Data moves straight between the host's file and the guest's pages. */
#include <stdlib.h>

#include "devices/fs/call.h"

#define ACCESS_MASK (FUSE_OPEN_WRITE_ONLY | FUSE_OPEN_READ_WRITE)

struct handle *node_open_handle(const struct node *node)
{
    struct handle *handle = node->handles;
    while (handle && handle->file < 0)
        handle = handle->next;
    return handle;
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

/* Takes over the file. Returns the handle's number or an error. */
int handle_create(struct fs_server *server, struct node *node, uv_file file, uint32_t access)
{
    struct handle made = {.file = file, .access = access}, *handle = malloc(sizeof *handle);
    if (!handle || !(made.id = numbering_add(&server->handles, handle, FS_HANDLES_MAX))) {
        handle_close_file(&made);
        free(handle);
        return UV_ENFILE;
    }
    *handle = made;
    handle_attach(handle, node);
    return (int)handle->id;
}

void handle_close_file(struct handle *handle)
{
    uv_fs_t request;
    if (handle->file >= 0)
        uv_fs_close(NULL, &request, handle->file, NULL);
    handle->file = -1;
}

/* A file with no name cannot be opened again, as through /proc/self/fd, so its handles share. */
static struct handle *sibling_find(const struct handle *handle, bool is_open)
{
    struct handle *other = handle->node && !handle->node->parent ? handle->node->handles : NULL;
    while (other && (other == handle || (other->file >= 0) != is_open))
        other = other->next;
    return other;
}

void handle_destroy(struct fs_server *server, struct handle *handle)
{
    struct handle *heir = sibling_find(handle, false);
    if (heir) {
        heir->file = handle->file;
        handle->file = -1;
    }
    handle_close_file(handle);
    listing_clear(server, &handle->listing);
    if (handle->node) {
        *handle->link = handle->next;
        if (handle->next)
            handle->next->link = handle->link;
        nodes_collect(&server->nodes, handle->node);
    }
    numbering_remove(&server->handles, handle->id);
    free(handle);
}

static void handle_state(void *context, void *item, uint32_t id, struct state *state)
{
    struct fs_server *server = context;
    struct handle *handle = item;
    uint32_t node_id = handle->node ? handle->node->id : 0;
    state_u32(state, 1, &node_id);
    state_u32(state, 2, &handle->access);
    if (!state_loading(state))
        return;
    handle->id = id;
    handle->file = -1;
    struct node *node = numbering_find(&server->nodes.numbers, node_id);
    if (state_check(state, node && handle->access <= ACCESS_MASK, "open shared file") && node)
        handle_attach(handle, node);
}

void handles_state(struct fs_server *server, struct state *state)
{
    numbering_state(&server->handles, state, FS_HANDLES_MAX, sizeof(struct handle), handle_state,
                    server);
}

static uv_file file_open(const struct fs_server *server, const struct node *node, const char *name,
                         uint32_t access, int flags, unsigned mode)
{
    struct location location;
    int failure = fs_locate(server, node, name, &location);
    if (failure)
        return failure;
    if (access && fs_share_find(server, node->share)->read_only)
        return UV_EROFS;
    flags |= access & FUSE_OPEN_READ_WRITE ? UV_FS_O_RDWR
             : access                      ? UV_FS_O_WRONLY
                                           : UV_FS_O_RDONLY;
    return host_place_open(location.place, flags, mode);
}

uv_file handle_file(struct fs_server *server, uint64_t id)
{
    struct handle *handle = numbering_find(&server->handles, id);
    if (!handle)
        return UV_EBADF;
    if (handle->file < 0) {
        const struct handle *lender = sibling_find(handle, true);
        if (lender)
            return lender->file;
        uv_file file = file_open(server, handle->node, NULL, handle->access, 0, 0);
        if (file < 0)
            return file == UV_ENOENT ? FS_STALE : file;
        handle->file = file;
    }
    return handle->file;
}

static int reply_with_handle(struct call *call, struct node *node, uv_file file, uint32_t access)
{
    int id = handle_create(call->server, node, file, access);
    if (id < 0)
        return id;
    struct fuse_opened opened = {.handle = (uint64_t)id, .flags = FUSE_OPENED_KEEP_CACHE};
    call_reply(call, &opened, sizeof opened);
    return 0;
}

int fs_open(struct call *call)
{
    uint32_t access = ((const struct fuse_open *)call->arguments)->flags & ACCESS_MASK;
    if (sibling_find(&(struct handle){.node = call->node}, true))
        return reply_with_handle(call, call->node, -1, access);
    uv_file file = file_open(call->server, call->node, NULL, access, 0, 0);
    if (file < 0)
        return file == UV_ENOENT ? FS_STALE : file; /* which makes Linux look the name up again */
    return reply_with_handle(call, call->node, file, access);
}

int fs_create(struct call *call)
{
    const struct fuse_open *open = call->arguments;
    uint32_t access = open->flags & ACCESS_MASK;
    int flags = UV_FS_O_CREAT | (open->flags & FUSE_OPEN_EXCLUSIVE ? UV_FS_O_EXCL : 0) |
                (open->flags & FUSE_OPEN_TRUNCATE ? UV_FS_O_TRUNC : 0);
    struct handle made = {.file = file_open(call->server, call->node, call->names[0], access, flags,
                                            open->mode & FS_MODE_ALLOWED)};
    struct fuse_entry entry;
    int failure = made.file < 0 ? made.file : call_look_up(call, call->names[0], &entry);
    if (failure) {
        handle_close_file(&made);
        return failure;
    }
    call_reply(call, &entry, sizeof entry);
    return reply_with_handle(call, numbering_find(&call->server->nodes.numbers, entry.node),
                             made.file, access);
}

/* Returns the bytes moved, which are fewer only at the end of the file, or an error. */
static int transfer(struct call *call, const struct dma_list *memory, uint64_t start, bool writing)
{
    const struct fuse_transfer *transfer = call->arguments;
    struct dma_list *slice = &call->server->slice;
    uv_file file = handle_file(call->server, transfer->handle);
    if (file < 0)
        return file;
    if (transfer->size > FS_TRANSFER_MAX || transfer->offset > INT64_MAX - FS_TRANSFER_MAX)
        return UV_EINVAL;
    uint32_t done = 0;
    while (done < transfer->size) {
        if (!dma_list_slice(slice, memory, start + done, transfer->size - done))
            return UV_EINVAL;
        uv_fs_t request;
        int moved =
            (writing ? uv_fs_write : uv_fs_read)(NULL, &request, file, slice->buffers, slice->count,
                                                 (int64_t)transfer->offset + done, NULL);
        uv_fs_req_cleanup(&request);
        if (moved <= 0)
            return done ? (int)done : moved;
        if (!writing)
            dma_list_written(slice, call->server->board, (uint64_t)moved);
        done += (uint32_t)moved;
    }
    return (int)done;
}

int fs_read(struct call *call)
{
    int size = transfer(call, call->reply, call->reply_size, false);
    if (size < 0)
        return size;
    call->reply_size += (uint32_t)size;
    return 0;
}

int fs_write(struct call *call)
{
    int size =
        transfer(call, call->request, sizeof call->header + sizeof(struct fuse_transfer), true);
    if (size < 0)
        return size;
    call_reply(call, &(uint64_t){(uint64_t)size}, sizeof(uint64_t));
    return 0;
}

int fs_fsync(struct call *call)
{
    uv_fs_t request;
    uv_file file = handle_file(call->server, *(const uint64_t *)call->arguments);
    return file < 0 ? file : uv_fs_fsync(NULL, &request, file, NULL);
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
