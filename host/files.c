#include "host/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/native_path.h"

static enum error_code file_error_code(int result)
{
    switch (result) {
    case UV_ENOENT:
    case UV_ENOTDIR: return ERR_FILE_NOT_FOUND;
    case UV_EACCES:
    case UV_EPERM:
    case UV_EROFS: return ERR_PERMISSION_DENIED;
    case UV_EISDIR:
    case UV_ELOOP:
    case UV_ENAMETOOLONG: return ERR_INVALID_FILE;
    case UV_ENOSPC:
    case UV_EFBIG: return ERR_NO_SPACE;
    case UV_EMFILE:
    case UV_ENFILE: return ERR_OUT_OF_RESOURCES;
    case UV_ENOMEM: return ERR_OUT_OF_MEMORY;
    default: return ERR_IO_ERROR;
    }
}

bool file_check(int64_t result, const char *verb, const char *path, struct error *error)
{
    if (result >= 0)
        return true;
    char cause[128];
    return error_set(error, file_error_code((int)result), "cannot %s %s: %s", verb, path,
                     uv_strerror_r((int)result, cause, sizeof cause));
}

/* Ends a synchronous request. */
static int finish(uv_fs_t *request, int result)
{
    host_path_leave();
    uv_fs_req_cleanup(request);
    return result;
}

bool file_stat(const char *path, uv_stat_t *status, struct error *error)
{
    int result = host_path_stat(host_path_enter(path).text, status);
    host_path_leave();
    return file_check(result, "open", path, error);
}

bool file_stat_link(const char *path, uv_stat_t *status, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_lstat(NULL, &request, host_path_enter(path).text, NULL);
    *status = request.statbuf;
    return file_check(finish(&request, result), "find", path, error);
}

bool file_set_mode(const char *path, int mode, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_chmod(NULL, &request, host_path_enter(path).text, mode, NULL);
    return file_check(finish(&request, result), "change the mode of", path, error);
}

bool file_exists(const char *path)
{
    uv_fs_t request;
    return finish(&request, uv_fs_stat(NULL, &request, host_path_enter(path).text, NULL)) == 0;
}

uv_file file_open(const char *path, int flags, struct error *error)
{
    uv_fs_t request;
    uv_file file =
        finish(&request, uv_fs_open(NULL, &request, host_path_enter(path).text, flags, 0600, NULL));
    if (file >= 0 && flags & UV_FS_O_CREAT && !(flags & UV_FS_O_APPEND))
        host_file_allow_holes(file);
    return file_check(file, flags & UV_FS_O_CREAT ? "create" : "open", path, error) ? file : -1;
}

void file_close(uv_file file)
{
    uv_fs_t request;
    if (file >= 0)
        finish(&request, uv_fs_close(NULL, &request, file, NULL));
}

int64_t file_read(uv_file file, void *data, size_t size, int64_t offset)
{
    uv_fs_t request;
    uv_buf_t buffer = uv_buf_init(data, (unsigned)size);
    int result;
    do
        result = finish(&request, uv_fs_read(NULL, &request, file, &buffer, 1, offset, NULL));
    while (result == UV_EINTR);
    return result;
}

int file_write(uv_file file, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        uv_fs_t request;
        uv_buf_t buffer = uv_buf_init((char *)data + done, (unsigned)(size - done));
        int written = finish(&request, uv_fs_write(NULL, &request, file, &buffer, 1, -1, NULL));
        if (written == UV_EAGAIN) /* a standard stream that another program made non-blocking */
            uv_sleep(1);
        else if (written < 0)
            return written;
        else
            done += (size_t)written;
    }
    return 0;
}

int file_sync(uv_file file)
{
    uv_fs_t request;
    return finish(&request, uv_fs_fsync(NULL, &request, file, NULL));
}

char *file_load(const char *path, size_t limit, size_t *size, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    if (file < 0)
        return NULL;
    char *data = malloc(limit + 1);
    int64_t count = data ? 1 : UV_ENOMEM;
    for (*size = 0; count > 0 && *size <= limit; *size += count > 0 ? (size_t)count : 0)
        count = file_read(file, data + *size, limit + 1 - *size, -1);
    file_close(file);
    if (count == 0) {
        data[*size] = '\0';
        return data;
    }
    if (file_check(count, "read", path, error))
        error_set(error, ERR_TOO_LARGE, "%s is larger than %zu KiB", path, limit >> 10);
    free(data);
    return NULL;
}

bool file_move(const char *from, const char *to, struct error *error)
{
    int result = host_path_rename(host_path_enter(from).text, host_path_enter(to).text);
    host_path_leave();
    return file_check(result, "write", to, error);
}

bool file_rename(const char *from, const char *to, struct error *error)
{
    if (!file_move(from, to, error))
        return false;
    /* The rename has happened, and not every system can sync a folder. */
    uv_file folder = file_open(path_parent(to).text, UV_FS_O_RDONLY, &(struct error){0});
    if (folder >= 0)
        file_sync(folder);
    file_close(folder);
    return true;
}

bool file_link(const char *from, const char *to, struct error *error)
{
    uv_fs_t request;
    int result =
        uv_fs_link(NULL, &request, host_path_enter(from).text, host_path_enter(to).text, NULL);
    return file_check(finish(&request, result), "link to", from, error);
}

bool file_copy(const char *from, const char *to, struct error *error)
{
    uv_file source = file_open(from, UV_FS_O_RDONLY, error);
    uv_file target =
        source < 0 ? -1 : file_open(to, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    int count = 1;
    for (int64_t done = 0; target >= 0 && count > 0; done += count) {
        uv_fs_t request;
        count =
            finish(&request, uv_fs_sendfile(NULL, &request, target, source, done, 1 << 30, NULL));
    }
    bool ok = target >= 0 && file_check(count, "copy", from, error) &&
              file_check(file_sync(target), "write", to, error);
    file_close(source);
    file_close(target);
    return ok;
}

bool file_replace(const char *path, const void *data, size_t size, struct error *error)
{
    char draft[PATH_LIMIT + 8];
    snprintf(draft, sizeof draft, "%s.new", path);
    uv_file file = file_open(draft, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    if (file < 0)
        return false;
    bool ok = file_check(file_write(file, data, size), "write", path, error) &&
              file_check(file_sync(file), "write", path, error);
    file_close(file);
    if (ok && file_rename(draft, path, error))
        return true;
    file_remove(draft, &(struct error){0});
    return false;
}

static bool remove_entry(void *context, const char *folder, const char *name, struct error *error)
{
    (void)context;
    return file_remove(path_join(folder, name).text, error);
}

bool file_remove(const char *path, struct error *error)
{
    uv_fs_t request;
    int result = uv_fs_lstat(NULL, &request, host_path_enter(path).text, NULL);
    bool is_folder = result == 0 && (request.statbuf.st_mode & S_IFMT) == S_IFDIR;
    if (finish(&request, result) == UV_ENOENT)
        return true;
    if (is_folder && !folder_visit(path, remove_entry, NULL, error))
        return false;
    struct path native = host_path_enter(path);
    result =
        is_folder ? uv_fs_rmdir(NULL, &request, native.text, NULL) : host_path_unlink(native.text);
    return file_check(finish(&request, result), "remove", path, error);
}

bool folder_create(const char *path, struct error *error)
{
    uv_fs_t request;
    int result =
        finish(&request, uv_fs_mkdir(NULL, &request, host_path_enter(path).text, 0700, NULL));
    if (result == UV_ENOENT && strlen(path_parent(path).text) < strlen(path)) {
        if (!folder_create(path_parent(path).text, error))
            return false;
        result =
            finish(&request, uv_fs_mkdir(NULL, &request, host_path_enter(path).text, 0700, NULL));
    }
    return result == UV_EEXIST || file_check(result, "create", path, error);
}

bool folder_create_unique(const char *parent, struct path *folder, struct error *error)
{
    uv_fs_t request;
    int result =
        uv_fs_mkdtemp(NULL, &request, host_path_enter(path_join(parent, "XXXXXX").text).text, NULL);
    *folder = result == 0 ? path_join(parent, path_leaf(request.path)) : path_of("");
    return file_check(finish(&request, result), "create a folder in", parent, error);
}

bool folder_visit(const char *path, folder_visitor *visit, void *context, struct error *error)
{
    uv_fs_t request;
    bool ok = file_check(uv_fs_scandir(NULL, &request, host_path_enter(path).text, 0, NULL), "list",
                         path, error);
    host_path_leave();
    /* To the end even after a failure, or libuv may leak the last entry. */
    for (uv_dirent_t entry; uv_fs_scandir_next(&request, &entry) == 0;)
        ok = ok && visit(context, path, entry.name, error);
    uv_fs_req_cleanup(&request);
    return ok;
}
