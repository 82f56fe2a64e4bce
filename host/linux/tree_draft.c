#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/limits.h>
#include <linux/magic.h>

#include "host/linux/tree_node.h"

enum { CHUNK = 65536 };

enum draft_place {
    DRAFT_UNNAMED,   /* in the destination's folder */
    DRAFT_TEMPORARY, /* there too, where the file system has no unnamed files */
    DRAFT_ELSEWHERE, /* as that folder takes no new file */
    DRAFT_DIRECT,    /* the destination itself, which is a stream */
};

struct tree_draft {
    struct tree_node file;
    int folder;
    const char *name;
    unsigned flags;
    enum draft_place place;
    bool is_replacing, is_over_file, ends_in_hole;
    uint64_t size;
};

static int bytes_write(int file, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(file, (const char *)data + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return -EIO;
        else if (errno == EAGAIN) /* a standard stream that another program made non-blocking */
            usleep(1000);
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

/* Opening standard output anew would fail for a socket, and undo the shell's `>>`. */
static int stream_open(int folder, const char *name)
{
    struct stat target, standard;
    if (fstatat(folder, name, &target, 0) < 0)
        return -1;
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (fstat(stream, &standard) == 0 && standard.st_dev == target.st_dev &&
            standard.st_ino == target.st_ino)
            return fcntl(stream, F_DUPFD_CLOEXEC, 0);
    return openat(folder, name, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC);
}

/* Naming an unnamed file takes either a privilege or /proc. */
static bool can_name_files(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = geteuid() == 0 || access("/proc/self/fd", F_OK) == 0;
    return answer;
}

static bool is_refusal(int result)
{
    return result == -EACCES || result == -EPERM || result == -EROFS || result == -ENOENT ||
           result == -EBUSY || result == -EXDEV;
}

static int file_create(struct tree_draft *draft)
{
    int flags = O_RDWR | O_CLOEXEC, file = -1;
    mode_t mode = draft->flags & TREE_DRAFT_CONTENTS && !draft->is_replacing ? 0666 : 0600;
    draft->place = DRAFT_UNNAMED;
    if (can_name_files())
        file = openat(draft->folder, ".", O_TMPFILE | flags, mode);
    if (file >= 0)
        return file;
    draft->place = DRAFT_TEMPORARY;
    const char *temporary = tree_temporary_begin(draft->folder);
    file = openat(draft->folder, temporary, O_CREAT | O_EXCL | flags, mode);
    if (file >= 0 || !draft->is_over_file || !is_refusal(-errno))
        return file;
    draft->place = DRAFT_ELSEWHERE;
    file = open("/var/tmp", O_TMPFILE | flags, 0600);
    return file >= 0 ? file : memfd_create("berth", MFD_CLOEXEC);
}

static bool is_stream(struct tree_node *folder, const char *name, const struct tree_status *old)
{
    return old->kind == TREE_SYMLINK ? tree_is_system_link(folder, name) : old->kind != TREE_FILE;
}

int tree_draft_open(struct tree_node *folder, const char *name, const struct tree_status *old,
                    unsigned flags, struct tree_draft **draft)
{
    *draft = NULL;
    struct tree_draft *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (struct tree_draft){.folder = folder->descriptor,
                                .name = name,
                                .flags = flags,
                                .place = DRAFT_DIRECT,
                                .is_replacing = old,
                                .is_over_file = old && old->kind == TREE_FILE};
    bool is_direct = old && flags & TREE_DRAFT_NAMED && is_stream(folder, name, old);
    made->file.descriptor = is_direct ? stream_open(made->folder, name) : file_create(made);
    int result = tree_outcome(made->file.descriptor);
    if (result < 0)
        tree_draft_close(made);
    else
        *draft = made;
    return result;
}

int tree_draft_write(struct tree_draft *draft, const void *data, size_t size)
{
    draft->size += size;
    draft->ends_in_hole = draft->ends_in_hole && !size;
    return bytes_write(draft->file.descriptor, data, size);
}

int tree_draft_skip(struct tree_draft *draft, uint64_t size)
{
    static char zeros[CHUNK];
    if (size > INT64_MAX - draft->size)
        return -EFBIG;
    if (draft->place != DRAFT_DIRECT) {
        draft->size += size;
        draft->ends_in_hole = true;
        return lseek(draft->file.descriptor, (off_t)draft->size, SEEK_SET) < 0 ? -EFBIG : 0;
    }
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < size; done += CHUNK)
        result = tree_draft_write(draft, zeros, size - done < CHUNK ? size - done : CHUNK);
    return result;
}

static int range_copy(int from, int to, uint64_t start, uint64_t end)
{
    char chunk[CHUNK];
    while (start < end) {
        ssize_t count = pread(from, chunk, end - start < CHUNK ? end - start : CHUNK, (off_t)start);
        if (count <= 0)
            return count < 0 ? -errno : -EIO;
        int result = bytes_write(to, chunk, (size_t)count);
        if (result < 0)
            return result;
        start += (uint64_t)count;
    }
    return 0;
}

/* Takes the room for the draft's data first, so that a full disk leaves the old contents. */
static int room_reserve(struct tree_draft *draft, int target)
{
    for (uint64_t end = 0; end < draft->size;) {
        int64_t start = tree_seek_data(&draft->file, end, draft->size, &end);
        if (start < 0)
            return (int)start;
        off_t size = (off_t)end - start;
        if (size && fallocate(target, FALLOC_FL_KEEP_SIZE, start, size) < 0)
            return errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? -errno : 0;
    }
    return 0;
}

static int contents_overwrite(struct tree_draft *draft, int target)
{
    int result = 0;
    for (uint64_t at = 0, end = 0; result == 0 && at < draft->size; at = end) {
        int64_t start = tree_seek_data(&draft->file, at, draft->size, &end);
        if (start < 0)
            return (int)start;
        off_t hole = start - (off_t)at;
        if (hole && fallocate(target, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, hole))
            start = (int64_t)at; /* so the hole is written as zeros */
        result = tree_outcome(lseek(target, start, SEEK_SET));
        if (result == 0)
            result = range_copy(draft->file.descriptor, target, (uint64_t)start, end);
    }
    return result < 0 ? result : tree_outcome(ftruncate(target, (off_t)draft->size));
}

/* Detects file systems such as /proc and /sys, whose files are the kernel's settings. */
static bool stores_nothing(int file)
{
    struct statfs system;
    return fstatfs(file, &system) == 0 && !system.f_blocks && system.f_type != TMPFS_MAGIC &&
           system.f_type != RAMFS_MAGIC && system.f_type != FUSE_SUPER_MAGIC;
}

static int file_overwrite(struct tree_draft *draft, struct tree_node *target,
                          const struct tree_attributes *attributes)
{
    int result = room_reserve(draft, target->descriptor);
    if (result < 0)
        return result;
    sigset_t all, before; /* a signal now would leave a mix of old and new contents */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    if (attributes) /* so that the new contents never have the old set-ID bits */
        result = tree_set_mode(target, attributes->mode);
    if (result == 0)
        result = contents_overwrite(draft, target->descriptor);
    if (result == 0 && attributes)
        result = tree_set_attributes(target, attributes);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result;
}

static int draft_overwrite(struct tree_draft *draft, const struct tree_attributes *attributes)
{
    int file = openat(draft->folder, draft->name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return -errno;
    int result = stores_nothing(file)
                     ? range_copy(draft->file.descriptor, file, 0, draft->size)
                     : file_overwrite(draft, &(struct tree_node){file}, attributes);
    int closing = tree_outcome(close(file));
    return result < 0 ? result : closing;
}

static bool extended_attributes_copy(int from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t size = flistxattr(from, names, sizeof names);
    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        if (!strcmp(name, "security.capability")) /* which any write removes */
            continue;
        ssize_t length = fgetxattr(from, name, value, sizeof value);
        if (length < 0 || fsetxattr(to, name, value, (size_t)length, 0) < 0)
            return false;
    }
    return true;
}

/* Gives the draft the old file's owner, mode and extended attributes. Returns false if it cannot,
 * or if the old file has other names. */
static bool draft_inherit(struct tree_draft *draft)
{
    int file = draft->file.descriptor;
    int old = openat(draft->folder, draft->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (old < 0)
        return false;
    struct stat status;
    bool ok = fstat(old, &status) == 0 && status.st_nlink == 1;
    ok = ok && fchown(file, status.st_uid, status.st_gid) == 0;
    (void)fremovexattr(file, "system.posix_acl_access"); /* from the folder's default, if any */
    ok = ok && extended_attributes_copy(old, file);
    ok = ok && fchmod(file, status.st_mode & ALLPERMS) == 0;
    close(old);
    return ok;
}

static int unnamed_link(const struct tree_draft *draft, const char *name)
{
    if (linkat(draft->file.descriptor, "", draft->folder, name, AT_EMPTY_PATH) == 0)
        return 0;
    if (errno != ENOENT && errno != EPERM)
        return -errno;
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", draft->file.descriptor);
    return tree_outcome(linkat(AT_FDCWD, path, draft->folder, name, AT_SYMLINK_FOLLOW));
}

static int draft_name(struct tree_draft *draft)
{
    if (draft->place == DRAFT_TEMPORARY) {
        /* A network file system reports a failed write only when a descriptor is closed. */
        int result = tree_outcome(close(dup(draft->file.descriptor)));
        return result < 0 ? result : tree_temporary_rename(draft->name);
    }
    int result = draft->is_replacing ? -EEXIST : unnamed_link(draft, draft->name);
    if (result != -EEXIST)
        return result;
    result = unnamed_link(draft, tree_temporary_begin(draft->folder));
    return result < 0 ? result : tree_temporary_rename(draft->name);
}

int tree_draft_commit(struct tree_draft *draft, const struct tree_attributes *attributes)
{
    int file = draft->file.descriptor;
    if (draft->place == DRAFT_DIRECT)
        return 0;
    if (draft->ends_in_hole && ftruncate(file, (off_t)draft->size) < 0)
        return -errno;
    if (draft->place == DRAFT_ELSEWHERE)
        return draft_overwrite(draft, attributes);
    if (draft->flags & TREE_DRAFT_CONTENTS && draft->is_over_file && !draft_inherit(draft))
        return draft_overwrite(draft, attributes);
    int result = attributes ? tree_set_attributes(&draft->file, attributes) : 0;
    if (result < 0)
        return result;
    if (draft->flags & TREE_DRAFT_NAMED && draft->is_over_file && fsync(file) && errno != EINVAL)
        return -errno;
    result = draft_name(draft);
    return draft->is_over_file && is_refusal(result) ? draft_overwrite(draft, attributes) : result;
}

void tree_draft_close(struct tree_draft *draft)
{
    if (!draft)
        return;
    if (draft->file.descriptor >= 0)
        close(draft->file.descriptor);
    tree_temporary_remove();
    free(draft);
}
