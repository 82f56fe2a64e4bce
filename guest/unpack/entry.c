/* Makes one entry of a layer, with its owner, mode, extended attributes and times. */
#include "guest/unpack/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static bool contents_write(struct archive *archive, int file, int64_t size)
{
    const void *block;
    size_t count;
    la_int64_t offset = 0, end = 0;
    int result;
    while ((result = archive_read_data_block(archive, &block, &count, &offset)) == ARCHIVE_OK) {
        errno = ENOSPC; /* for a short write */
        if (count && pwrite(file, block, count, offset) != (ssize_t)count)
            return false;
        end = count ? offset + (la_int64_t)count : end;
    }
    errno = EBADMSG;
    return result == ARCHIVE_EOF && (end == size || ftruncate(file, size) == 0);
}

static bool file_create(struct archive *archive, struct archive_entry *entry, int folder,
                        const char *name)
{
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        return false;
    bool ok = contents_write(archive, file, archive_entry_size(entry));
    return close(file) == 0 && ok;
}

/* Fails with EEXIST if the name is taken. */
static bool node_create(struct archive *archive, struct archive_entry *entry, int folder,
                        const char *name)
{
    char target[PATH_MAX];
    mode_t type = archive_entry_filetype(entry);
    if (archive_entry_hardlink(entry))
        return path_clean(archive_entry_hardlink(entry), target) &&
               linkat(AT_FDCWD, target, folder, name, 0) == 0;
    if (type == AE_IFREG)
        return file_create(archive, entry, folder, name);
    if (type == AE_IFDIR)
        return mkdirat(folder, name, 0700) == 0;
    if (type == AE_IFLNK)
        return symlinkat(archive_entry_symlink(entry) ?: "", folder, name) == 0;
    return mknodat(folder, name, type, archive_entry_rdev(entry)) == 0;
}

static bool attributes_clear(const char *name)
{
    static char names[XATTR_LIST_MAX];
    ssize_t size = llistxattr(name, names, sizeof names);
    for (const char *key = names; key < names + size; key += strlen(key) + 1)
        if (lremovexattr(name, key) != 0)
            return false;
    return size >= 0;
}

static bool attributes_set(struct archive_entry *entry, const char *name)
{
    const char *key;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK) {
        /* An SELinux label only fits the host that built the image, and Linux refuses the
         * attributes of other systems. Both are skipped. */
        if (strcmp(key, "security.selinux") != 0 && lsetxattr(name, key, value, size, 0) != 0 &&
            errno != ENOTSUP && errno != EPERM)
            return false;
    }
    return true;
}

/* A change of owner clears set-ID bits and capabilities, so it comes first. */
static bool metadata_set(struct archive_entry *entry, int folder, const char *name)
{
    struct timespec modified = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (fchownat(folder, name, (uid_t)archive_entry_uid(entry), (gid_t)archive_entry_gid(entry),
                 AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (archive_entry_filetype(entry) != AE_IFLNK &&
        fchmodat(folder, name, archive_entry_perm(entry), 0) != 0)
        return false;
    if (archive_entry_xattr_count(entry) && (fchdir(folder) != 0 || !attributes_set(entry, name)))
        return false;
    return utimensat(folder, name, (struct timespec[]){modified, modified}, AT_SYMLINK_NOFOLLOW) ==
           0;
}

/* GNU tar stores a file that it is given twice as a hard link to itself. */
static bool is_link_to(struct archive_entry *entry, const struct stat *file)
{
    char target[PATH_MAX];
    struct stat status;
    return archive_entry_hardlink(entry) && path_clean(archive_entry_hardlink(entry), target) &&
           lstat(target, &status) == 0 && status.st_ino == file->st_ino;
}

/* A folder over a folder replaces its attributes. Anything else is made anew. */
static bool node_replace(struct archive *archive, struct archive_entry *entry, int folder,
                         const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (S_ISDIR(status.st_mode) && archive_entry_filetype(entry) == AE_IFDIR)
        return fchdir(folder) == 0 && attributes_clear(name);
    if (is_link_to(entry, &status))
        return true;
    return entry_remove(folder, name) && node_create(archive, entry, folder, name);
}

bool entry_create(struct archive *archive, struct archive_entry *entry, int folder,
                  const char *name, bool inherits_acl)
{
    if (!node_create(archive, entry, folder, name) &&
        (errno != EEXIST || !node_replace(archive, entry, folder, name)))
        return false;
    if (archive_entry_hardlink(entry))
        return entry_note_new(folder, name);
    if (inherits_acl && (fchdir(folder) != 0 || !attributes_clear(name)))
        return false;
    return metadata_set(entry, folder, name) && entry_note_new(folder, name);
}
