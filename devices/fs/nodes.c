#include "devices/fs/nodes.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static struct node **bucket_of(const struct nodes *nodes, uint64_t share, struct host_file_id file)
{
    return &nodes->buckets[XXH64(&file, sizeof file, share) % nodes->bucket_count];
}

static void bucket_add(struct nodes *nodes, struct node *node)
{
    if (!node->file.stamp)
        return;
    struct node **bucket = bucket_of(nodes, node->share, node->file);
    node->next_in_bucket = *bucket;
    *bucket = node;
}

static void bucket_remove(struct nodes *nodes, struct node *node)
{
    if (!node->file.stamp)
        return;
    struct node **link = bucket_of(nodes, node->share, node->file);
    while (*link != node)
        link = &(*link)->next_in_bucket;
    *link = node->next_in_bucket;
}

static bool buckets_rebuild(struct nodes *nodes)
{
    struct node **buckets = calloc(nodes->numbers.capacity, sizeof(struct node *));
    if (!buckets)
        return false;
    free(nodes->buckets);
    nodes->buckets = buckets;
    nodes->bucket_count = nodes->numbers.capacity;
    for (uint32_t id = 1; id <= nodes->numbers.end; id++) {
        struct node *node = numbering_find(&nodes->numbers, id);
        if (node)
            bucket_add(nodes, node);
    }
    return true;
}

static void node_free(struct node *node)
{
    if (node)
        free(node->name);
    free(node);
}

void nodes_free(struct nodes *nodes)
{
    for (uint32_t id = 1; id <= nodes->numbers.end; id++)
        node_free(numbering_find(&nodes->numbers, id));
    numbering_free(&nodes->numbers);
    free(nodes->buckets);
    *nodes = (struct nodes){0};
}

static struct node *node_create(struct nodes *nodes)
{
    struct node *node = calloc(1, sizeof *node);
    if (node && (node->id = numbering_add(&nodes->numbers, node, NODES_MAX))) {
        if (nodes->bucket_count == nodes->numbers.capacity || buckets_rebuild(nodes))
            return node;
        numbering_remove(&nodes->numbers, node->id);
    }
    free(node);
    return NULL;
}

bool nodes_reset(struct nodes *nodes)
{
    nodes_free(nodes);
    return node_create(nodes);
}

struct node *nodes_find(const struct nodes *nodes, uint64_t share, struct host_file_id file)
{
    struct node *node = *bucket_of(nodes, share, file);
    while (node && (node->share != share || !host_file_id_equal(node->file, file)))
        node = node->next_in_bucket;
    return node;
}

void nodes_set_file(struct nodes *nodes, struct node *node, struct host_file_id file)
{
    bucket_remove(nodes, node);
    node->file = file;
    bucket_add(nodes, node);
}

struct node *nodes_find_or_add(struct nodes *nodes, uint64_t share, struct host_file_id file)
{
    struct node *node = nodes_find(nodes, share, file);
    if (node)
        return node;
    node = node_create(nodes);
    if (node) {
        node->share = share;
        nodes_set_file(nodes, node, file);
    }
    return node;
}

void nodes_collect(struct nodes *nodes, struct node *node)
{
    while (node && node->id != FUSE_ROOT && !node->references && !node->children &&
           !node->handles && !node->pin && !node->keeps_owner) {
        struct node *parent = node->parent;
        if (parent)
            parent->children--;
        bucket_remove(nodes, node);
        numbering_remove(&nodes->numbers, node->id);
        node_free(node);
        node = parent;
    }
}

bool node_is_at(const struct node *node, const struct node *parent, const char *name)
{
    return node->parent == parent && strcmp(node->name, name) == 0;
}

static bool node_is_above(const struct node *node, const struct node *other)
{
    /* A damaged state may have a circle. */
    for (unsigned depth = 0; other && other != node && depth < FOLDER_PATH_MAX; depth++)
        other = other->parent;
    return other != NULL;
}

void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    /* A mount can show a folder inside itself. */
    if (parent && (node_is_at(node, parent, name) ||
                   ((node->children || node == parent) && node_is_above(node, parent))))
        return;
    struct node *former = node->parent;
    free(node->name);
    node->name = parent ? strdup(name) : NULL;
    node->parent = node->name ? parent : NULL;
    if (node->parent)
        node->parent->children++;
    if (former) {
        former->children--;
        nodes_collect(nodes, former);
    }
}

static char *path_prepend(char *start, const char *buffer, const char *name)
{
    size_t size = strlen(name);
    if ((size_t)(start - buffer) <= size)
        return NULL;
    start[-1] = start == buffer + FOLDER_PATH_MAX ? 0 : '/';
    return memcpy(start - 1 - size, name, size); /* NOLINT(bugprone-not-null-terminated-result) */
}

const char *node_path(const struct node *node, char buffer[FOLDER_PATH_MAX])
{
    char *end = buffer + FOLDER_PATH_MAX, *start = end;
    for (; start && node->parent && !node_is_share(node); node = node->parent)
        start = path_prepend(start, buffer, node->name);
    return !node->parent ? NULL : start == end ? "." : start;
}

static void cache_state(struct node_cache *cache, struct state *state)
{
    state_u64(state, 1, &cache->name_until);
    state_u64(state, 2, &cache->attributes_until);
    state_u64(state, 3, &cache->contents);
    state_u64(state, 4, &cache->changed);
    state_u64(state, 5, &cache->modified);
    state_u32(state, 6, &cache->owner.user);
    state_u32(state, 7, &cache->owner.group);
    state_bool(state, 8, &cache->has_owner);
    state_bool(state, 9, &cache->has_xattrs);
    state_bool(state, 10, &cache->is_locked);
    state_bool(state, 11, &cache->must_drop_pages);
}

/* The cache is saved only where it is needed: for most nodes, the guest will ask for everything
 * again before it uses them. */
static bool cache_matters(const struct node *node, uint64_t now)
{
    return now < node->cache.name_until || now < node->cache.attributes_until || node->handles ||
           node->is_removed || node->keeps_owner;
}

/* A parent may come after its child, so until all are loaded `children` holds the parent's id. */
static void node_state(void *now, void *item, uint32_t id, struct state *state)
{
    struct node *node = item;
    char name[FUSE_NAME_MAX + 1] = {0};
    uint32_t parent = node->parent ? node->parent->id : 0;
    uint8_t size = node->parent ? (uint8_t)strlen(node->name) : 0;
    if (size)
        memcpy(name, node->name, size);
    state_u32(state, 1, &parent);
    state_u8(state, 2, &size);
    state_bytes(state, 3, name, size);
    state_u64(state, 4, &node->share);
    state_u64(state, 5, &node->references);
    state_u64(state, 6, &node->file.inode);
    state_u64(state, 7, &node->file.stamp);
    state_u32(state, 8, &node->cache.mode);
    state_u64(state, 9, &node->cache.pages);
    if ((state_loading(state) || cache_matters(node, *(const uint64_t *)now)) &&
        state_enter(state, 10, 0)) {
        cache_state(&node->cache, state);
        state_bool(state, 12, &node->is_removed);
        state_bool(state, 13, &node->keeps_owner);
        state_leave(state);
    }
    if (!state_loading(state))
        return;
    node->id = id;
    node->children = parent;
    state_check(state,
                !parent || (id != FUSE_ROOT && host_name_check(name) == 0 &&
                            (node->name = strdup(name)) != NULL),
                "name of a shared file");
}

void nodes_state(struct nodes *nodes, uint64_t now, struct state *state)
{
    struct numbering *numbers = &nodes->numbers;
    if (state_loading(state))
        nodes_free(nodes);
    numbering_state(numbers, state, NODES_MAX, sizeof(struct node), node_state, &now);
    if (!state_loading(state) ||
        !state_check(state, numbering_find(numbers, FUSE_ROOT), "root of the shares"))
        return;
    for (uint32_t id = 1; id <= numbers->end; id++) {
        struct node *node = numbering_find(numbers, id);
        if (node && node->children) {
            node->parent = numbering_find(numbers, node->children);
            node->children = 0;
            state_check(state, node->parent, "folder of a shared file");
        }
    }
    for (uint32_t id = 1; id <= numbers->end; id++) {
        const struct node *node = numbering_find(numbers, id);
        if (node && node->parent)
            node->parent->children++;
    }
    state_check(state, buckets_rebuild(nodes), "amount of shared files");
}
