/* What a confined worker does by itself with a file that host/folder.h has opened. Besides these,
 * libuv reads, writes, truncates and closes it. Errors are as in that header. */
#pragma once

#include "host/folder.h"

/* How many of them a process may have open. */
unsigned host_shared_files_max(void);

/* All but the id's stamp. */
int host_file_status(uv_file file, struct host_status *status);

struct host_entry {
    const char *name;
    uint64_t inode;
    uint32_t type; /* HOST_TYPE_, or 0 if the host does not say */
};

/* Calls `found` for each name but "." and "..", until it returns other than 0, which is then the
 * result. A folder that was opened can be listed once. */
int host_file_list(uv_file folder, int (*found)(void *context, const struct host_entry *entry),
                   void *context);

/* Writes at the end in one piece, whoever else appends. Returns the bytes written. */
int host_file_append(uv_file file, const uv_buf_t *buffers, unsigned count);

/* Also for a folder, and for a file that is open only for reading. */
int host_file_sync(uv_file file, bool only_data);

/* `mode` is that of Linux's fallocate(). */
int host_file_allocate(uv_file file, uint32_t mode, uint64_t offset, uint64_t size);

/* The next hole or data from `offset` on, or UV_ENXIO. */
int64_t host_file_seek(uv_file file, uint64_t offset, bool to_hole);

/* Locks are advisory, belong to one opening of a file, and end when that is closed. Setting one
 * never waits: it fails with UV_EAGAIN. The numbers are Linux's. */
enum host_lock_type { HOST_LOCK_SHARED, HOST_LOCK_EXCLUSIVE, HOST_LOCK_NONE };

/* As flock(). `held` is what this opening has now; after a failure it has none. */
int host_file_lock_whole(uv_file file, enum host_lock_type held, enum host_lock_type wanted);

struct host_lock {
    uint64_t first, last; /* at most INT64_MAX, which stands for no end */
    uint32_t type;
};

/* Ranges in order, none overlapping. */
struct host_locks {
    struct host_lock *ranges;
    unsigned count;
};

/* As fcntl(F_OFD_SETLK): `change` takes this opening's locks from `before` to `after`. After a
 * failure it still has the former. */
int host_file_lock_range(uv_file file, struct host_lock change, const struct host_locks *before,
                         const struct host_locks *after);

/* Replaces `lock` by one in its way that is not among this opening's own, `held`; or sets its type
 * to HOST_LOCK_NONE. */
int host_file_find_lock(uv_file file, const struct host_locks *held, struct host_lock *lock);
