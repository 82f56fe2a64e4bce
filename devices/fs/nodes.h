/* The files that the guest knows by number. A node is only a name under its parent and holds
 * nothing open, so the table can be saved, and means the same in another process. */
#pragma once

#include "devices/fs/fuse.h"
#include "devices/fs/numbering.h"

#define NODES_MAX (1 << 22)

struct node {
    uint32_t id;
    uint32_t children;
    struct node *parent; /* NULL for the root, and once its name is gone */
    struct node *next_in_bucket;
    char *name;
    uint64_t share;
    uint64_t references; /* the guest's look-ups */
    uint64_t inode;      /* on the host when last seen, or 0 */
    struct handle *handles;
};

struct nodes {
    struct numbering numbers;
    struct node **buckets;
    uint32_t bucket_count;
};

/* A zeroed table is empty. This leaves it with only the root; false when out of memory. */
bool nodes_reset(struct nodes *nodes);
void nodes_free(struct nodes *nodes);

struct node *nodes_find(const struct nodes *nodes, const struct node *parent, const char *name);
struct node *nodes_add(struct nodes *nodes, struct node *parent, const char *name);

/* Gives a node a new name, or with a NULL parent none. It may be freed if nothing refers to it. */
void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name);

/* Frees the node, and then its ancestors, if nothing refers to them any more. */
void nodes_collect(struct nodes *nodes, struct node *node);

/* The path of `name` in `node`, or of the node itself, from its share's folder. NULL if the node
 * has lost its name or the path is too long. */
const char *node_path(const struct node *node, const char *name, char buffer[FUSE_PATH_MAX]);

bool node_name_is_valid(const char *name);
void nodes_state(struct nodes *nodes, struct state *state);
