/* Opening files, and their contents. Data moves straight between the host's file and the guest's
 * pages. */
#include "host/files.h"
#include "devices/fs/call.h"

#define ACCESS_MASK (FUSE_OPEN_WRITE_ONLY | FUSE_OPEN_READ_WRITE)

static uint32_t open_flags_of(uint32_t flags)
{
    return access_flags(flags & ACCESS_MASK) | (flags & FUSE_OPEN_TRUNCATE ? FOLDER_TRUNCATE : 0) |
           (flags & FUSE_OPEN_EXCLUSIVE ? FOLDER_EXCLUSIVE : 0);
}

/* Appends bypass the guest's cache, which would split them at page boundaries and place them by a
 * size that may be out of date. Linux before 6.6 cannot map such a file, so there this applies only
 * to write-only handles, which are never mapped. */
static int handle_reply(struct call *call, struct node *node, uv_file file,
                        const struct host_status *status)
{
    uint32_t flags = ((const struct fuse_open *)call->arguments)->flags;
    int id = handle_create(call->server, node, file, flags & ACCESS_MASK);
    if (id < 0)
        return id;
    bool is_direct = flags & FUSE_OPEN_APPEND && ((flags & ACCESS_MASK) == FUSE_OPEN_WRITE_ONLY ||
                                                  call->server->can_map_direct);
    struct fuse_opened opened = {.handle = (uint64_t)id,
                                 .flags =
                                     (node_renew_pages(node, status) ? FUSE_OPENED_KEEP_CACHE : 0) |
                                     (is_direct ? FUSE_OPENED_DIRECT : 0)};
    call_reply(call, &opened, sizeof opened);
    return 0;
}

/* If a cached name has led to a file that has moved away, the guest is made to look the name up
 * again, so that it opens the file that has the name now. */
static int open_or_retry(struct call *call, struct folder_call *host)
{
    struct node *node = call->node;
    int result = node_call_in_place(call->server, node, NULL, host);
    if (result != HOST_ESTALE)
        return result;
    if (call->now < node->cache.name_until && !node->pin && !call_is_retry(call))
        return call_ask_for_retry(call);
    return node_call(call, node, NULL, host);
}

int fs_open(struct call *call)
{
    struct node *node = call->node;
    uint32_t flags = open_flags_of(((const struct fuse_open *)call->arguments)->flags);
    const struct share *share = share_find(call->server, node->share);
    if (share && share->given.read_only && flags & (FOLDER_WRITE | FOLDER_TRUNCATE))
        return UV_EROFS;
    struct host_status status;
    struct folder_call host = {{FOLDER_OPEN, .flags = flags}, .answer = &status, sizeof status};
    int result = open_or_retry(call, &host);
    if (result < 0)
        return result;
    if (flags & FOLDER_TRUNCATE) {
        node_note_write(node);
    } else if (node_has_stale_lease(node, &status, call->now) &&
               call->now >= node->cache.contended_until) {
        /* The guest must refresh the attributes first, or it would read only up to the size that it
         * has cached. */
        file_close(host.opened);
        node_note_contention(call, node);
        return call_ask_for_retry(call);
    }
    call_end_retry(call);
    return handle_reply(call, node, host.opened, &status);
}

int fs_create(struct call *call)
{
    const struct fuse_open *open = call->arguments;
    bool is_nameless = call->header.operation == FUSE_TMPFILE;
    struct host_status status;
    struct folder_call host = {{FOLDER_CREATE, .flags = open_flags_of(open->flags),
                                .mode = open->mode & ~(uint32_t)HOST_TYPE_MASK,
                                .owner = caller_of(call)},
                               .name = is_nameless ? "" : call->names[0],
                               .answer = &status,
                               sizeof status};
    if (!is_nameless && !*host.name)
        return UV_EINVAL;
    int result = node_call(call, call->node, NULL, &host);
    /* The name has come to mean something other than a file, so the guest must look it up again. */
    if (result == UV_EEXIST && !(open->flags & FUSE_OPEN_EXCLUSIVE))
        return call_ask_for_retry(call);
    if (result < 0)
        return result;
    node_note_write(call->node);
    struct fuse_entry entry;
    struct node *node = entry_fill(call, host.name, &status, !status.size, &entry);
    if (!node) {
        file_close(host.opened);
        return UV_ENOMEM;
    }
    call_reply(call, &entry, sizeof entry);
    result = handle_reply(call, node, host.opened, &status);
    if (result < 0) {
        node->references--;
        nodes_collect(&call->server->nodes, node);
    }
    return result;
}

enum direction { READING, WRITING, APPENDING };

static int slice_move(uv_file file, const struct dma_list *slice, uint64_t offset,
                      enum direction direction)
{
    if (direction == APPENDING)
        return host_file_append(file, slice->buffers, slice->count);
    uv_fs_t request;
    int moved = (direction == WRITING ? uv_fs_write : uv_fs_read)(
        NULL, &request, file, slice->buffers, slice->count, (int64_t)offset, NULL);
    uv_fs_req_cleanup(&request);
    return moved;
}

/* Returns the bytes moved, which are fewer only at the end of the file, or an error. */
static int transfer(struct call *call, uv_file file, const struct dma_list *memory, uint64_t start,
                    enum direction direction)
{
    const struct fuse_transfer *transfer = call->arguments;
    struct dma_list *slice = &call->server->slice;
    if (transfer->size > FS_TRANSFER_MAX || transfer->offset > INT64_MAX)
        return UV_EINVAL;
    uint32_t size = transfer->size, done = 0;
    if (size > INT64_MAX - transfer->offset)
        size = (uint32_t)(INT64_MAX - transfer->offset);
    while (done < size) {
        if (!dma_list_slice(slice, memory, start + done, size - done))
            return UV_EINVAL;
        int moved = slice_move(file, slice, transfer->offset + done, direction);
        if (moved < 0 && (direction == READING || !done))
            return moved;
        if (moved <= 0)
            break;
        if (direction == READING)
            dma_list_written(slice, call->server->board, (uint64_t)moved);
        done += (uint32_t)moved;
    }
    return (int)done;
}

int fs_read(struct call *call)
{
    struct handle *handle;
    int size = handle_find(call, ((const struct fuse_transfer *)call->arguments)->handle, &handle)
                   ?: transfer(call, handle->file, call->reply, call->reply_size, READING);
    if (size < 0)
        return size;
    call->reply_size += (uint32_t)size;
    return 0;
}

int fs_write(struct call *call)
{
    const struct fuse_transfer *write = call->arguments;
    bool appends = write->open_flags & FUSE_OPEN_APPEND && !(write->flags & FUSE_WRITE_FROM_CACHE);
    /* Linux follows a write with a sync of its own only if it went through the cache. */
    bool syncs = appends && write->open_flags & FUSE_OPEN_SYNC;
    if (syncs && call->must_be_brief)
        return FS_LATER;
    struct handle *handle;
    int size = handle_find(call, write->handle, &handle)
                   ?: transfer(call, handle->file, call->request,
                               sizeof call->header + sizeof *write, appends ? APPENDING : WRITING);
    if (size < 0)
        return size;
    node_note_write(call->node);
    call_reply(call, &(uint64_t){(uint64_t)size}, sizeof(uint64_t));
    return syncs ? host_file_sync(handle->file, false) : 0;
}

int fs_fsync(struct call *call)
{
    const struct fuse_sync *sync = call->arguments;
    struct handle *handle;
    return handle_find(call, sync->handle, &handle)
               ?: host_file_sync(handle->file, sync->flags & FUSE_SYNC_ONLY_DATA);
}

int fs_fallocate(struct call *call)
{
    const struct fuse_allocate *range = call->arguments;
    struct handle *handle;
    int failure = handle_find(call, range->handle, &handle)
                      ?: host_file_allocate(handle->file, range->mode, range->offset, range->size);
    if (!failure)
        node_note_write(call->node);
    return failure;
}

int fs_lseek(struct call *call)
{
    const struct fuse_seek *seek = call->arguments;
    if (seek->whence != FUSE_SEEK_DATA && seek->whence != FUSE_SEEK_HOLE)
        return UV_EINVAL;
    struct handle *handle;
    int64_t offset =
        handle_find(call, seek->handle, &handle)
            ?: host_file_seek(handle->file, seek->offset, seek->whence == FUSE_SEEK_HOLE);
    if (offset < 0)
        return (int)offset;
    call_reply(call, &offset, sizeof offset);
    return 0;
}
