#include "devices/fs/nodes.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static struct node **bucket_of(const struct nodes *nodes, const struct node *parent,
                               const char *name)
{
    return &nodes->buckets[XXH64(name, strlen(name), (uintptr_t)parent) % nodes->bucket_count];
}

static void bucket_add(struct nodes *nodes, struct node *node)
{
    struct node **bucket = bucket_of(nodes, node->parent, node->name);
    node->next_in_bucket = *bucket;
    *bucket = node;
}

static void bucket_remove(struct nodes *nodes, struct node *node)
{
    struct node **link = bucket_of(nodes, node->parent, node->name);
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
        if (node && node->parent)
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

struct node *nodes_find(const struct nodes *nodes, const struct node *parent, const char *name)
{
    struct node *node = *bucket_of(nodes, parent, name);
    while (node && (node->parent != parent || strcmp(node->name, name) != 0))
        node = node->next_in_bucket;
    return node;
}

/* Returns the former parent. A node whose name cannot be stored is left without one. */
static struct node *node_rename(struct nodes *nodes, struct node *node, struct node *parent,
                                const char *name)
{
    struct node *former = node->parent;
    if (former) {
        bucket_remove(nodes, node);
        former->children--;
    }
    free(node->name);
    node->name = parent ? strdup(name) : NULL;
    node->parent = node->name ? parent : NULL;
    if (node->parent) {
        parent->children++;
        bucket_add(nodes, node);
    }
    return former;
}

struct node *nodes_add(struct nodes *nodes, struct node *parent, const char *name)
{
    struct node *node = node_create(nodes);
    if (node) {
        node->share = parent->share;
        node_rename(nodes, node, parent, name);
    }
    return node;
}

void nodes_collect(struct nodes *nodes, struct node *node)
{
    while (node && node->id != FUSE_ROOT && !node->references && !node->children &&
           !node->handles) {
        struct node *parent = node_rename(nodes, node, NULL, NULL);
        numbering_remove(&nodes->numbers, node->id);
        node_free(node);
        node = parent;
    }
}

void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
    /* Held, as the node may be among its former parent's ancestors if the host moved things. */
    node->children++;
    nodes_collect(nodes, node_rename(nodes, node, parent, name));
    node->children--;
    nodes_collect(nodes, node);
}

static char *path_prepend(char *start, const char *buffer, const char *name)
{
    size_t size = strlen(name);
    if ((size_t)(start - buffer) <= size)
        return NULL;
    start[-1] = start == buffer + FUSE_PATH_MAX ? 0 : '/';
    return memcpy(start - 1 - size, name, size); /* NOLINT(bugprone-not-null-terminated-result) */
}

const char *node_path(const struct node *node, const char *name, char buffer[FUSE_PATH_MAX])
{
    char *end = buffer + FUSE_PATH_MAX, *start = name ? path_prepend(end, buffer, name) : end;
    for (; start && node->parent && node->parent->id != FUSE_ROOT; node = node->parent)
        start = path_prepend(start, buffer, node->name);
    return !node->parent ? NULL : start == end ? "." : start;
}

bool node_name_is_valid(const char *name)
{
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

/* A parent may come after its child, so until all are loaded `children` holds the parent's id. */
static void node_state(void *context __attribute__((unused)), void *item, uint32_t id,
                       struct state *state)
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
    if (!state_loading(state))
        return;
    node->id = id;
    node->children = parent;
    state_check(state,
                !parent || (id != FUSE_ROOT && node_name_is_valid(name) &&
                            (node->name = strdup(name)) != NULL),
                "name of a shared file");
}

void nodes_state(struct nodes *nodes, struct state *state)
{
    struct numbering *numbers = &nodes->numbers;
    if (state_loading(state))
        nodes_free(nodes);
    numbering_state(numbers, state, NODES_MAX, sizeof(struct node), node_state, NULL);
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
