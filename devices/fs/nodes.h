/* The files that the guest knows by number. A node is a file of the host, known by its id. Its
 * parent and name only say where it was last seen. It holds nothing open, so the table can be
 * saved, and means the same in another process. */
#pragma once

#include "devices/fs/fuse.h"
#include "devices/fs/numbering.h"
#include "host/folder.h"

#define NODES_MAX (1 << 22)

/* What the guest has cached of a node. Times are the guest's; see leases.c. */
struct node_cache {
    uint64_t name_until, attributes_until;
    uint64_t contents; /* a hash of size and modification time; 0 once the guest has dropped them */
    uint64_t changed;  /* likewise, of change time and link count */
    uint64_t modified; /* a hash of the time by which the guest judges its pages */
    uint64_t pages;    /* the version that those are of, or 0 if that is not certain */
    uint32_t mode;
    struct host_owner owner;
    bool has_owner, has_xattrs;
    bool is_locked, must_drop_pages;
    uint64_t contended_until; /* somebody else is changing it */
};

struct node {
    uint32_t id;
    uint32_t children;
    struct node *parent; /* NULL for the root, and while no name is known */
    char *name;
    struct node *next_in_bucket;
    uint64_t share;
    struct host_file_id file; /* zeros if it can never be looked up again */
    uint64_t references;      /* the guest's look-ups */
    struct handle *handles;
    struct lock_owner *lock_owners;
    struct pin *pin;
    bool is_removed;  /* by the guest */
    bool is_lost;     /* a search has failed */
    bool keeps_owner; /* the host cannot store its owner, so `cache` does, and the node stays */
    struct node_cache cache;
    uint64_t shown_at, disputed_until; /* see owners.c */
};

struct nodes {
    struct numbering numbers;
    struct node **buckets;
    uint32_t bucket_count;
};

/* A zeroed table is empty. This leaves it with only the root; false when out of memory. */
bool nodes_reset(struct nodes *nodes);
void nodes_free(struct nodes *nodes);

struct node *nodes_find(const struct nodes *nodes, uint64_t share, struct host_file_id file);
struct node *nodes_find_or_add(struct nodes *nodes, uint64_t share, struct host_file_id file);
void nodes_set_file(struct nodes *nodes, struct node *node, struct host_file_id file);

/* Notes where a node is, or with a NULL parent that this is unknown. Its former ancestors are freed
 * if nothing refers to them. */
void nodes_move(struct nodes *nodes, struct node *node, struct node *parent, const char *name);

/* Frees the node, and then its ancestors, if nothing refers to them any more. */
void nodes_collect(struct nodes *nodes, struct node *node);

bool node_is_at(const struct node *node, const struct node *parent, const char *name);

static inline bool node_is_share(const struct node *node)
{
    return node->parent && node->parent->id == FUSE_ROOT;
}

/* The node's path from its share's folder; NULL if it has none, or one that is too long. */
const char *node_path(const struct node *node, char buffer[FOLDER_PATH_MAX]);

void nodes_state(struct nodes *nodes, uint64_t now, struct state *state);
