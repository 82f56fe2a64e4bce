/* Extended attributes. */
#include <string.h>

#include "devices/fs/call.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

/* A size of 0 asks only for the value's size. */
static int value_reply(struct call *call, int size)
{
    uint32_t room = ((const struct fuse_xattr *)call->arguments)->size;
    if (size < 0)
        return size;
    if (!room)
        call_reply(call, &(struct fuse_xattr){.size = (uint32_t)size}, sizeof(struct fuse_xattr));
    else if ((uint32_t)size <= room)
        call_reply(call, call->server->scratch, (size_t)size);
    else
        return UV_ERANGE;
    return 0;
}

static int value_fetch(struct call *call, uint32_t verb)
{
    struct folder_call host = {
        {.verb = verb}, .name = call->names[0], .answer = call->server->scratch, FOLDER_DATA_MAX};
    return node_call(call, call->node, NULL, &host);
}

int fs_getxattr(struct call *call)
{
    const char *name = call->names[0];
    if (call->node->id == FUSE_ROOT || strcmp(name, DEFAULT_ACL) == 0)
        return HOST_ENODATA;
    if (strcmp(name, ACCESS_ACL) == 0)
        return value_reply(call, node_read_acl(call, call->server->scratch));
    /* Linux asks for these by itself, before each first write and each exec. */
    if (strncmp(name, "security.", strlen("security.")) == 0 && !call->node->cache.has_xattrs)
        return HOST_ENODATA;
    return value_reply(call, value_fetch(call, FOLDER_GET_ATTRIBUTE));
}

int fs_listxattr(struct call *call)
{
    bool has_none = call->node->id == FUSE_ROOT;
    return value_reply(call, has_none ? 0 : value_fetch(call, FOLDER_LIST_ATTRIBUTES));
}

static int value_change(struct call *call, struct folder_call *host)
{
    int result = node_call(call, call->node, NULL, host);
    if (result < 0)
        return result;
    call->node->cache.changed = 0;
    call->node->cache.has_xattrs = true;
    return 0;
}

int fs_setxattr(struct call *call)
{
    const struct fuse_xattr *set = call->arguments;
    size_t at = sizeof call->header + sizeof *set + strlen(call->names[0]) + 1;
    if (set->size > FOLDER_DATA_MAX)
        return UV_E2BIG;
    if (dma_list_read(call->request, at, call->server->scratch, set->size) != set->size)
        return UV_EINVAL;
    uint32_t flags = (set->flags & FUSE_XATTR_CREATE ? FOLDER_EXCLUSIVE : 0) |
                     (set->flags & FUSE_XATTR_REPLACE ? FOLDER_REPLACE : 0);
    return value_change(call, &(struct folder_call){{FOLDER_SET_ATTRIBUTE, .flags = flags},
                                                    .name = call->names[0],
                                                    .data = call->server->scratch,
                                                    set->size});
}

int fs_removexattr(struct call *call)
{
    return value_change(
        call, &(struct folder_call){{.verb = FOLDER_REMOVE_ATTRIBUTE}, .name = call->names[0]});
}
