/* Reads the status and the id of a file in a shared folder. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "host/linux/folder_private.h"

/* Linux 6.5's AT_HANDLE_FID: a handle that only tells files apart, which more file systems have. */
enum { HANDLE_ONLY_IDENTIFIES = 0x200 };
enum { HANDLE_OF_64_BITS = 0x81 };

static struct host_time time_of(struct statx_timestamp time)
{
    return (struct host_time){time.tv_sec, time.tv_nsec};
}

int status_read_basic(int file, const char *name, struct host_status *status)
{
    struct statx found;
    int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
    if (statx(file, name, flags, STATX_BASIC_STATS, &found) != 0)
        return -errno;
    *status = (struct host_status){.id.inode = found.stx_ino,
                                   .device = makedev(found.stx_dev_major, found.stx_dev_minor),
                                   .size = found.stx_size,
                                   .blocks = found.stx_blocks,
                                   .accessed = time_of(found.stx_atime),
                                   .modified = time_of(found.stx_mtime),
                                   .changed = time_of(found.stx_ctime),
                                   .mode = found.stx_mode,
                                   .links = found.stx_nlink};
    return 0;
}

/* FUSE's handle has the layout of a 64-bit inode number and a generation, but with a number that
 * lasts only as long as the host caches the file. */
static bool handle_lasts(const struct file_handle *handle, uint64_t inode)
{
    return handle->handle_type != HANDLE_OF_64_BITS ||
           memcmp(handle->f_handle, &inode, sizeof inode) == 0;
}

/* The stamp is a hash of the file's handle. An inode's number is reused at once, but its handle
 * also has a generation. A time of birth would be too coarse, and overlayfs changes it. */
int status_read_id(const struct folder *folder, int file, const char *name,
                   struct host_status *status)
{
    int failure = status_read_basic(file, name, status);
    if (failure)
        return failure;
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } found = {.handle.handle_bytes = MAX_HANDLE_SZ};
    int mount;
    failure = outcome(name_to_handle_at(file, name, &found.handle, &mount,
                                        AT_EMPTY_PATH | HANDLE_ONLY_IDENTIFIES));
    if (failure == UV_EINVAL)
        failure = outcome(name_to_handle_at(file, name, &found.handle, &mount, AT_EMPTY_PATH));
    if (failure == UV_ENOENT)
        return failure;
    /* Devices may be numbered anew at each boot, so the folder's own is left out. */
    uint64_t volume = status->device == folder->device ? 0 : status->device;
    size_t size =
        !failure && handle_lasts(&found.handle, status->id.inode) ? found.handle.handle_bytes : 0;
    uint64_t seed = volume << 16 ^ (status->mode & S_IFMT);
    status->id.stamp = XXH64(found.handle.f_handle, size, seed) | 1;
    return 0;
}
