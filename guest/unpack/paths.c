#include "guest/unpack/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINKS_MAX = 40 };

bool path_clean(const char *name, char *path)
{
    size_t used = 0;
    for (size_t length; *(name += strspn(name, "/")); name += length) {
        length = strcspn(name, "/");
        if (length == 2 && !strncmp(name, "..", 2)) {
            while (used && path[--used] != '/')
                continue;
        } else if (length != 1 || *name != '.') {
            if (used + 1 + length >= PATH_MAX) {
                errno = ENAMETOOLONG;
                return false;
            }
            path[used++] = '/';
            memcpy(path + used, name, length);
            used += length;
        }
    }
    if (!used)
        path[used++] = '/';
    path[used] = '\0';
    return true;
}

static int folder_open(int from, const char *path)
{
    return openat(from, path, O_RDONLY | O_DIRECTORY);
}

static int folders_make(int from, char *path, unsigned *links);

static int folder_make(int from, const char *name, unsigned *links)
{
    char target[PATH_MAX] = "";
    int folder = folder_open(from, name);
    if (folder >= 0 || errno != ENOENT)
        return folder;
    if (readlinkat(from, name, target, sizeof target - 1) < 0)
        return mkdirat(from, name, 0755) == 0 ? folder_open(from, name) : -1;
    errno = ELOOP;
    return ++*links > LINKS_MAX ? -1 : folders_make(from, target, links);
}

static int folders_make(int from, char *path, unsigned *links)
{
    int folder = folder_open(from, *path == '/' ? "/" : ".");
    for (const char *name; folder >= 0 && (name = strsep(&path, "/"));) {
        if (!*name)
            continue;
        int next = folder_make(folder, name, links);
        close(folder);
        folder = next;
    }
    return folder;
}

int folder_provide(const char *path)
{
    int folder = folder_open(AT_FDCWD, path);
    if (folder >= 0 || errno != ENOENT)
        return folder;
    return folders_make(AT_FDCWD, strdupa(path), &(unsigned){0});
}
