#include <stdio.h>
#include <string.h>

#include "host/native_path.h"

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
    const char *separator =
        *folder && host_path_is_separator(folder[strlen(folder) - 1]) ? "" : "/";
    int length = snprintf(path.text, sizeof path.text, "%s%s%s", folder, separator, name);
    if (!*folder || length >= (int)sizeof path.text)
        path.text[0] = '\0';
    return path;
}

const char *path_leaf(const char *path)
{
    const char *leaf = path + strlen(path), *root_end = path + host_path_root_size(path);
    while (leaf > root_end && !host_path_is_separator(leaf[-1]))
        leaf--;
    return leaf;
}

struct path path_parent(const char *path)
{
    struct path parent = path_of(path);
    size_t leaf = (size_t)(path_leaf(parent.text) - parent.text);
    if (leaf == 0)
        return path_of(".");
    parent.text[leaf > host_path_root_size(path) ? leaf - 1 : leaf] = '\0';
    return parent;
}

bool path_is_absolute(const char *path)
{
    return host_path_root_size(path) > 0;
}

struct path path_absolute(const char *path)
{
    struct path here = host_path_respell(path);
    size_t size = sizeof here.text;
    if (path_is_absolute(here.text))
        return here;
    if (uv_cwd(here.text, &size) < 0)
        return path_of(path);
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    return strcmp(path, ".") == 0 ? here : path_join(here.text, path);
}

bool path_resolve(const char *path, struct path *real, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_realpath(NULL, &request, host_path_enter(path).text, NULL);
    host_path_leave();
    *real = result < 0 ? path_of("") : host_path_respell(request.ptr);
    uv_fs_req_cleanup(&request);
    return file_check(result, "find", path, error);
}

bool path_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return length && strncmp(path, folder, length) == 0 &&
           (!path[length] || path[length] == '/' || folder[length - 1] == '/');
}
