#include "host/shared_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <unistd.h>

#include "host/linux/folder_private.h"

enum { OPEN_FILES_MAX = 16384 };

unsigned host_shared_files_max(void)
{
    return OPEN_FILES_MAX;
}

int host_file_status(uv_file file, struct host_status *status)
{
    int failure = status_read_basic(file, "", status);
    if (!failure)
        attributes_read(file, "", status);
    return failure;
}

int host_file_list(uv_file folder, int (*found)(void *context, const struct host_entry *entry),
                   void *context)
{
    _Alignas(struct dirent64) char batch[32768];
    int size;
    while ((size = outcome(getdents64(folder, batch, sizeof batch))) > 0) {
        for (int at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(batch + at);
            at += entry->d_reclen;
            if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
                continue;
            int result = found(
                context, &(struct host_entry){entry->d_name, entry->d_ino, DTTOIF(entry->d_type)});
            if (result)
                return result;
        }
    }
    return size;
}

int host_file_append(uv_file file, const uv_buf_t *buffers, unsigned count)
{
    return outcome(pwritev2(file, (const struct iovec *)buffers, (int)count, 0, RWF_APPEND));
}

int host_file_sync(uv_file file, bool only_data)
{
    return outcome(only_data ? fdatasync(file) : fsync(file));
}

int host_file_allocate(uv_file file, uint32_t mode, uint64_t offset, uint64_t size)
{
    return outcome(fallocate(file, (int)mode, (off_t)offset, (off_t)size));
}

int64_t host_file_seek(uv_file file, uint64_t offset, bool to_hole)
{
    off_t found = lseek(file, (off_t)offset, to_hole ? SEEK_HOLE : SEEK_DATA);
    return found < 0 ? -errno : found;
}

int host_file_lock_whole(uv_file file, enum host_lock_type held, enum host_lock_type wanted)
{
    static const int operations[] = {LOCK_SH, LOCK_EX, LOCK_UN};
    (void)held;
    return outcome(flock(file, operations[wanted] | LOCK_NB));
}

static struct flock range_of(struct host_lock lock)
{
    return (struct flock){.l_type = (short)lock.type,
                          .l_start = (off_t)lock.first,
                          .l_len =
                              lock.last == INT64_MAX ? 0 : (off_t)(lock.last - lock.first + 1)};
}

int host_file_lock_range(uv_file file, struct host_lock change, const struct host_locks *before,
                         const struct host_locks *after)
{
    (void)before, (void)after;
    struct flock range = range_of(change);
    int failure = outcome(fcntl(file, F_OFD_SETLK, &range));
    return failure == UV_EACCES ? UV_EAGAIN : failure;
}

int host_file_find_lock(uv_file file, const struct host_locks *held, struct host_lock *lock)
{
    (void)held;
    struct flock range = range_of(*lock);
    if (fcntl(file, F_OFD_GETLK, &range) != 0)
        return -errno;
    *lock = (struct host_lock){
        .first = (uint64_t)range.l_start,
        .last = range.l_len ? (uint64_t)range.l_start + (uint64_t)range.l_len - 1 : INT64_MAX,
        .type = (uint32_t)range.l_type};
    return 0;
}
