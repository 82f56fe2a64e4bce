/* What the server's operations share. Each returns 0 or a libuv error code. */
#pragma once

#include "devices/fs/nodes.h"
#include "devices/fs/server.h"
#include "host/folder.h"

#define FS_HANDLES_MAX 16384
#define FS_TRANSFER_MAX (1 << 20)

/* How long the guest may go without asking whether the host has changed a file. */
#define FS_CACHE_S 1

/* Guests cannot make programs on the host that run with the service's rights. */
#define FS_MODE_ALLOWED 01777

enum { FS_STALE = -116 }; /* Linux's ESTALE, which libuv lacks */

struct listing {
    char **names;
    size_t count, capacity, bytes;
};

struct handle {
    uint32_t id;
    struct node *node;
    struct handle *next, **link; /* among its node's */
    uint32_t access;             /* FUSE_OPEN_WRITE_ONLY, FUSE_OPEN_READ_WRITE or 0 */
    uv_file file;                /* -1 for a folder, and from a restore until its first use */
    struct listing listing;
};

struct fs_server {
    struct board *board;
    struct fs_share shares[FS_SHARES_MAX];
    unsigned share_count;
    struct nodes nodes;
    struct numbering handles;
    size_t listed_bytes;
    struct dma_list slice;
};

struct call {
    struct fs_server *server;
    struct fuse_request_header header;
    struct node *node;
    const struct dma_list *request, *reply;
    const void *arguments; /* the operation's fixed part */
    const char *names[2];  /* the strings that follow it */
    uint32_t reply_size;
};

/* A place on the host, with the storage for its path. */
struct location {
    struct host_place place;
    char buffer[FUSE_PATH_MAX];
};

const struct fs_share *fs_share_find(const struct fs_server *server, uint64_t id);

/* Finds `name` in `node`, or the node itself if that is NULL. */
int fs_locate(const struct fs_server *server, const struct node *node, const char *name,
              struct location *location);

void call_reply(struct call *call, const void *data, size_t size);

/* Looks a name up in the call's node, which gives the guest a reference to what it finds. */
int call_look_up(struct call *call, const char *name, struct fuse_entry *entry);

int handle_create(struct fs_server *server, struct node *node, uv_file file, uint32_t access);
void handle_destroy(struct fs_server *server, struct handle *handle);
void handle_close_file(struct handle *handle);
struct handle *node_open_handle(const struct node *node); /* one that has a file, or NULL */
void handles_state(struct fs_server *server, struct state *state);
void listing_clear(struct fs_server *server, struct listing *listing);

/* The open file behind a handle's number, or an error. */
uv_file handle_file(struct fs_server *server, uint64_t id);

typedef int fs_operation(struct call *call);

fs_operation fs_lookup, fs_forget, fs_batch_forget, fs_make, fs_symlink, fs_link, fs_remove,
    fs_rename, fs_readlink;
fs_operation fs_getattr, fs_setattr, fs_statfs;
fs_operation fs_open, fs_create, fs_read, fs_write, fs_fsync, fs_release;
fs_operation fs_opendir, fs_readdirplus;

void fs_attributes_fill(struct fuse_attributes *attributes, const uv_stat_t *status,
                        const struct call *call);
