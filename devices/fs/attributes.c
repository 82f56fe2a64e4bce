/* Operations on what a file is rather than on its name or contents. */
#include "devices/fs/call.h"
#include "host/files.h"

enum { MODE_SET_GROUP = 02000 };

static int attributes_reply(struct call *call, const struct host_status *status)
{
    struct fuse_attributes_reply reply = {0};
    uint64_t lease = node_show(call, call->node, status, &reply.attributes);
    reply.valid_s = lease / FS_SECOND;
    reply.valid_ns = (uint32_t)(lease % FS_SECOND);
    call_reply(call, &reply, sizeof reply);
    return 0;
}

static int root_reply(struct call *call)
{
    struct fuse_attributes_reply reply = {
        .attributes = {.inode = 1, .mode = HOST_TYPE_FOLDER | 0555, .links = 2}};
    call_reply(call, &reply, sizeof reply);
    return 0;
}

/* A working folder or an open FIFO outlives its name, though the host has nothing left of it. */
static struct host_status removed_status(const struct call *call)
{
    const struct node *node = call->node;
    return (struct host_status){.id = node->file,
                                .device = call->server->first_device,
                                .owner = node->cache.owner,
                                .mode = node->cache.mode,
                                .flags = node->cache.has_owner ? HOST_HAS_OWNER : 0};
}

int fs_getattr(struct call *call)
{
    struct node *node = call->node;
    if (node->id == FUSE_ROOT)
        return root_reply(call);
    struct host_status status;
    struct share *share = share_find(call->server, node->share);
    if (share && node_is_share(node) && share_refresh(call->server, share, &status) == 0 &&
        host_file_id_equal(status.id, node->file))
        return attributes_reply(call, &status);
    if (node->is_removed && node_descriptor(node) < 0 &&
        !mode_is(node->cache.mode, HOST_TYPE_FILE)) {
        status = removed_status(call);
        return attributes_reply(call, &status);
    }
    return node_status(call, node, &status) ?: attributes_reply(call, &status);
}

static int file_truncate(uv_file file, uint64_t size)
{
    uv_fs_t request;
    return uv_fs_ftruncate(NULL, &request, file, (int64_t)size, NULL);
}

static int size_set(struct call *call, const struct fuse_set_attributes *set)
{
    struct handle *handle;
    if (set->which & FUSE_SET_HANDLE)
        return handle_find(call, set->handle, &handle) ?: file_truncate(handle->file, set->size);
    uv_file file = node_open(call, call->node, FOLDER_WRITE);
    if (file < 0)
        return file;
    int result = file_truncate(file, set->size);
    file_close(file);
    return result;
}

/* "Now" is taken from the host's clock, as that also stamps every write. */
static struct host_time time_of(uint64_t seconds, uint32_t nanoseconds, bool is_now)
{
    return is_now ? HOST_TIME_NOW : (struct host_time){(int64_t)seconds, nanoseconds};
}

static struct folder_request change_of(const struct call *call,
                                       const struct fuse_set_attributes *set)
{
    const struct node_cache *cache = &call->node->cache;
    struct host_owner owner = cache->has_owner ? cache->owner : caller_of(call);
    return (struct folder_request){
        .verb = FOLDER_CHANGE,
        .flags = (set->which & FUSE_SET_MODE ? FOLDER_SET_MODE : 0) |
                 (set->mode & MODE_SET_GROUP ? FOLDER_KEEP_SET_GROUP : 0) |
                 (set->which & (FUSE_SET_USER | FUSE_SET_GROUP) ? FOLDER_SET_OWNER : 0) |
                 (set->which & FUSE_SET_ACCESSED ? FOLDER_SET_ACCESSED : 0) |
                 (set->which & FUSE_SET_MODIFIED ? FOLDER_SET_MODIFIED : 0),
        .mode = set->mode,
        .owner = {set->which & FUSE_SET_USER ? set->user : owner.user,
                  set->which & FUSE_SET_GROUP ? set->group : owner.group},
        .accessed = time_of(set->accessed, set->accessed_ns, set->which & FUSE_SET_ACCESSED_NOW),
        .modified = time_of(set->modified, set->modified_ns, set->which & FUSE_SET_MODIFIED_NOW)};
}

/* Windows stamps a file again when a writer closes, unless the time was set through that writer. */
static int change_call(struct call *call, struct folder_call *host)
{
    const struct handle *writer = call->node->handles;
    while (writer && (!writer->access || writer->file < 0))
        writer = writer->next;
    int result = writer && host->request.flags & FOLDER_SET_MODIFIED
                     ? node_call_by_file(call->server, call->node, writer->file, host)
                     : HOST_ESTALE;
    return result == HOST_ESTALE ? node_call(call, call->node, NULL, host) : result;
}

int fs_setattr(struct call *call)
{
    const struct fuse_set_attributes *set = call->arguments;
    struct node *node = call->node;
    struct host_status status = {0};
    struct folder_call host = {change_of(call, set), .answer = &status, sizeof status};
    int result = set->which & FUSE_SET_SIZE ? size_set(call, set) : 0;
    if (result == 0)
        result = host.request.flags ? change_call(call, &host) : node_status(call, node, &status);
    if (result >= 0 && host.request.flags & FOLDER_SET_OWNER)
        result = node_keep_owner(call->server, node, &status, host.request.owner);
    if (result < 0)
        return result;
    node_note_write(node);
    node->cache.mode = status.mode;
    return attributes_reply(call, &status);
}

int fs_statfs(struct call *call)
{
    uv_statfs_t space = {.f_bsize = 4096};
    struct folder_call host = {{.verb = FOLDER_SPACE}, .answer = &space, sizeof space};
    int result = call->node->id == FUSE_ROOT ? 0 : node_call(call, call->node, NULL, &host);
    if (result < 0)
        return result;
    struct fuse_space reply = {.blocks = space.f_blocks,
                               .free_blocks = space.f_bfree,
                               .available_blocks = space.f_bavail,
                               .files = space.f_files,
                               .free_files = space.f_ffree,
                               .block_size = (uint32_t)space.f_bsize,
                               .fragment_size = (uint32_t)space.f_bsize,
                               .name_max = FUSE_NAME_MAX};
    call_reply(call, &reply, sizeof reply);
    return 0;
}
