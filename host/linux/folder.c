#include "host/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

uv_file host_folder_open(const char *path, struct error *error)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        error_set(error, "file_unavailable", "cannot open the folder %s: %s", path,
                  strerror(errno));
    return folder;
}

static int outcome(long result)
{
    return result < 0 ? -errno : (int)result;
}

static int open_beneath(int folder, const char *path, int flags, unsigned mode)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC | O_NOFOLLOW,
                           .mode = flags & O_CREAT ? mode : 0,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return outcome(syscall(SYS_openat2, folder, path, &how, sizeof how));
}

/* A place's parent and last name, for calls that cannot confine a whole path themselves. */
struct entry {
    int parent; /* or the error */
    const char *name;
};

static struct entry entry_open(struct host_place place)
{
    const char *slash = strrchr(place.path, '/'), *name = slash ? slash + 1 : place.path;
    char parent[PATH_MAX] = ".";
    if (!strcmp(name, ".."))
        return (struct entry){UV_EXDEV, name};
    if (name - place.path > PATH_MAX)
        return (struct entry){UV_ENAMETOOLONG, name};
    if (slash)
        *(char *)mempcpy(parent, place.path, (size_t)(slash - place.path)) = 0;
    return (struct entry){open_beneath(place.folder, parent, O_PATH | O_DIRECTORY, 0), name};
}

/* Returns the outcome of a call that was just made on the entry, or else why it would not open. */
static int entry_close(struct entry entry, long result)
{
    if (entry.parent < 0)
        return entry.parent;
    int status = outcome(result);
    close(entry.parent);
    return status;
}

int host_file_stat(uv_file file, uv_stat_t *status)
{
    uv_fs_t request;
    int result = uv_fs_fstat(NULL, &request, file, NULL);
    *status = request.statbuf;
    return result;
}

int host_place_stat(struct host_place place, uv_stat_t *status)
{
    int file = open_beneath(place.folder, place.path, O_PATH, 0);
    if (file < 0)
        return file;
    int result = host_file_stat(file, status);
    close(file);
    return result;
}

uv_file host_place_open(struct host_place place, int flags, unsigned mode)
{
    /* Merely opening a device can set it off. */
    uv_stat_t status;
    if (!host_place_stat(place, &status) && !S_ISREG(status.st_mode))
        return flags & O_EXCL ? UV_EEXIST : S_ISDIR(status.st_mode) ? UV_EISDIR : UV_EPERM;
    return open_beneath(place.folder, place.path, flags | O_NONBLOCK | O_NOCTTY, mode);
}

int host_place_list(struct host_place place, int (*found)(void *context, const char *name),
                    void *context)
{
    int folder = open_beneath(place.folder, place.path, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0)
        return folder;
    DIR *listing = fdopendir(folder);
    if (!listing) {
        close(folder);
        return UV_ENOMEM;
    }
    int status = 0;
    while (!status) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            status = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = found(context, entry->d_name);
    }
    closedir(listing);
    return status;
}

int host_place_make(struct host_place place, unsigned mode)
{
    struct entry entry = entry_open(place);
    return entry_close(entry, S_ISDIR(mode) ? mkdirat(entry.parent, entry.name, mode & ALLPERMS)
                                            : mknodat(entry.parent, entry.name, mode, 0));
}

int host_place_make_symlink(struct host_place place, const char *target)
{
    struct entry entry = entry_open(place);
    return entry_close(entry, symlinkat(target, entry.parent, entry.name));
}

int host_place_read_symlink(struct host_place place, char *target, size_t size)
{
    struct entry entry = entry_open(place);
    return entry_close(entry, readlinkat(entry.parent, entry.name, target, size));
}

int host_place_remove(struct host_place place, bool is_folder)
{
    struct entry entry = entry_open(place);
    return entry_close(entry, unlinkat(entry.parent, entry.name, is_folder ? AT_REMOVEDIR : 0));
}

int host_place_rename(struct host_place from, struct host_place to, bool replace)
{
    struct entry old = entry_open(from), new = entry_open(to);
    int status = entry_close(
        new, renameat2(old.parent, old.name, new.parent, new.name, replace ? 0 : RENAME_NOREPLACE));
    return entry_close(old, 0) ?: status;
}

int host_place_link(struct host_place from, struct host_place to)
{
    struct entry old = entry_open(from), new = entry_open(to);
    int status = entry_close(new, linkat(old.parent, old.name, new.parent, new.name, 0));
    return entry_close(old, 0) ?: status;
}

int host_place_set_mode(struct host_place place, unsigned mode)
{
    struct entry entry = entry_open(place);
    return entry_close(entry, fchmodat(entry.parent, entry.name, mode, AT_SYMLINK_NOFOLLOW));
}

static struct timespec time_or_omit(const uv_timespec_t *time)
{
    return time ? (struct timespec){time->tv_sec, time->tv_nsec} : (struct timespec){0, UTIME_OMIT};
}

int host_place_set_times(struct host_place place, const uv_timespec_t *accessed,
                         const uv_timespec_t *modified)
{
    struct timespec times[] = {time_or_omit(accessed), time_or_omit(modified)};
    struct entry entry = entry_open(place);
    return entry_close(entry, utimensat(entry.parent, entry.name, times, AT_SYMLINK_NOFOLLOW));
}

int host_folder_space(uv_file folder, uv_statfs_t *space)
{
    struct statfs found;
    if (fstatfs(folder, &found))
        return -errno;
    *space = (uv_statfs_t){.f_bsize = (uint64_t)found.f_frsize,
                           .f_blocks = found.f_blocks,
                           .f_bfree = found.f_bfree,
                           .f_bavail = found.f_bavail,
                           .f_files = found.f_files,
                           .f_ffree = found.f_ffree};
    return 0;
}
