/* Reaching a file below a shared folder, whatever the modes on the way. */
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/files.h"
#include "host/linux/folder_private.h"

struct proc_path proc_path_of(int file, const char *name)
{
    struct proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d%s%s", file, *name ? "/" : "", name);
    return path;
}

static int open_beneath(int folder, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | O_NOFOLLOW,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    return outcome(syscall(SYS_openat2, folder, path, &how, sizeof how));
}

/* A set-ID file gets none: restoring its mode would put that bit on whatever the guest has written
 * in the meantime. */
static mode_t permissions_to_add(mode_t mode)
{
    if (S_ISDIR(mode))
        return S_IRWXU;
    return S_ISREG(mode) && !(mode & (S_ISUID | S_ISGID)) ? S_IRUSR | S_IWUSR : 0;
}

struct grant grant_begin(const struct folder *folder, int parent, const char *name)
{
    struct grant grant = {.file = -1};
    if (folder->read_only)
        return grant;
    struct stat status;
    int file = *name ? open_beneath(parent, name) : descriptor_copy(parent);
    if (file >= 0 && fstat(file, &status) == 0) {
        grant.mode = status.st_mode & ALLPERMS;
        mode_t added = permissions_to_add(status.st_mode);
        if (added & ~grant.mode && chmod(proc_path_of(file, "").text, grant.mode | added) == 0)
            grant.file = file;
    }
    if (grant.file < 0)
        file_close(file);
    return grant;
}

void grant_end(struct grant grant)
{
    if (grant.file < 0)
        return;
    chmod(proc_path_of(grant.file, "").text, grant.mode);
    file_close(grant.file);
}

int folder_name_open(const struct folder *folder, int parent, const char *name)
{
    int file = open_beneath(parent, name);
    if (file != UV_EACCES)
        return file;
    struct grant grant = grant_begin(folder, parent, "");
    file = open_beneath(parent, name);
    grant_end(grant);
    return file;
}

/* One name at a time, up to `end`. */
static int path_walk(const struct folder *folder, const char *path, const char *end)
{
    int file = descriptor_copy(folder->root);
    while (file >= 0 && path < end) {
        char name[FOLDER_NAME_MAX + 2];
        size_t size = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)size, path);
        int parent = file;
        file = folder_name_open(folder, parent, name);
        file_close(parent);
        path += size + 1;
    }
    return file;
}

int folder_path_open(const struct folder *folder, const char *path)
{
    int file = open_beneath(folder->root, path);
    if (file == UV_EACCES || file == UV_ENAMETOOLONG)
        return path_walk(folder, path, path + strlen(path));
    return file;
}

int folder_path_open_parent(const struct folder *folder, const char *path)
{
    return path_walk(folder, path, strrchr(path, '/') ?: path);
}

bool folder_holds(const struct folder *folder, int file)
{
    char root[PATH_MAX], inner[PATH_MAX];
    ssize_t size = readlink(proc_path_of(folder->root, "").text, root, sizeof root);
    return size > 0 && readlink(proc_path_of(file, "").text, inner, sizeof inner) > size &&
           memcmp(root, inner, (size_t)size) == 0 && (size == 1 || inner[size] == '/');
}
