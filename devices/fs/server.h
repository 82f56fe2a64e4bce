/* A FUSE server whose root lists the shares; docs/shares.md says how it behaves. It is not
 * thread-safe, and blocks on the host's file system. */
#pragma once

#include <inttypes.h>

#include "devices/dma.h"

#define FS_SHARES_MAX 64
#define FS_WAITERS_MAX 512 /* half of a queue, so that other requests still get through */
#define FS_SHARE_NAME_FORMAT "%016" PRIx64
#define FS_SHARE_NAME_SIZE 17

/* The longest that anything stays in the guest's caches, in guest time. */
#define FS_CACHE_LIFE_NS UINT64_C(1130000000)

struct fs_share {
    uint64_t id; /* not 0; a restored guest keeps its files in the shares whose ids are the same */
    uv_file folder; /* for host_folder_call(), and the caller's to close */
    bool read_only;
};

/* A guest's thread that waits for a lock. */
struct fs_waiter {
    uint64_t request;
    uint32_t thread;
};

/* What the guest's agent needs to know. */
struct fs_news {
    /* A share's name is its id plus how often the host has put another folder in its place. */
    struct fs_share_name {
        uint64_t id, renewals;
    } shares[FS_SHARES_MAX];
    struct fs_waiter waiters[FS_WAITERS_MAX];
    unsigned share_count, waiter_count;
};

struct fs_server;

struct fs_server *fs_server_create(struct board *board); /* NULL when out of memory */
void fs_server_destroy(struct fs_server *server);

/* Whatever the guest has open in a share that is no longer listed goes stale. */
void fs_server_set_shares(struct fs_server *server, const struct fs_share *shares, unsigned count);

/* Whether it usually takes the host microseconds: it moves little data and waits for no drive. */
bool fs_request_is_brief(const struct dma_list *request, const struct dma_list *reply);

/* Sets `size` to that of the reply. False if the request has to be served again later: it waits for
 * a lock or for the guest's caches, or turned out to be slow although it had to be brief. */
bool fs_server_serve(struct fs_server *server, const struct dma_list *request,
                     const struct dma_list *reply, bool must_be_brief, uint32_t *size);

/* Whether, since the last call, a request has left news or chores, or may have ended a wait. */
bool fs_server_take_alert(struct fs_server *server);
void fs_server_read_news(const struct fs_server *server, struct fs_news *news);

/* Call after an alert or a restore, and then about once a second for as long as it returns true. */
bool fs_server_do_chores(struct fs_server *server);

/* A comparison of the guest's caches with the host's files. It starts zeroed. */
struct fs_check {
    uint32_t next_node;
    uint64_t current_at_ns; /* guest time from which the guest sees all changes before the start */
};

/* Does a little of it, and returns false once it is over. */
bool fs_server_check_caches(struct fs_server *server, struct fs_check *check);

/* Forgets the guest, but not the shares. */
void fs_server_reset(struct fs_server *server);
void fs_server_state(struct fs_server *server, struct state *state);
