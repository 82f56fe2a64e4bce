/* Operations on what a file is rather than on its name or contents. */
#include "devices/fs/call.h"

#define BLOCK_SIZE_HINT (128 * 1024) /* programs size their buffers by it */

/* The host's users mean nothing in the guest, so every file belongs to whoever asks. */
void fs_attributes_fill(struct fuse_attributes *attributes, const uv_stat_t *status,
                        const struct call *call)
{
    *attributes = (struct fuse_attributes){
        .inode = status->st_ino,
        .size = status->st_size,
        .blocks = status->st_blocks,
        .accessed = (uint64_t)status->st_atim.tv_sec,
        .modified = (uint64_t)status->st_mtim.tv_sec,
        .changed = (uint64_t)status->st_ctim.tv_sec,
        .accessed_ns = (uint32_t)status->st_atim.tv_nsec,
        .modified_ns = (uint32_t)status->st_mtim.tv_nsec,
        .changed_ns = (uint32_t)status->st_ctim.tv_nsec,
        .mode = (uint32_t)status->st_mode,
        .links = (uint32_t)status->st_nlink,
        .user = call->header.user,
        .group = call->header.group,
        .block_size = BLOCK_SIZE_HINT,
    };
}

/* An open file is the better witness: its name may be gone, or lead to another by now. */
static int node_stat(const struct call *call, uv_stat_t *status)
{
    const struct node *node = call->node;
    if (node->id == FUSE_ROOT) {
        *status = (uv_stat_t){.st_mode = FUSE_TYPE_FOLDER | 0555, .st_nlink = 2, .st_ino = 1};
        return 0;
    }
    const struct handle *handle = node_open_handle(node);
    if (handle)
        return host_file_stat(handle->file, status);
    struct location location;
    return fs_locate(call->server, node, NULL, &location)
               ?: host_place_stat(location.place, status);
}

int fs_getattr(struct call *call)
{
    uv_stat_t status;
    int failure = node_stat(call, &status);
    if (failure)
        return failure;
    struct fuse_attributes_reply reply = {.valid_s = FS_CACHE_S};
    fs_attributes_fill(&reply.attributes, &status, call);
    call_reply(call, &reply, sizeof reply);
    return 0;
}

static int size_set(const struct call *call, const struct fuse_set_attributes *set)
{
    struct location location;
    uv_fs_t request;
    uv_file file = set->which & FUSE_SET_HANDLE
                       ? handle_file(call->server, set->handle)
                       : fs_locate(call->server, call->node, NULL, &location)
                             ?: host_place_open(location.place, UV_FS_O_WRONLY, 0);
    if (file < 0)
        return file;
    int failure = uv_fs_ftruncate(NULL, &request, file, (int64_t)set->size, NULL);
    if (!(set->which & FUSE_SET_HANDLE))
        uv_fs_close(NULL, &request, file, NULL);
    return failure;
}

static int mode_set(const struct call *call, uint32_t mode)
{
    const struct handle *handle = node_open_handle(call->node);
    struct location location;
    uv_fs_t request;
    if (!call->node->parent && handle)
        return uv_fs_fchmod(NULL, &request, handle->file, (int)mode, NULL);
    return fs_locate(call->server, call->node, NULL, &location)
               ?: host_place_set_mode(location.place, mode);
}

/* "Now" is the host's, which also stamps every write. */
static int times_set(const struct call *call, const struct fuse_set_attributes *set)
{
    uv_timeval64_t clock;
    uv_gettimeofday(&clock);
    uv_timespec_t now = {(long)clock.tv_sec, clock.tv_usec * 1000L};
    uv_timespec_t accessed = {(long)set->accessed, (long)set->accessed_ns};
    uv_timespec_t modified = {(long)set->modified, (long)set->modified_ns};
    accessed = set->which & FUSE_SET_ACCESSED_NOW ? now : accessed;
    modified = set->which & FUSE_SET_MODIFIED_NOW ? now : modified;
    struct location location;
    return fs_locate(call->server, call->node, NULL, &location)
               ?: host_place_set_times(location.place,
                                       set->which & FUSE_SET_ACCESSED ? &accessed : NULL,
                                       set->which & FUSE_SET_MODIFIED ? &modified : NULL);
}

/* A change of owner succeeds and does nothing, which keeps tar and cp -a happy. */
int fs_setattr(struct call *call)
{
    const struct fuse_set_attributes *set = call->arguments;
    int failure = set->which & FUSE_SET_SIZE ? size_set(call, set) : 0;
    if (!failure && set->which & FUSE_SET_MODE)
        failure = mode_set(call, set->mode & FS_MODE_ALLOWED);
    if (!failure && set->which & (FUSE_SET_ACCESSED | FUSE_SET_MODIFIED) && call->node->parent)
        failure = times_set(call, set);
    return failure ?: fs_getattr(call);
}

int fs_statfs(struct call *call)
{
    const struct fs_share *share = fs_share_find(call->server, call->node->share);
    uv_statfs_t space = {.f_bsize = 4096};
    int failure = share ? host_folder_space(share->folder, &space) : 0;
    struct fuse_space reply = {.blocks = space.f_blocks,
                               .free_blocks = space.f_bfree,
                               .available_blocks = space.f_bavail,
                               .files = space.f_files,
                               .free_files = space.f_ffree,
                               .block_size = (uint32_t)space.f_bsize,
                               .fragment_size = (uint32_t)space.f_bsize,
                               .name_max = FUSE_NAME_MAX};
    call_reply(call, &reply, sizeof reply);
    return failure;
}
