#include "host/native_path.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct path host_path_enter(const char *path)
{
    return path_of(path);
}

void host_path_leave(void)
{
}

int host_path_rename(const char *from, const char *to)
{
    return rename(from, to) == 0 ? 0 : -errno;
}

int host_path_unlink(const char *path)
{
    return unlink(path) == 0 ? 0 : -errno;
}

int host_path_stat(const char *path, uv_stat_t *status)
{
    uv_fs_t request;
    int result = uv_fs_stat(NULL, &request, path, NULL);
    *status = request.statbuf;
    uv_fs_req_cleanup(&request);
    return result;
}

void host_file_allow_holes(uv_file file)
{
    (void)file;
}

size_t host_path_root_size(const char *path)
{
    return path[0] == '/';
}

bool host_path_is_separator(char letter)
{
    return letter == '/';
}

struct path host_path_respell(const char *path)
{
    return path_of(path);
}
