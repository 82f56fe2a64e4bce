/* What the guest may cache, and for how long.
 *
 * virtio-fs has no way to take a name or attributes back from a guest. So each node remembers what
 * the guest was told and until when, and whoever needs the present state waits out the leases that
 * have become wrong. That a name does not exist is never cached. */
#include <stdlib.h>
#include <xxhash.h>

#include "devices/bytes.h"
#include "devices/fs/call.h"

#define LEASE FS_SECOND
#define CONTENTION_LIFE (5 * FS_SECOND)

/* A guest counts from when it reads the reply, and rounds up to its clock's ticks. */
#define LEASE_END(now, lease) ((now) + (lease) + (lease) / 10 + 30 * FS_MS)
_Static_assert(LEASE_END(0, LEASE) == FS_CACHE_LIFE_NS, "server.h says how long caches live");

/* Changes that are closer than this may get the same time stamp. */
enum { STAMP_STEP_MS = 50, WHOLE_SECONDS_STEP_MS = 2000 };

enum { BLOCK_SIZE_HINT = 128 * 1024 }; /* programs size their buffers by it */
enum { CHECKS_AT_ONCE = 32 };

static uint64_t time_hash(struct host_time time, uint64_t seed)
{
    return XXH64(&time, sizeof time, seed) | 1;
}

static uint64_t contents_hash(const struct host_status *status)
{
    return time_hash(status->modified, status->size);
}

static bool cache_differs(const struct node *node, const struct host_status *status)
{
    const struct node_cache *cache = &node->cache;
    bool has_owner = status->flags & HOST_HAS_OWNER;
    if (has_owner && (!cache->has_owner || cache->owner.user != status->owner.user ||
                      cache->owner.group != status->owner.group))
        return true;
    return cache->mode != status->mode ||
           (cache->contents && cache->contents != contents_hash(status)) ||
           (cache->changed && cache->changed != time_hash(status->changed, status->links));
}

bool node_has_stale_lease(const struct node *node, const struct host_status *status, uint64_t now)
{
    return now < node->cache.attributes_until && cache_differs(node, status);
}

void node_note_write(struct node *node)
{
    node->cache.contents = node->cache.changed = 0;
}

void node_note_contention(const struct call *call, struct node *node)
{
    node->cache.contended_until = call->now + CONTENTION_LIFE;
}

/* All shares are one device to the guest, so the host's device becomes part of the number. It is
 * left out for the first, since old 32-bit programs refuse large numbers. */
uint64_t fs_inode_number(const struct fs_server *server, const struct host_status *status)
{
    const uint32_t odd = 0x9e3779b1;
    uint64_t device = status->device ^ server->first_device;
    return status->id.inode ^ (uint64_t)((uint32_t)(device ^ device >> 32) * odd) << 32;
}

static uint64_t lease_note(struct call *call, uint64_t lease)
{
    uint64_t end = lease ? LEASE_END(call->now, lease) : 0;
    call->server->leases_until = max_u64(call->server->leases_until, end);
    return end;
}

static void attributes_fill(struct fuse_attributes *attributes, const struct fs_server *server,
                            const struct host_status *status, struct host_owner owner)
{
    *attributes = (struct fuse_attributes){
        .inode = fs_inode_number(server, status),
        .size = status->size,
        .blocks = status->blocks,
        .accessed = (uint64_t)status->accessed.seconds,
        .modified = (uint64_t)status->modified.seconds,
        .changed = (uint64_t)status->changed.seconds,
        .accessed_ns = (uint32_t)status->accessed.nanoseconds,
        .modified_ns = (uint32_t)status->modified.nanoseconds,
        .changed_ns = (uint32_t)status->changed.nanoseconds,
        .mode = status->mode,
        .links = status->links,
        .user = owner.user,
        .group = owner.group,
        .block_size = BLOCK_SIZE_HINT,
    };
}

uint64_t node_show(struct call *call, struct node *node, const struct host_status *status,
                   struct fuse_attributes *attributes)
{
    struct node_cache *cache = &node->cache;
    /* A file that somebody else is changing gets no lease, as each new command in the guest would
     * have to wait for the stale lease to end. */
    if (cache->contents && !mode_is(status->mode, HOST_TYPE_FOLDER) && cache_differs(node, status))
        node_note_contention(call, node);
    bool may_keep = node_show_owner(call, node, status);
    may_keep = may_keep && !cache->is_locked && call->now >= cache->contended_until;
    attributes_fill(attributes, call->server, status, cache->owner);

    /* Only a new time makes a guest drop the pages of a file that it has open. */
    struct host_time modified = status->modified;
    if (cache->must_drop_pages && cache->modified == time_hash(modified, 0))
        attributes->modified_ns = (uint32_t)(modified.nanoseconds ^= 1);
    cache->must_drop_pages = false;
    cache->modified = time_hash(modified, 0);

    cache->mode = status->mode;
    cache->contents = contents_hash(status);
    cache->changed = time_hash(status->changed, status->links);
    cache->has_xattrs = status->flags & HOST_HAS_ATTRIBUTES;
    cache->attributes_until = lease_note(call, may_keep ? LEASE : 0);
    return may_keep ? LEASE : 0;
}

/* With no lease at all, the guest would forget the file's pages whenever it closes it. */
uint64_t node_lease_name(struct call *call, struct node *node, uint64_t attributes_lease)
{
    uint64_t lease = attributes_lease ?: mode_is(node->cache.mode, HOST_TYPE_FILE) ? 1 : 0;
    node->cache.name_until = lease_note(call, lease);
    return lease;
}

static bool time_is_settled(struct host_time time)
{
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    if (time.seconds < now.tv_sec - 10 || time.seconds > now.tv_sec + 10)
        return true;
    int64_t age_ms =
        (now.tv_sec - time.seconds) * 1000 + (now.tv_usec - time.nanoseconds / 1000) / 1000;
    return llabs(age_ms) > (time.nanoseconds ? STAMP_STEP_MS : WHOLE_SECONDS_STEP_MS);
}

/* The version includes the change time, because programs can set the other times back. */
bool node_renew_pages(struct node *node, const struct host_status *status)
{
    uint64_t version = time_hash(status->changed, contents_hash(status));
    bool is_current = node->cache.pages == version;
    node->cache.pages = is_current || time_is_settled(status->changed) ? version : 0;
    return is_current;
}

/* Returns the end of the node's leases that are wrong, or 0. */
static uint64_t node_check(struct fs_server *server, const struct node *node, uint64_t now)
{
    const struct node_cache *cache = &node->cache;
    struct host_status status;
    struct folder_call host = {{.verb = FOLDER_STATUS}, .answer = &status, sizeof status};
    uint64_t name_until = 0;
    if (node_call_in_place(server, node, NULL, &host) < 0) {
        name_until = cache->name_until;
        if (node_descriptor(node) < 0 || host_file_status(node_descriptor(node), &status) != 0)
            return max_u64(name_until, node->is_removed ? 0 : cache->attributes_until);
    }
    return max_u64(name_until,
                   node_has_stale_lease(node, &status, now) ? cache->attributes_until : 0);
}

bool fs_server_check_caches(struct fs_server *server, struct fs_check *check)
{
    restore_finish(server);
    if (!check->next_node) {
        for (unsigned i = 0; i < server->share_count; i++)
            share_refresh(server, &server->shares[i], &(struct host_status){0});
        check->next_node = FUSE_ROOT + 1;
    }
    uint64_t now = board_now_ns(server->board), end = check->current_at_ns;
    for (unsigned checks = 0; checks < CHECKS_AT_ONCE;) {
        end = max_u64(end, server->unchecked_until);
        uint64_t settled = max_u64(now, end); /* leases that end before then do not matter */
        if (check->next_node > server->nodes.numbers.end || server->leases_until <= settled) {
            check->current_at_ns = end;
            return false;
        }
        const struct node *node = numbering_find(&server->nodes.numbers, check->next_node++);
        if (node && max_u64(node->cache.name_until, node->cache.attributes_until) > settled &&
            share_find(server, node->share)) {
            end = max_u64(end, node_check(server, node, now));
            checks++;
        }
    }
    check->current_at_ns = end;
    return true;
}
