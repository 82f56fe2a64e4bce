#include <stdio.h>
#include <string.h>

#include "host/files.h"

struct path path_of(const char *text)
{
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s", text) >= (int)sizeof path.text)
        path.text[0] = '\0';
    return path;
}

struct path path_join(const char *folder, const char *name)
{
    struct path path;
    const char *separator = *folder && folder[strlen(folder) - 1] == '/' ? "" : "/";
    int length = snprintf(path.text, sizeof path.text, "%s%s%s", folder, separator, name);
    if (!*folder || length >= (int)sizeof path.text)
        path.text[0] = '\0';
    return path;
}

const char *path_leaf(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct path path_parent(const char *path)
{
    struct path parent = path_of(path);
    size_t leaf = (size_t)(path_leaf(parent.text) - parent.text);
    if (leaf == 0)
        return path_of(".");
    parent.text[leaf > 1 ? leaf - 1 : 1] = '\0';
    return parent;
}

bool path_is_absolute(const char *path)
{
    return path[0] == '/';
}

struct path path_absolute(const char *path)
{
    struct path here;
    size_t size = sizeof here.text;
    if (path_is_absolute(path) || uv_cwd(here.text, &size) < 0)
        return path_of(path);
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    return strcmp(path, ".") == 0 ? here : path_join(here.text, path);
}

bool path_resolve(const char *path, struct path *real, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_realpath(NULL, &request, path, NULL);
    *real = path_of(result < 0 ? "" : request.ptr);
    uv_fs_req_cleanup(&request);
    return file_check(result, "find", path, error);
}
