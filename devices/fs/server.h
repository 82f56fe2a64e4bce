/* A FUSE server whose root lists the shares, each under the hexadecimal form of its id. It is not
 * thread-safe, and blocks on the host's file system. */
#pragma once

#include <inttypes.h>

#include "devices/dma.h"

#define FS_SHARES_MAX 64
#define FS_SHARE_NAME_FORMAT "%016" PRIx64
#define FS_SHARE_NAME_SIZE 17

struct fs_share {
    uint64_t id; /* not 0; a restored guest keeps its files in the shares whose ids are the same */
    uv_file folder; /* from host_folder_open(), and the caller's to close */
    bool read_only;
};

struct fs_server;

struct fs_server *fs_server_create(struct board *board); /* NULL when out of memory */
void fs_server_destroy(struct fs_server *server);

/* Whatever the guest has open in a share that is no longer listed goes stale. */
void fs_server_set_shares(struct fs_server *server, const struct fs_share *shares, unsigned count);

/* Whether it usually takes the host microseconds: it moves little data and waits for no drive. */
bool fs_request_is_brief(const struct dma_list *request, const struct dma_list *reply);

/* Returns the size of the reply. */
uint32_t fs_server_serve(struct fs_server *server, const struct dma_list *request,
                         const struct dma_list *reply);

/* Forgets the guest, but not the shares. */
void fs_server_reset(struct fs_server *server);
void fs_server_state(struct fs_server *server, struct state *state);
