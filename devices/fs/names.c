/* Operations that find, make, move and remove names. */
#include <string.h>

#include "devices/bytes.h"
#include "devices/fs/call.h"
#include "host/files.h"

void entry_set_leases(struct fuse_entry *entry, uint64_t name, uint64_t attributes)
{
    entry->name_valid_s = name / FS_SECOND;
    entry->name_valid_ns = (uint32_t)(name % FS_SECOND);
    entry->attributes_valid_s = attributes / FS_SECOND;
    entry->attributes_valid_ns = (uint32_t)(attributes % FS_SECOND);
}

/* A node remembers one name, so only that one is leased. Returns whether it is this one. */
static bool name_note(struct call *call, struct node *node, const char *name,
                      const struct host_status *status)
{
    struct fs_server *server = call->server;
    if (!*name || node_is_share(node))
        return false;
    if (node->parent && !node_is_at(node, call->node, name) && call->now < node->cache.name_until) {
        if (status->links > 1 && !mode_is(status->mode, HOST_TYPE_FOLDER) && !call_is_retry(call))
            return false;
        server->unchecked_until = max_u64(server->unchecked_until, node->cache.name_until);
    }
    nodes_move(&server->nodes, node, call->node, name);
    node->is_lost = false;
    return node_is_at(node, call->node, name);
}

struct node *entry_fill(struct call *call, const char *name, const struct host_status *status,
                        bool is_new, struct fuse_entry *entry)
{
    struct node *node = nodes_find_or_add(&call->server->nodes, call->node->share, status->id);
    if (!node)
        return NULL;
    node->references++;
    if (is_new)
        node_keep_owner(call->server, node, status, caller_of(call));
    *entry = (struct fuse_entry){.node = node->id};
    bool is_noted = name_note(call, node, name, status);
    uint64_t lease = node_show(call, node, status, &entry->attributes);
    entry_set_leases(entry, is_noted ? node_lease_name(call, node, lease) : 0, lease);
    return node;
}

static int entry_reply(struct call *call, const struct host_status *status, bool is_new)
{
    struct fuse_entry entry;
    if (!entry_fill(call, call->names[0], status, is_new, &entry))
        return UV_ENOMEM;
    call_reply(call, &entry, sizeof entry);
    return 0;
}

/* Serves the look-up of a retry after ESTALE. It pins the file, because the host may replace it yet
 * again, and Linux would not try a third time. */
static int name_look_up_again(struct call *call)
{
    struct host_status status;
    struct folder_call host = {
        {.verb = FOLDER_PIN}, .name = call->names[0], .answer = &status, sizeof status};
    int result = node_call(call, call->node, NULL, &host);
    if (result == UV_ENOENT)
        call_end_retry(call);
    if (result < 0)
        return result;
    /* If the name has come to mean another file, Linux drops it and looks it up once more. */
    const struct node *known = nodes_find(&call->server->nodes, call->node->share, status.id);
    bool is_last = known && node_is_at(known, call->node, call->names[0]);
    struct fuse_entry entry;
    struct node *node = entry_fill(call, call->names[0], &status, false, &entry);
    if (!node || mode_is(status.mode, HOST_TYPE_FOLDER)) {
        file_close(host.opened);
    } else {
        node_pin(call, node, host.opened);
        node_note_contention(call, node);
        node->cache.attributes_until = 0;
        entry_set_leases(&entry, node_lease_name(call, node, 0), 0);
        if (is_last && !mode_is(status.mode, HOST_TYPE_LINK))
            call_end_retry(call);
    }
    if (node)
        call_reply(call, &entry, sizeof entry);
    return node ? 0 : UV_ENOMEM;
}

int fs_lookup(struct call *call)
{
    const char *name = call->names[0];
    if (call->node->id == FUSE_ROOT)
        return shares_look_up(call, name);
    if (call_is_retry(call))
        return name_look_up_again(call);
    struct host_status status;
    struct folder_call host = {
        {.verb = FOLDER_LOOK_UP}, .data = name, strlen(name) + 1, .answer = &status, sizeof status};
    int result = node_call(call, call->node, NULL, &host);
    return result < 0 ? result : status.error ?: entry_reply(call, &status, false);
}

static void node_forget(struct nodes *nodes, struct fuse_forgotten forgotten)
{
    struct node *node = numbering_find(&nodes->numbers, forgotten.node);
    if (!node)
        return;
    node->references -= min_u64(forgotten.lookups, node->references);
    if (!node->references)
        node->cache.name_until = node->cache.attributes_until = 0;
    nodes_collect(nodes, node);
}

int fs_forget(struct call *call)
{
    node_forget(&call->server->nodes,
                (struct fuse_forgotten){call->header.node, *(const uint64_t *)call->arguments});
    return 0;
}

int fs_batch_forget(struct call *call)
{
    struct fuse_forgotten forgotten;
    uint64_t at = sizeof call->header + 8;
    for (uint32_t left = *(const uint32_t *)call->arguments;
         left && at < FS_TRANSFER_MAX &&
         dma_list_read(call->request, at, &forgotten, sizeof forgotten) == sizeof forgotten;
         left--, at += sizeof forgotten)
        node_forget(&call->server->nodes, forgotten);
    return 0;
}

static int name_make(struct call *call, uint32_t mode, const char *target)
{
    struct host_status status;
    struct folder_call host = {{FOLDER_MAKE, .mode = mode, .owner = caller_of(call)},
                               .name = call->names[0],
                               .data = target,
                               target ? strlen(target) + 1 : 0,
                               .answer = &status,
                               sizeof status};
    int result = node_call(call, call->node, NULL, &host);
    if (result < 0)
        return result;
    node_note_write(call->node);
    return entry_reply(call, &status, true);
}

int fs_make(struct call *call)
{
    uint32_t mode = *(const uint32_t *)call->arguments;
    if (call->header.operation == FUSE_MKDIR)
        mode = HOST_TYPE_FOLDER | (mode & ~(uint32_t)HOST_TYPE_MASK);
    return name_make(call, mode, NULL);
}

int fs_symlink(struct call *call)
{
    return name_make(call, HOST_TYPE_LINK | 0777, call->names[1]);
}

int fs_readlink(struct call *call)
{
    struct folder_call host = {
        {.verb = FOLDER_READ_LINK}, .answer = call->server->scratch, FUSE_PATH_MAX - 1};
    int size = node_call(call, call->node, NULL, &host);
    if (size < 0)
        return size;
    call_reply(call, host.answer, (size_t)size);
    return 0;
}

/* Finds the other node of a link or rename. It must be in the same share, as one of two shares may
 * be read-only. */
static int second_node(const struct call *call, struct node **node)
{
    *node = numbering_find(&call->server->nodes.numbers, *(const uint64_t *)call->arguments);
    if (!*node || !(*node)->references)
        return HOST_ESTALE;
    return (*node)->share != call->node->share ? UV_EXDEV : 0;
}

int fs_link(struct call *call)
{
    struct node *existing;
    struct host_status status;
    struct folder_call host = {
        {.verb = FOLDER_LINK}, .name = call->names[0], .answer = &status, sizeof status};
    int result = second_node(call, &existing) ?: node_call(call, existing, call->node, &host);
    if (result < 0)
        return result;
    node_note_write(call->node);
    existing->cache.changed = 0;
    return entry_reply(call, &status, false);
}

static void name_note_removed(struct call *call, const struct node *folder, const char *name,
                              const struct host_status *before)
{
    struct nodes *nodes = &call->server->nodes;
    struct node *node = before->error ? NULL : nodes_find(nodes, folder->share, before->id);
    if (!node)
        return;
    node->cache.changed = 0;
    node->is_removed = before->links == 1 || mode_is(before->mode, HOST_TYPE_FOLDER);
    if (node->is_removed || node_is_at(node, folder, name)) {
        node->cache.name_until = 0;
        nodes_move(nodes, node, NULL, NULL);
    }
    if (node->is_removed) {
        /* Some file systems will give the next new file the same id. */
        nodes_set_file(nodes, node, (struct host_file_id){.inode = node->file.inode});
        node_release_owner(call->server, node);
    }
    nodes_collect(nodes, node);
}

int fs_remove(struct call *call)
{
    struct host_status before;
    uint32_t flags = call->header.operation == FUSE_RMDIR ? FOLDER_OF_FOLDER : 0;
    struct folder_call host = {
        {FOLDER_REMOVE, .flags = flags}, .name = call->names[0], .answer = &before, sizeof before};
    int result = node_call(call, call->node, NULL, &host);
    if (result < 0)
        return result;
    node_note_write(call->node);
    name_note_removed(call, call->node, call->names[0], &before);
    return 0;
}

struct place {
    struct node *folder;
    const char *name;
};

static void name_note_moved(struct call *call, struct place from, struct place to,
                            const struct host_status *before)
{
    struct fs_server *server = call->server;
    struct node *node = nodes_find(&server->nodes, from.folder->share, before->id);
    if (!node || node_is_share(node))
        return;
    node->cache.changed = 0;
    if (node->cache.has_owner && !(before->flags & HOST_HAS_OWNER))
        node_keep_owner(server, node, before, node->cache.owner);
    if (!node->parent || node_is_at(node, from.folder, from.name))
        nodes_move(&server->nodes, node, to.folder, to.name);
}

int fs_rename(struct call *call)
{
    const struct fuse_rename *rename = call->arguments;
    uint32_t flags = call->header.operation == FUSE_RENAME2 ? rename->flags : 0;
    if (flags & ~(uint32_t)(FUSE_RENAME_NO_REPLACE | FUSE_RENAME_EXCHANGE))
        return UV_EINVAL;
    struct place from = {call->node, call->names[0]}, to = {.name = call->names[1]};
    struct host_status before[2];
    struct folder_call host = {
        {FOLDER_RENAME, .flags = (flags & FUSE_RENAME_NO_REPLACE ? FOLDER_EXCLUSIVE : 0) |
                                 (flags & FUSE_RENAME_EXCHANGE ? FOLDER_EXCHANGE : 0)},
        .name = from.name,
        .data = to.name,
        strlen(to.name) + 1,
        .answer = before,
        sizeof before};
    int result = second_node(call, &to.folder) ?: node_call(call, from.folder, to.folder, &host);
    if (result < 0)
        return result;
    node_note_write(from.folder);
    node_note_write(to.folder);
    if (flags & FUSE_RENAME_EXCHANGE)
        name_note_moved(call, to, from, &before[1]);
    else if (!host_file_id_equal(before[0].id, before[1].id))
        name_note_removed(call, to.folder, to.name, &before[1]);
    name_note_moved(call, from, to, &before[0]);
    return 0;
}
