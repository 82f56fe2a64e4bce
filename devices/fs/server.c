/* Takes a request apart, checks what all operations need checked, and frames the reply. */
#include <stdlib.h>
#include <string.h>

#include "devices/fs/call.h"

#define ARGUMENTS_MAX (FUSE_NAME_MAX + FUSE_PATH_MAX + 128)
#define BACKGROUND_REQUESTS 64
#define BRIEF_SIZE_MAX (65 << 10)

enum { LINUX_EIO = 5, LINUX_ERROR_MAX = 133 };

static int fs_init(struct call *call)
{
    const struct fuse_init *offer = call->arguments;
    if (offer->major != FUSE_MAJOR || offer->minor < FUSE_MINOR)
        return UV_EPROTO;
    uint32_t more_offered = 0;
    if (offer->flags & FUSE_CAN_MORE)
        dma_list_read(call->request, sizeof call->header + sizeof *offer, &more_offered,
                      sizeof more_offered);
    uint32_t wanted = FUSE_CAN_READ_ASYNC | FUSE_CAN_LOCK_RANGES | FUSE_CAN_TRUNCATE_IN_OPEN |
                      FUSE_CAN_WRITE_BIG | FUSE_CAN_LOCK_FILES | FUSE_CAN_NOTICE_CHANGES |
                      FUSE_CAN_READDIRPLUS | FUSE_CAN_DIRECT_ASYNC | FUSE_CAN_LOOK_UP_IN_PARALLEL |
                      FUSE_CAN_USE_ACLS | FUSE_CAN_SET_PAGES | FUSE_CAN_CACHE_SYMLINKS |
                      FUSE_CAN_LEAVE_SET_ID_TO_SERVER | FUSE_CAN_MORE;
    struct fuse_init_reply reply = {
        .init = {FUSE_MAJOR, FUSE_MINOR, offer->read_ahead, offer->flags & wanted},
        .background_max = BACKGROUND_REQUESTS,
        .congestion_threshold = BACKGROUND_REQUESTS * 3 / 4,
        .write_max = FS_TRANSFER_MAX,
        .time_granularity_ns = 1,
        .pages_max = FS_TRANSFER_MAX / 4096,
        .more_flags = more_offered & FUSE_CAN_MAP_DIRECT,
    };
    fs_server_reset(call->server);
    call->server->can_map_direct = reply.more_flags & FUSE_CAN_MAP_DIRECT;
    call_reply(call, &reply, sizeof reply);
    return 0;
}

static int fs_destroy(struct call *call)
{
    fs_server_reset(call->server);
    return 0;
}

enum {
    NO_NODE = 1 << 0,
    NO_REPLY = 1 << 1,
    CHANGES = 1 << 2,
    LOOKS = 1 << 3, /* its user may go on to trust the owners in the guest's cache */
    SLOW = 1 << 4,
};

/* Linux stops asking for whatever is missing here, and does without or does it itself. */
static const struct operation {
    fs_operation *serve;
    uint8_t arguments_size, name_count, traits;
} operations[FUSE_OPERATION_COUNT] = {
    [FUSE_INIT] = {fs_init, sizeof(struct fuse_init), 0, NO_NODE},
    [FUSE_DESTROY] = {fs_destroy, 0, 0, NO_NODE},
    [FUSE_LOOKUP] = {fs_lookup, 0, 1, LOOKS},
    [FUSE_FORGET] = {fs_forget, 8, 0, NO_NODE | NO_REPLY},
    [FUSE_BATCH_FORGET] = {fs_batch_forget, 8, 0, NO_NODE | NO_REPLY},
    [FUSE_GETATTR] = {fs_getattr, 0, 0, LOOKS},
    [FUSE_SETATTR] = {fs_setattr, sizeof(struct fuse_set_attributes), 0, CHANGES},
    [FUSE_STATFS] = {fs_statfs, 0, 0, 0},
    [FUSE_GETXATTR] = {fs_getxattr, sizeof(struct fuse_xattr), 1, LOOKS},
    [FUSE_LISTXATTR] = {fs_listxattr, sizeof(struct fuse_xattr), 0, 0},
    [FUSE_SETXATTR] = {fs_setxattr, sizeof(struct fuse_xattr), 1, CHANGES},
    [FUSE_REMOVEXATTR] = {fs_removexattr, 0, 1, CHANGES},
    [FUSE_READLINK] = {fs_readlink, 0, 0, 0},
    [FUSE_SYMLINK] = {fs_symlink, 0, 2, CHANGES},
    [FUSE_MKNOD] = {fs_make, 16, 1, CHANGES},
    [FUSE_MKDIR] = {fs_make, 8, 1, CHANGES},
    [FUSE_UNLINK] = {fs_remove, 0, 1, CHANGES},
    [FUSE_RMDIR] = {fs_remove, 0, 1, CHANGES},
    [FUSE_RENAME] = {fs_rename, 8, 2, CHANGES},
    [FUSE_RENAME2] = {fs_rename, sizeof(struct fuse_rename), 2, CHANGES},
    [FUSE_LINK] = {fs_link, 8, 1, CHANGES},
    [FUSE_OPEN] = {fs_open, sizeof(struct fuse_open), 0, LOOKS},
    [FUSE_CREATE] = {fs_create, 16, 1, CHANGES},
    [FUSE_TMPFILE] = {fs_create, 16, 0, CHANGES},
    [FUSE_READ] = {fs_read, sizeof(struct fuse_transfer), 0, 0},
    [FUSE_WRITE] = {fs_write, sizeof(struct fuse_transfer), 0, 0},
    [FUSE_FSYNC] = {fs_fsync, sizeof(struct fuse_sync), 0, SLOW},
    [FUSE_FALLOCATE] = {fs_fallocate, sizeof(struct fuse_allocate), 0, CHANGES | SLOW},
    [FUSE_LSEEK] = {fs_lseek, sizeof(struct fuse_seek), 0, 0},
    [FUSE_GETLK] = {fs_getlk, sizeof(struct fuse_lock), 0, 0},
    [FUSE_SETLK] = {fs_setlk, sizeof(struct fuse_lock), 0, 0},
    [FUSE_SETLKW] = {fs_setlk, sizeof(struct fuse_lock), 0, 0},
    [FUSE_FLUSH] = {fs_flush, sizeof(struct fuse_flush), 0, 0},
    [FUSE_RELEASE] = {fs_release, 8, 0, NO_NODE},
    [FUSE_OPENDIR] = {fs_opendir, 0, 0, LOOKS},
    [FUSE_READDIRPLUS] = {fs_readdirplus, sizeof(struct fuse_transfer), 0, LOOKS},
    [FUSE_FSYNCDIR] = {fs_fsyncdir, sizeof(struct fuse_sync), 0, SLOW},
    [FUSE_RELEASEDIR] = {fs_release, 8, 0, NO_NODE},
};

static const struct operation *operation_of(const struct fuse_request_header *header)
{
    static const struct operation unknown = {0};
    return header->operation < FUSE_OPERATION_COUNT ? &operations[header->operation] : &unknown;
}

/* On Linux, libuv's codes are Linux's already. The guest takes ENOSYS to mean "never ask again". */
static int error_for_linux(int status)
{
    static const int codes[][2] = {
        {UV_EPERM, 1},    {UV_ENOENT, 2},     {UV_EINTR, 4},   {UV_ENXIO, 6},
        {UV_E2BIG, 7},    {UV_EBADF, 9},      {UV_EAGAIN, 11}, {UV_ENOMEM, 12},
        {UV_EACCES, 13},  {UV_EBUSY, 16},     {UV_EEXIST, 17}, {UV_EXDEV, 18},
        {UV_ENOTDIR, 20}, {UV_EISDIR, 21},    {UV_EINVAL, 22}, {UV_ENFILE, 23},
        {UV_EMFILE, 23},  {UV_ETXTBSY, 26},   {UV_EFBIG, 27},  {UV_ENOSPC, 28},
        {UV_EROFS, 30},   {UV_EMLINK, 31},    {UV_ERANGE, 34}, {UV_ENAMETOOLONG, 36},
        {UV_ENOSYS, 38},  {UV_ENOTEMPTY, 39}, {UV_ELOOP, 40},  {UV_EPROTO, 71},
        {UV_ENOTSUP, 95},
    };
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++)
        if (codes[i][0] == status)
            return codes[i][1];
    return -status <= LINUX_ERROR_MAX ? -status : LINUX_EIO;
}

void call_reply(struct call *call, const void *data, size_t size)
{
    call->reply_size +=
        (uint32_t)dma_list_write(call->reply, call->server->board, call->reply_size, data, size);
}

static int arguments_read(struct call *call, const struct operation *operation, char *arguments)
{
    size_t size = dma_list_read(call->request, sizeof call->header, arguments,
                                operation->name_count ? ARGUMENTS_MAX : operation->arguments_size);
    size_t at = operation->arguments_size;
    if (size < at)
        return UV_EINVAL;
    call->arguments = arguments;
    for (unsigned i = 0; i < operation->name_count; i++) {
        const char *end = memchr(arguments + at, 0, size - at);
        if (!end)
            return UV_ENAMETOOLONG;
        call->names[i] = arguments + at;
        at = (size_t)(end - arguments) + 1;
    }
    return 0;
}

static int call_serve(struct call *call, const struct operation *operation)
{
    struct fs_server *server = call->server;
    if (server->is_just_restored && call->must_be_brief)
        return FS_LATER;
    restore_finish(server);
    if (operation->traits & NO_NODE)
        return operation->serve(call);
    struct node *node = call->node = numbering_find(&server->nodes.numbers, call->header.node);
    if (!node)
        return HOST_ESTALE;
    const struct share *share = share_find(server, node->share);
    if (operation->traits & CHANGES && (!share || share->given.read_only))
        return UV_EROFS;
    if (operation->traits & LOOKS && share && viewer_admit(call) == FS_LATER)
        return FS_LATER;
    /* Hold a reference: the guest may name a node that only its children keep alive, and the
     * operation may move those. */
    node->references++;
    int status = operation->serve(call);
    node->references--;
    nodes_collect(&server->nodes, node);
    return status;
}

bool fs_request_is_brief(const struct dma_list *request, const struct dma_list *reply)
{
    struct fuse_request_header header = {0};
    dma_list_read(request, 0, &header, sizeof header);
    return !(operation_of(&header)->traits & SLOW) && request->size + reply->size <= BRIEF_SIZE_MAX;
}

bool fs_server_serve(struct fs_server *server, const struct dma_list *request,
                     const struct dma_list *reply, bool must_be_brief, uint32_t *size)
{
    struct fuse_reply_header header;
    struct call call = {.server = server,
                        .now = board_now_ns(server->board),
                        .must_be_brief = must_be_brief,
                        .request = request,
                        .reply = reply,
                        .reply_size = sizeof header};
    *size = 0;
    if (dma_list_read(request, 0, &call.header, sizeof call.header) < sizeof call.header)
        return true;
    const struct operation *operation = operation_of(&call.header);
    _Alignas(uint64_t) char arguments[ARGUMENTS_MAX];
    int status = operation->serve ? arguments_read(&call, operation, arguments) : UV_ENOSYS;
    status = status ?: call_serve(&call, operation);
    if (status == FS_LATER)
        return false;
    if (call.header.operation == FUSE_SETLKW)
        waiter_leave(&call);
    if (operation->traits & NO_REPLY || reply->size < sizeof header)
        return true;
    header = (struct fuse_reply_header){.size = status ? sizeof header : call.reply_size,
                                        .error = status ? -error_for_linux(status) : 0,
                                        .unique = call.header.unique};
    dma_list_write(reply, server->board, 0, &header, sizeof header);
    *size = header.size;
    return true;
}

bool fs_server_take_alert(struct fs_server *server)
{
    bool had_alert = server->has_alert;
    server->has_alert = false;
    return had_alert;
}

bool fs_server_do_chores(struct fs_server *server)
{
    restore_finish(server);
    return pins_release(server, board_now_ns(server->board));
}

static void guest_forget(struct fs_server *server)
{
    pins_release(server, UINT64_MAX);
    for (uint32_t id = 1; id <= server->handles.end; id++) {
        struct handle *handle = numbering_find(&server->handles, id);
        if (handle)
            handle_destroy(server, handle);
    }
    numbering_free(&server->handles);
    numbering_free(&server->lock_owners);
    server->viewers = (struct viewers){0};
    server->waiter_count = 0;
    server->leases_until = server->unchecked_until = 0;
}

void fs_server_reset(struct fs_server *server)
{
    guest_forget(server);
    nodes_reset(&server->nodes);
}

struct fs_server *fs_server_create(struct board *board)
{
    struct fs_server *server = calloc(1, sizeof *server);
    if (server) {
        server->board = board;
        fs_server_reset(server);
    }
    return server;
}

void fs_server_destroy(struct fs_server *server)
{
    guest_forget(server);
    nodes_free(&server->nodes);
    dma_list_free(&server->slice);
    free(server);
}
