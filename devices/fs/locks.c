/* A guest's locks are locks on the host, so that they hold among the host and all VMs.
 *
 * flock() belongs to a handle. Ranges belong to an owner, usually a process, for which the file is
 * opened separately. A saved VM holds no locks, and takes them again when it is restored. */
#include <stdlib.h>

#include "devices/fs/call.h"
#include "devices/fs/ranges.h"
#include "host/files.h"

enum { LOCK_OWNERS_MAX = 4096, OWNER_RANGES_MAX = 4096, RANGES_MAX = 1 << 20 };

struct lock_owner {
    uint32_t number, process;
    uint64_t id;
    struct lock_owner *next; /* among its node's */
    struct handle *handle;   /* the first that it used; closing that ends the owner */
    uv_file file;
    bool is_writable;
    struct host_locks locks;
};

static void owner_set_locks(struct fs_server *server, struct lock_owner *owner,
                            struct host_locks locks)
{
    server->locked_ranges += locks.count - (size_t)owner->locks.count;
    server->has_alert |= server->waiter_count != 0;
    free(owner->locks.ranges);
    owner->locks = locks;
}

/* Unlocks first: the file proxy may still have its copy of the descriptor, which would keep the
 * locks alive. */
static void owner_close_file(struct lock_owner *owner)
{
    if (owner->file >= 0 && owner->locks.count)
        host_file_lock_range(owner->file, (struct host_lock){0, INT64_MAX, HOST_LOCK_NONE},
                             &owner->locks, &(struct host_locks){0});
    file_close(owner->file);
    owner->file = -1;
}

static void owner_destroy(struct fs_server *server, struct lock_owner *owner)
{
    if (owner->handle) {
        struct lock_owner **link = &owner->handle->node->lock_owners;
        while (*link != owner)
            link = &(*link)->next;
        *link = owner->next;
    }
    owner_close_file(owner);
    owner_set_locks(server, owner, (struct host_locks){0});
    numbering_remove(&server->lock_owners, owner->number);
    free(owner);
}

static void owner_attach(struct lock_owner *owner, struct handle *handle)
{
    owner->handle = handle;
    owner->next = handle->node->lock_owners;
    handle->node->lock_owners = owner;
}

static struct lock_owner *owner_find(const struct node *node, uint64_t id)
{
    struct lock_owner *owner = node->lock_owners;
    while (owner && owner->id != id)
        owner = owner->next;
    return owner;
}

static struct lock_owner *owner_create(struct fs_server *server, struct handle *handle, uint64_t id)
{
    struct lock_owner *owner = malloc(sizeof *owner);
    uint32_t number = owner ? numbering_add(&server->lock_owners, owner, LOCK_OWNERS_MAX) : 0;
    if (!number) {
        free(owner);
        return NULL;
    }
    *owner = (struct lock_owner){.number = number, .id = id, .file = -1};
    owner_attach(owner, handle);
    return owner;
}

/* Opens the owner's file, or opens it again for writing, and puts the owner's locks on it. One that
 * was open only for reading has only shared locks, which both openings can hold for a moment. */
static int owner_open_file(struct call *call, struct lock_owner *owner, bool is_writable)
{
    if (owner->file >= 0 && (owner->is_writable || !is_writable))
        return 0;
    uv_file file =
        node_open(call, owner->handle->node, FOLDER_READ | (is_writable ? FOLDER_WRITE : 0));
    if (file < 0)
        return file;
    struct host_lock *ranges = owner->locks.ranges;
    for (unsigned i = 0; i < owner->locks.count; i++) {
        int result = host_file_lock_range(file, ranges[i], &(struct host_locks){ranges, i},
                                          &(struct host_locks){ranges, i + 1});
        if (result < 0) {
            file_close(file);
            return result;
        }
    }
    owner_close_file(owner);
    owner->file = file;
    owner->is_writable = is_writable;
    return 0;
}

static int owner_get(struct call *call, struct handle *handle, struct lock_owner **owner)
{
    uint64_t id = ((const struct fuse_lock *)call->arguments)->owner;
    *owner = owner_find(call->node, id) ?: owner_create(call->server, handle, id);
    return *owner ? owner_open_file(call, *owner, handle->access != 0) : HOST_ENOLCK;
}

static int range_lock(struct call *call, struct handle *handle, struct host_lock change)
{
    struct fs_server *server = call->server;
    const struct fuse_lock *lock = call->arguments;
    if (change.type == HOST_LOCK_NONE && !owner_find(call->node, lock->owner))
        return 0;
    struct lock_owner *owner;
    int failure = owner_get(call, handle, &owner);
    if (failure)
        return failure;
    struct host_locks after;
    if (!ranges_apply(&owner->locks, change, &after))
        return HOST_ENOLCK;
    if (after.count > owner->locks.count &&
        (after.count > OWNER_RANGES_MAX || server->locked_ranges >= RANGES_MAX))
        failure = HOST_ENOLCK;
    failure = failure ?: host_file_lock_range(owner->file, change, &owner->locks, &after);
    if (failure) {
        free(after.ranges);
        return failure;
    }
    owner_set_locks(server, owner, after);
    owner->process = lock->range.process ?: owner->process;
    return 0;
}

static int whole_lock(struct fs_server *server, struct handle *handle, uint32_t type)
{
    if (handle->lock == type)
        return 0;
    int failure = host_file_lock_whole(handle->file, handle->lock, type);
    server->has_alert |= handle->lock != HOST_LOCK_NONE && server->waiter_count;
    handle->lock = failure ? HOST_LOCK_NONE : type;
    return failure;
}

/* A process that takes a lock must see what the last holder wrote. From now on the file gets no
 * leases, so the guest asks before each read whether it has changed. A stale lease that the guest
 * already has must end first. */
static int contents_refresh(struct call *call, const struct handle *handle)
{
    struct node *node = call->node;
    struct host_status status;
    node->cache.is_locked = true;
    if (host_file_status(handle->file, &status) != 0)
        return 0;
    if (node_has_stale_lease(node, &status, call->now))
        return FS_LATER;
    node->cache.must_drop_pages |= !node_renew_pages(node, &status);
    return 0;
}

static int lock_parse(struct call *call, struct handle **handle, struct host_lock *wanted)
{
    const struct fuse_lock *lock = call->arguments;
    *wanted = (struct host_lock){lock->range.first, lock->range.last, lock->range.type};
    if (wanted->type > HOST_LOCK_NONE || wanted->first > wanted->last || wanted->last > INT64_MAX)
        return UV_EINVAL;
    return handle_find(call, lock->handle, handle);
}

int fs_setlk(struct call *call)
{
    const struct fuse_lock *lock = call->arguments;
    struct handle *handle;
    struct host_lock wanted;
    int failure = lock_parse(call, &handle, &wanted);
    if (!failure)
        failure = lock->flags & FUSE_LOCK_WHOLE_FILE ? whole_lock(call->server, handle, wanted.type)
                                                     : range_lock(call, handle, wanted);
    if (failure == UV_EAGAIN && call->header.operation == FUSE_SETLKW)
        return waiter_wait(call);
    return failure || wanted.type == HOST_LOCK_NONE ? failure : contents_refresh(call, handle);
}

/* Returns the guest process that holds the lock, or 0 if the holder is outside this guest. */
static uint32_t holder_find(const struct node *node, const struct lock_owner *asker,
                            struct host_lock lock)
{
    for (const struct lock_owner *owner = node->lock_owners; owner; owner = owner->next) {
        for (unsigned i = 0; owner != asker && i < owner->locks.count; i++) {
            const struct host_lock *range = &owner->locks.ranges[i];
            if (range->first <= lock.last && lock.first <= range->last && range->type == lock.type)
                return owner->process;
        }
    }
    return 0;
}

int fs_getlk(struct call *call)
{
    struct handle *handle;
    struct lock_owner *owner;
    struct host_lock lock;
    int failure = lock_parse(call, &handle, &lock);
    failure = failure ?: owner_get(call, handle, &owner);
    failure = failure ?: host_file_find_lock(owner->file, &owner->locks, &lock);
    if (failure)
        return failure;
    struct fuse_range reply = {lock.first, lock.last, lock.type,
                               holder_find(call->node, owner, lock)};
    call_reply(call, &reply, sizeof reply);
    return 0;
}

/* Comes with each close(), which ends all of that process's ranges in the file. */
int fs_flush(struct call *call)
{
    struct lock_owner *owner =
        owner_find(call->node, ((const struct fuse_flush *)call->arguments)->lock_owner);
    if (owner)
        owner_destroy(call->server, owner);
    return 0;
}

void locks_release(struct fs_server *server, struct handle *handle)
{
    if (handle->file >= 0)
        whole_lock(server, handle, HOST_LOCK_NONE);
    handle->has_lost_lock |= handle->lock != HOST_LOCK_NONE;
    handle->lock = HOST_LOCK_NONE;
    for (struct lock_owner *owner = handle->node->lock_owners, *next; owner; owner = next) {
        next = owner->next;
        if (owner->handle == handle)
            owner_destroy(server, owner);
    }
}

/* The process still believes that it holds the lock, so its further use of the handle must fail. */
static void handle_lose_lock(struct fs_server *server, struct handle *handle)
{
    handle_close_file(server, handle);
    handle->has_lost_lock = true;
}

void locks_retake(struct call *call)
{
    struct fs_server *server = call->server;
    for (uint32_t id = 1; id <= server->handles.end; id++) {
        struct handle *handle = numbering_find(&server->handles, id);
        if (!handle || handle->lock == HOST_LOCK_NONE)
            continue;
        uint32_t type = handle->lock;
        handle->lock = HOST_LOCK_NONE;
        if (handle->file < 0 || whole_lock(server, handle, type) != 0)
            handle_lose_lock(server, handle);
    }
    for (uint32_t number = 1; number <= server->lock_owners.end; number++) {
        struct lock_owner *owner = numbering_find(&server->lock_owners, number);
        if (owner && owner->locks.count && owner_open_file(call, owner, owner->is_writable) != 0)
            handle_lose_lock(server, owner->handle);
    }
}

static void ranges_state(struct fs_server *server, struct lock_owner *owner, struct state *state)
{
    uint32_t count = owner->locks.count;
    state_u32(state, 5, &count);
    if (state_loading(state)) {
        bool fits = count <= OWNER_RANGES_MAX && server->locked_ranges <= RANGES_MAX;
        struct host_lock *ranges = fits ? calloc(count + 1, sizeof *ranges) : NULL;
        if (!state_check(state, ranges, "amount of locks on a shared file")) {
            free(ranges);
            return;
        }
        owner_set_locks(server, owner, (struct host_locks){ranges, count});
    }
    for (uint32_t i = 0; i < count && state_enter(state, 6, i); i++) {
        state_u64(state, 1, &owner->locks.ranges[i].first);
        state_u64(state, 2, &owner->locks.ranges[i].last);
        state_u32(state, 3, &owner->locks.ranges[i].type);
        state_leave(state);
    }
    state_check(state, ranges_are_valid(&owner->locks), "lock on a shared file");
}

static void owner_state(void *context, void *item, uint32_t number, struct state *state)
{
    struct fs_server *server = context;
    struct lock_owner *owner = item;
    uint32_t handle_id = owner->handle ? owner->handle->id : 0;
    if (state_loading(state))
        *owner = (struct lock_owner){.number = number, .file = -1};
    state_u32(state, 1, &handle_id);
    state_u64(state, 2, &owner->id);
    state_u32(state, 3, &owner->process);
    state_bool(state, 4, &owner->is_writable);
    ranges_state(server, owner, state);
    if (!state_loading(state))
        return;
    struct handle *handle = numbering_find(&server->handles, handle_id);
    if (state_check(state, handle && handle->node, "locked shared file") && handle)
        owner_attach(owner, handle);
    else
        owner_destroy(server, owner);
}

void locks_state(struct fs_server *server, struct state *state)
{
    numbering_state(&server->lock_owners, state, LOCK_OWNERS_MAX, sizeof(struct lock_owner),
                    owner_state, server);
}
