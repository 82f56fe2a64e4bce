/* What the server's parts share. Results below zero are errors, as in host/folder.h. */
#pragma once

#include "devices/fs/nodes.h"
#include "devices/fs/server.h"
#include "host/shared_file.h"

#define FS_HANDLES_MAX 16384
#define FS_TRANSFER_MAX (1 << 20)

#define FS_MS UINT64_C(1000000)
#define FS_SECOND (1000 * FS_MS)

/* Returned in place of an error, to have the request served again later. The first attempt must not
 * have done anything that is unsafe to repeat. */
enum { FS_LATER = -100000 };

enum { FS_PINS = 64, FS_RETRIES = 64 };

struct share {
    struct fs_share given;
    uint64_t renewals;
    struct host_file_id root; /* zeros until the guest has seen it */
};

struct listing {
    char *text;   /* the names, each with a terminator */
    char **names; /* in order */
    size_t size, capacity, count;
};

struct handle {
    uint32_t id;
    struct node *node;
    struct handle *next, **link; /* among its node's */
    uint32_t access;             /* FUSE_OPEN_WRITE_ONLY, FUSE_OPEN_READ_WRITE or 0 */
    uv_file file;  /* -1 for a folder, and if it could not be opened after a restore */
    uint32_t lock; /* on the whole file */
    bool has_lost_lock;
    struct listing listing;
};

struct pin {
    struct node *node; /* NULL if free */
    uv_file file;
    uint64_t until;
};

/* The guest's users who look at files that have no recorded owner; see owners.c. */
struct viewers {
    uint32_t latest, former, leased;
    uint64_t former_at, leases_until, shared_until;
    uint64_t window_end;
    unsigned window_count;
    unsigned kept_owners;
};

struct fs_server {
    struct board *board;
    struct share shares[FS_SHARES_MAX];
    unsigned share_count;
    bool can_map_direct, is_just_restored, has_alert;
    bool has_first_device;
    uint64_t first_device;

    struct nodes nodes;
    struct numbering handles, lock_owners;
    size_t listed_bytes, locked_ranges;

    uint64_t leases_until;    /* when the last lease ends */
    uint64_t unchecked_until; /* likewise, for leases that no node remembers */
    struct viewers viewers;

    struct retry {
        uint32_t thread;
        uint64_t until;
    } retries[FS_RETRIES];
    struct pin pins[FS_PINS];
    unsigned next_pin;
    uint64_t searches_paid_at; /* host time */

    struct waiter {
        struct fs_waiter who;
        bool is_interrupted;
    } waiters[FS_WAITERS_MAX];
    unsigned waiter_count;

    struct dma_list slice;
    char paths[2][FOLDER_PATH_MAX];
    _Alignas(struct host_status) char scratch[FOLDER_DATA_MAX];
};

struct call {
    struct fs_server *server;
    uint64_t now; /* guest time */
    bool must_be_brief;
    struct fuse_request_header header;
    struct node *node;
    const struct dma_list *request, *reply;
    const void *arguments; /* the operation's fixed part */
    const char *names[2];  /* the strings that follow it */
    uint32_t reply_size;
};

typedef int fs_operation(struct call *call);

void call_reply(struct call *call, const void *data, size_t size);

static inline struct host_owner caller_of(const struct call *call)
{
    return (struct host_owner){call->header.user, call->header.group};
}

static inline bool mode_is(uint32_t mode, uint32_t type)
{
    return (mode & HOST_TYPE_MASK) == type;
}

/* shares.c */

struct share *share_find(struct fs_server *server, uint64_t id);
void share_name(const struct share *share, char name[FS_SHARE_NAME_SIZE]);

/* The status of the share's folder. If the host has replaced that, the share gets a new name. */
int share_refresh(struct fs_server *server, struct share *share, struct host_status *status);

/* The node of the share's folder, which is added if need be; or NULL. */
struct node *share_node(struct fs_server *server, struct share *share);
int shares_look_up(struct call *call, const char *name);
void shares_state(struct fs_server *server, struct state *state);

/* locate.c: calls to the host. They fill in the subject, and `other` unless that is NULL. */

/* Tries only the paths where the nodes were last seen. */
int node_call_in_place(struct fs_server *server, const struct node *node, const struct node *other,
                       struct folder_call *host);
int node_call_by_file(struct fs_server *server, const struct node *node, uv_file file,
                      struct folder_call *host);

/* These also reach a node that the host has moved or removed. */
int node_call(struct call *call, struct node *node, struct node *other, struct folder_call *host);
int node_status(struct call *call, struct node *node, struct host_status *status);

/* Returns a file that the caller closes, or an error. */
uv_file node_open(struct call *call, struct node *node, uint32_t flags);

/* Linux answers ESTALE by looking up the whole path again, once. This returns that error, and
 * notes that the thread is on its second try until call_end_retry(). */
int call_ask_for_retry(struct call *call);
bool call_is_retry(const struct call *call);
void call_end_retry(struct call *call);

/* Keeps a file from FOLDER_PIN for a second, so that the rest of a second try cannot fail. */
void node_pin(struct call *call, struct node *node, uv_file file);
bool pins_release(struct fs_server *server, uint64_t now); /* true if some are left */

/* search.c: looks for a node in its share, and notes where it is. */
bool node_search(struct fs_server *server, struct node *node);

/* leases.c; a lease is in nanoseconds. */

/* Fills in the attributes for a reply, and returns how long the guest may cache them. */
uint64_t node_show(struct call *call, struct node *node, const struct host_status *status,
                   struct fuse_attributes *attributes);
uint64_t node_lease_name(struct call *call, struct node *node, uint64_t attributes_lease);

/* The guest has changed the file, and has dropped what it knew of its size and times. */
void node_note_write(struct node *node);

/* Somebody else is changing the file, so it gets no leases for a while. */
void node_note_contention(const struct call *call, struct node *node);

bool node_has_stale_lease(const struct node *node, const struct host_status *status, uint64_t now);

/* Whether the guest's pages of the file are current. If not, the caller has it drop them. */
bool node_renew_pages(struct node *node, const struct host_status *status);

uint64_t fs_inode_number(const struct fs_server *server, const struct host_status *status);

/* owners.c */

/* FS_LATER while the guest's caches may show another user as the owner. */
int viewer_admit(struct call *call);

/* Sets the owner in the node's cache, and returns whether the guest may keep that. */
bool node_show_owner(struct call *call, struct node *node, const struct host_status *status);

/* After a call that should have left the file with `owner`. */
int node_keep_owner(struct fs_server *server, struct node *node, const struct host_status *status,
                    struct host_owner owner);
void node_release_owner(struct fs_server *server, struct node *node);

/* Answers the guest's question for a file's access control list; returns the size. */
int node_read_acl(const struct call *call, void *acl);
void viewers_state(struct fs_server *server, struct state *state);

/* names.c */

/* The node for what the host found at `name` in the call's node, with a reference for the guest.
 * An empty name is none. `is_new` says that the caller has just made the file. */
struct node *entry_fill(struct call *call, const char *name, const struct host_status *status,
                        bool is_new, struct fuse_entry *entry);
void entry_set_leases(struct fuse_entry *entry, uint64_t name, uint64_t attributes);

/* handles.c */

/* Takes over the file. Returns the handle's number. */
int handle_create(struct fs_server *server, struct node *node, uv_file file, uint32_t access);
void handle_destroy(struct fs_server *server, struct handle *handle);
void handle_close_file(struct fs_server *server, struct handle *handle);
uint32_t access_flags(uint32_t access); /* FOLDER_READ and FOLDER_WRITE */

/* Finds a handle of the call's node, with its file open. */
int handle_find(struct call *call, uint64_t id, struct handle **handle);
int handle_open_file(struct call *call, struct handle *handle);

/* A file that a handle or a pin already has open for the node, or -1. */
uv_file node_descriptor(const struct node *node);
void handles_state(struct fs_server *server, struct state *state);

/* listing.c */

void listing_clear(struct fs_server *server, struct listing *listing);
void listing_state(struct fs_server *server, struct listing *listing, struct state *state);

/* locks.c */

void locks_release(struct fs_server *server, struct handle *handle);
void locks_retake(struct call *call);
void locks_state(struct fs_server *server, struct state *state);

/* waiters.c */

/* Returns FS_LATER, or why the call cannot go on waiting for its lock. */
int waiter_wait(struct call *call);
void waiter_leave(struct call *call);
void waiter_interrupt(struct fs_server *server, uint64_t request);

/* restore.c: before anything else is done with a loaded state. */
void restore_finish(struct fs_server *server);

fs_operation fs_lookup, fs_forget, fs_batch_forget, fs_make, fs_symlink, fs_link, fs_remove,
    fs_rename, fs_readlink;
fs_operation fs_getattr, fs_setattr, fs_statfs;
fs_operation fs_getxattr, fs_listxattr, fs_setxattr, fs_removexattr;
fs_operation fs_open, fs_create, fs_read, fs_write, fs_fsync, fs_fallocate, fs_lseek, fs_release;
fs_operation fs_opendir, fs_readdirplus, fs_fsyncdir;
fs_operation fs_getlk, fs_setlk, fs_flush;
