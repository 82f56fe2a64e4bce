/* A user's disk file, opened together with the backing files under it. */
#pragma once

#include <jansson.h>

#include "devices/block/format.h"
#include "vmm/config.h"

enum { CHAIN_LIMIT = MACHINE_MAX_DISK_LAYERS };

struct chain {
    unsigned count;
    struct block_layer layers[CHAIN_LIMIT];
    bool is_own[CHAIN_LIMIT];
    bool is_in_use; /* set it first if a worker may be writing: only headers are then checked */
    uint64_t size;  /* as a guest sees it */
    /* One for each layer (daemon/store/identity.h): enough to open it again without trusting its
     * contents. */
    json_t *identities;
};

struct chain_source {
    const char *path;
    const char *format;        /* NULL to detect it */
    const char *allow_backing; /* the folder that backing files may be in; NULL allows none */
    bool writable;
    bool is_own; /* one of Berth's files, which needs no lock to be read */
};

/* These three add layers under those that a zeroed or open chain has. Close it even after a
 * failure. */
bool chain_open(struct chain *chain, const struct chain_source *source, struct error *error);

/* Ignores the backing file that the image names. */
bool chain_open_alone(struct chain *chain, const struct chain_source *source, struct error *error);

/* Fails if a file has changed. Relative names are in `folder`. `writable` is for the first. */
bool chain_reopen(struct chain *chain, json_t *identities, const char *folder, bool writable,
                  struct error *error);

const char *chain_path(const struct chain *chain, unsigned index);

/* Keeps other VMs from writing to any layer, and from using a written one. */
bool chain_lock(const struct chain *chain, bool writable, struct error *error);
bool chain_lock_layer(const struct chain *chain, unsigned index, bool is_written,
                      struct error *error);

void chain_close(struct chain *chain);

/* Opens a regular file or a block device; opening a pipe could block for ever. */
uv_file input_open(const char *path, int flags, uv_stat_t *status, struct error *error);
bool input_lock(uv_file file, const char *path, bool is_written, struct error *error);
