/* Who owns a file in the guest.
 *
 * What a guest has made or given away has its owner noted on the host. Any other file belongs to
 * whoever looks at it. But the guest has one cache for all its users, so such a file is leased only
 * to a user who is busy and alone, and the next user waits until those leases have ended. */
#include "devices/bytes.h"
#include "devices/fs/call.h"

#define WINDOW FS_SECOND
#define SHARING_LIFE (10 * FS_SECOND)
#define DISPUTE_LIFE (100 * FS_MS)

enum { BUSY_COUNT = 64 }; /* files shown in one window */
enum { KEPT_OWNERS_MAX = NODES_MAX / 4 };

int viewer_admit(struct call *call)
{
    struct viewers *viewers = &call->server->viewers;
    uint32_t user = call->header.user;
    if (user != viewers->latest) {
        /* Users who take turns would otherwise wait for each other again and again. */
        if (user == viewers->former && call->now < viewers->former_at + SHARING_LIFE)
            viewers->shared_until = call->now + SHARING_LIFE;
        viewers->former = viewers->latest;
        viewers->former_at = call->now;
        viewers->latest = user;
        viewers->window_count = 0;
    }
    return user != viewers->leased && call->now < viewers->leases_until ? FS_LATER : 0;
}

static bool viewer_lease(struct call *call)
{
    struct viewers *viewers = &call->server->viewers;
    uint32_t user = call->header.user;
    if (call->now >= viewers->window_end) {
        viewers->window_end = call->now + WINDOW;
        viewers->window_count = 0;
    }
    if (user != viewers->latest || call->now < viewers->shared_until ||
        (user != viewers->leased && call->now < viewers->leases_until) ||
        ++viewers->window_count <= BUSY_COUNT)
        return false;
    viewers->leased = user;
    viewers->leases_until = call->now + FS_CACHE_LIFE_NS;
    return true;
}

bool node_show_owner(struct call *call, struct node *node, const struct host_status *status)
{
    struct node_cache *cache = &node->cache;
    if (status->flags & HOST_HAS_OWNER) {
        node_release_owner(call->server, node);
        cache->owner = status->owner;
    }
    cache->has_owner = status->flags & HOST_HAS_OWNER || node->keeps_owner;
    if (cache->has_owner)
        return true;
    if (cache->owner.user != call->header.user && call->now < node->shown_at + DISPUTE_LIFE)
        node->disputed_until = call->now + DISPUTE_LIFE;
    node->shown_at = call->now;
    cache->owner = caller_of(call);
    return viewer_lease(call);
}

int node_keep_owner(struct fs_server *server, struct node *node, const struct host_status *status,
                    struct host_owner owner)
{
    if (!(status->flags & HOST_HAS_OWNER) && !node->keeps_owner) {
        if (server->viewers.kept_owners >= KEPT_OWNERS_MAX)
            return UV_ENOSPC;
        server->viewers.kept_owners++;
        node->keeps_owner = true;
    }
    node->cache.owner = owner;
    node->cache.has_owner = true;
    return 0;
}

void node_release_owner(struct fs_server *server, struct node *node)
{
    server->viewers.kept_owners -= node->keeps_owner;
    node->keeps_owner = false;
}

/* Shares have no ACLs, but Linux asks for one whenever a user is not the owner that it has cached.
 * That is how the server hears of a new user who would otherwise use only the cache.
 *
 * Two users' requests may also cross, so that one is checked against the other's answer. An entry
 * for the caller then gives it the rights that it would have had. */
int node_read_acl(const struct call *call, void *acl)
{
    enum { VERSION = 2, OWNER = 0x01, USER = 0x02, GROUP = 0x04, MASK = 0x10, OTHERS = 0x20 };
    const struct node *node = call->node;
    if (node->cache.has_owner || call->header.user == 0 || call->now >= node->disputed_until ||
        call->now >= call->server->viewers.shared_until)
        return HOST_ENODATA;
    uint16_t own = node->cache.mode >> 6 & 7, group = node->cache.mode >> 3 & 7;
    const struct {
        uint32_t version;
        struct {
            uint16_t tag, rights;
            uint32_t id;
        } entries[5];
    } list = {VERSION,
              {{OWNER, own, UINT32_MAX},
               {USER, own, call->header.user},
               {GROUP, group, UINT32_MAX},
               {MASK, own | group, UINT32_MAX},
               {OTHERS, node->cache.mode & 7, UINT32_MAX}}};
    memcpy(acl, &list, sizeof list);
    return sizeof list;
}

void viewers_state(struct fs_server *server, struct state *state)
{
    struct viewers *viewers = &server->viewers;
    state_u32(state, 1, &viewers->leased);
    state_u64(state, 2, &viewers->leases_until);
    if (!state_loading(state))
        return;
    viewers->latest = viewers->former = viewers->leased;
    viewers->kept_owners = 0;
    for (uint32_t id = 1; id <= server->nodes.numbers.end; id++) {
        const struct node *node = numbering_find(&server->nodes.numbers, id);
        viewers->kept_owners += node && node->keeps_owner;
    }
}
