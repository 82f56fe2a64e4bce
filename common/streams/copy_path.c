#include "common/streams/copy_path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_PATH_MAX = 300 };

int copy_split(const char *path, struct copy_split *split)
{
    size_t length = strlen(path), end = length;
    while (end > 1 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    if (end - start == 2 && !strncmp(path + start, "..", 2))
        start = end;
    if (start >= sizeof split->folder || end - start >= sizeof split->name)
        return -ENAMETOOLONG;
    *split = (struct copy_split){".", ".", end < length};
    if (start)
        (void)snprintf(split->folder, sizeof split->folder, "%.*s", (int)start, path);
    if (start < end)
        (void)snprintf(split->name, sizeof split->name, "%.*s", (int)(end - start), path + start);
    return 0;
}

size_t copy_path_add(struct copy_path *path, const char *name)
{
    size_t before = path->length;
    if (before && path->text[before - 1] != '/')
        path->text[path->length++] = '/';
    size_t size = strnlen(name, sizeof path->text - path->length - 2);
    memcpy(path->text + path->length, name, size);
    copy_path_cut(path, path->length + size);
    return before;
}

void copy_path_cut(struct copy_path *path, size_t length)
{
    path->length = length;
    path->text[length] = '\0';
}

bool copy_fail(const char *path, const char *cause, struct error *error)
{
    size_t length = strlen(path), hidden = length > SHOWN_PATH_MAX ? length - SHOWN_PATH_MAX : 0;
    return error_set(error, ERR_COPY_FAILED, "%s%s: %s", hidden ? "..." : "", path + hidden, cause);
}

bool copy_check(int64_t result, const char *path, struct error *error)
{
    if (result >= 0)
        return true;
    copy_fail(path, tree_error_text((int)result), error);
    if (result == -ENOENT || result == -ENOTDIR)
        error->code = ERR_FILE_NOT_FOUND;
    return false;
}
