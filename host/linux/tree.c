#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <linux/magic.h>

#include "host/linux/tree_node.h"

const char *tree_error_text(int result)
{
    return strerror(-result);
}

static int node_of(int descriptor, struct tree_node **node)
{
    *node = NULL;
    if (descriptor < 0)
        return -errno;
    *node = malloc(sizeof **node);
    if (!*node) {
        close(descriptor);
        return -ENOMEM;
    }
    (*node)->descriptor = descriptor;
    return 0;
}

static int folders_make(const char *path)
{
    char *part = strdup(path);
    int result = part ? 0 : -ENOMEM;
    for (size_t end = 0; result == 0 && path[end];) {
        end += strspn(path + end, "/");
        end += strcspn(path + end, "/");
        part[end] = '\0';
        if (mkdir(part, 0777) < 0 && errno != EEXIST)
            result = -errno;
        part[end] = path[end];
    }
    free(part);
    return result;
}

int tree_open_path(const char *path, bool create, struct tree_node **folder)
{
    int result = node_of(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), folder);
    if (result != -ENOENT || !create)
        return result;
    result = folders_make(path);
    return result < 0 ? result : tree_open_path(path, false, folder);
}

void tree_close(struct tree_node *node)
{
    if (node)
        close(node->descriptor);
    free(node);
}

static enum tree_kind kind_of(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG: return TREE_FILE;
    case S_IFDIR: return TREE_FOLDER;
    case S_IFLNK: return TREE_SYMLINK;
    case S_IFIFO: return TREE_FIFO;
    case S_IFSOCK: return TREE_SOCKET;
    default: return TREE_DEVICE;
    }
}

static int status_get(int descriptor, const char *name, int flags, struct tree_status *status)
{
    struct stat found;
    if (fstatat(descriptor, name, &found, flags) < 0)
        return -errno;
    *status = (struct tree_status){
        .kind = kind_of(found.st_mode),
        .attributes = {found.st_mode & ALLPERMS,
                       {found.st_atim.tv_sec, (uint32_t)found.st_atim.tv_nsec},
                       {found.st_mtim.tv_sec, (uint32_t)found.st_mtim.tv_nsec}},
        .id = {found.st_dev, found.st_ino},
        .size = (uint64_t)found.st_size,
        .stored_size = (uint64_t)found.st_blocks * 512,
        .has_other_names = found.st_nlink > 1 && !S_ISDIR(found.st_mode),
    };
    return 0;
}

int tree_stat_at(struct tree_node *folder, const char *name, bool follow,
                 struct tree_status *status)
{
    return status_get(folder->descriptor, name, follow ? 0 : AT_SYMLINK_NOFOLLOW, status);
}

int tree_stat(struct tree_node *node, struct tree_status *status)
{
    return status_get(node->descriptor, "", AT_EMPTY_PATH, status);
}

bool tree_is_system_link(struct tree_node *folder, const char *name)
{
    struct stat link, here, devices, root;
    struct statfs system;
    if (fstatat(folder->descriptor, name, &link, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISLNK(link.st_mode))
        return false;
    if (fstatfs(folder->descriptor, &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
        return true;
    if (fstat(folder->descriptor, &here) < 0 || stat("/dev", &devices) < 0 || stat("/", &root) < 0)
        return false;
    /* In a chroot, /dev may be an ordinary folder. */
    return here.st_dev == devices.st_dev &&
           (devices.st_dev != root.st_dev || here.st_ino == devices.st_ino);
}

int tree_open(struct tree_node *folder, const char *name, enum tree_kind kind, bool follow,
              struct tree_node **node)
{
    int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | (follow ? 0 : O_NOFOLLOW);
    if (kind == TREE_FOLDER)
        flags |= O_DIRECTORY;
    if (kind == TREE_FILE)
        flags |= O_NONBLOCK; /* for files like /proc/kmsg, which wait rather than end */
    return node_of(openat(folder->descriptor, name, flags), node);
}

int tree_list(struct tree_node *folder, struct tree_names *names)
{
    _Alignas(struct dirent64) char entries[32768];
    ssize_t size;
    while ((size = getdents64(folder->descriptor, entries, sizeof entries)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int result = tree_names_add(names, entry->d_name);
            if (result < 0)
                return result;
            at += entry->d_reclen;
        }
    }
    return tree_outcome(size);
}

int64_t tree_read(struct tree_node *file, void *data, size_t size)
{
    ssize_t count = TEMP_FAILURE_RETRY(read(file->descriptor, data, size));
    return count < 0 ? -errno : count;
}

int tree_read_link(struct tree_node *folder, const char *name, char target[TREE_TARGET_LIMIT])
{
    ssize_t size = readlinkat(folder->descriptor, name, target, TREE_TARGET_LIMIT);
    if (size < 0)
        return -errno;
    if (size == TREE_TARGET_LIMIT)
        return -ENAMETOOLONG;
    target[size] = '\0';
    return 0;
}

int64_t tree_seek_data(struct tree_node *file, uint64_t offset, uint64_t size, uint64_t *end)
{
    *end = size;
    off_t start = lseek(file->descriptor, (off_t)offset, SEEK_DATA);
    if (start < 0 && errno != ENXIO)
        return (int64_t)offset; /* it knows of no holes, and has not moved */
    if (start < 0 || (uint64_t)start > size)
        start = (off_t)size;
    off_t hole = lseek(file->descriptor, start, SEEK_HOLE);
    if (hole > start && (uint64_t)hole < size)
        *end = (uint64_t)hole;
    return lseek(file->descriptor, start, SEEK_SET) < 0 ? -errno : start;
}

int tree_make_folder(struct tree_node *folder, const char *name)
{
    return tree_outcome(mkdirat(folder->descriptor, name, 0700));
}

int tree_set_mode_at(struct tree_node *folder, const char *name, uint32_t mode)
{
    return tree_attribute_outcome(fchmodat(folder->descriptor, name, mode, AT_SYMLINK_NOFOLLOW));
}

int tree_set_mode(struct tree_node *folder, uint32_t mode)
{
    return tree_attribute_outcome(fchmod(folder->descriptor, mode));
}

static struct timespec timespec_of(struct tree_time time)
{
    return (struct timespec){time.seconds, time.nanoseconds};
}

int tree_set_attributes(struct tree_node *folder, const struct tree_attributes *attributes)
{
    struct timespec times[] = {timespec_of(attributes->accessed),
                               timespec_of(attributes->modified)};
    int result = tree_attribute_outcome(futimens(folder->descriptor, times));
    return result < 0 ? result : tree_set_mode(folder, attributes->mode);
}

static int times_set_at(struct tree_node *folder, const char *name,
                        const struct tree_attributes *attributes)
{
    struct timespec times[] = {timespec_of(attributes->accessed),
                               timespec_of(attributes->modified)};
    return tree_attribute_outcome(utimensat(folder->descriptor, name, times, AT_SYMLINK_NOFOLLOW));
}

/* Gives the temporary file its name if all has gone well so far, and otherwise removes it. */
static int temporary_finish(int result, const char *name)
{
    if (result == 0)
        result = tree_temporary_rename(name);
    tree_temporary_remove();
    return result;
}

int tree_make_symlink(struct tree_node *folder, const char *name, const char *target,
                      bool is_to_folder __attribute__((unused)),
                      const struct tree_attributes *attributes)
{
    const char *temporary = tree_temporary_begin(folder->descriptor);
    int result = tree_outcome(symlinkat(target, folder->descriptor, temporary));
    if (result == 0)
        result = times_set_at(folder, temporary, attributes);
    return temporary_finish(result, name);
}

int tree_make_special(struct tree_node *folder, const char *name, enum tree_kind kind,
                      const struct tree_attributes *attributes)
{
    const char *temporary = tree_temporary_begin(folder->descriptor);
    mode_t type = kind == TREE_FIFO ? S_IFIFO : S_IFSOCK;
    mode_t mask = umask(0); /* a chmod that follows no link would need /proc */
    int result = tree_outcome(mknodat(folder->descriptor, temporary, type | attributes->mode, 0));
    umask(mask);
    if (result == 0)
        result = times_set_at(folder, temporary, attributes);
    return temporary_finish(result, name);
}

int tree_make_hard_link(struct tree_node *from_folder, const char *from_name,
                        struct tree_node *folder, const char *name)
{
    int from = from_folder->descriptor, to = folder->descriptor;
    int result = tree_outcome(linkat(from, from_name, to, name, 0));
    if (result != -EEXIST)
        return result;
    result = tree_outcome(linkat(from, from_name, to, tree_temporary_begin(to), 0));
    return temporary_finish(result, name);
}
