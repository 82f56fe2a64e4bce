/* Finding, reading and attributes, for host/tree.h. */
#include <stdlib.h>
#include <string.h>

#include "host/native_path.h"
#include "host/windows/tree_node.h"

HANDLE tree_handle_open(const WCHAR *path, DWORD access, bool follow)
{
    DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | (follow ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
    return CreateFileW(path, access, SHARE_ALL, NULL, OPEN_EXISTING, flags, NULL);
}

static struct tree_time time_of(FILETIME time)
{
    int64_t ticks = (int64_t)((uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime);
    return (struct tree_time){ticks_seconds(ticks), ticks_nanoseconds(ticks)};
}

/* Other reparse points, such as a cloud drive's, are ordinary files and folders. */
static bool is_link(HANDLE file)
{
    FILE_ATTRIBUTE_TAG_INFO tag;
    return !GetFileInformationByHandleEx(file, FileAttributeTagInfo, &tag, sizeof tag) ||
           IsReparseTagNameSurrogate(tag.ReparseTag);
}

static bool is_program(const WCHAR *path)
{
    const WCHAR *dot = wcsrchr(path, L'.');
    return dot && (!_wcsicmp(dot, L".exe") || !_wcsicmp(dot, L".bat") || !_wcsicmp(dot, L".cmd"));
}

static int status_get(HANDLE file, const WCHAR *path, bool follow, struct tree_status *status)
{
    BY_HANDLE_FILE_INFORMATION found;
    if (!GetFileInformationByHandle(file, &found))
        return tree_outcome(FALSE);
    DWORD flags = found.dwFileAttributes;
    enum tree_kind kind = flags & FILE_ATTRIBUTE_DIRECTORY ? TREE_FOLDER : TREE_FILE;
    if (!follow && flags & FILE_ATTRIBUTE_REPARSE_POINT && is_link(file))
        kind = TREE_SYMLINK;
    uint32_t mode = kind != TREE_FILE || is_program(path) ? 0755 : 0644;
    if (kind == TREE_FILE && flags & FILE_ATTRIBUTE_READONLY)
        mode &= ~0200U;
    *status = (struct tree_status){
        .kind = kind,
        .attributes = {mode, time_of(found.ftLastAccessTime), time_of(found.ftLastWriteTime)},
        .id = {found.dwVolumeSerialNumber,
               (uint64_t)found.nFileIndexHigh << 32 | found.nFileIndexLow},
        .size = (uint64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow,
        .has_other_names = kind == TREE_FILE && found.nNumberOfLinks > 1,
    };
    status->stored_size = flags & FILE_ATTRIBUTE_SPARSE_FILE ? 0 : status->size;
    return 0;
}

int tree_stat_at(struct tree_node *folder, const char *name, bool follow,
                 struct tree_status *status)
{
    WCHAR *path;
    int result = tree_path(folder, name, &path);
    if (result < 0)
        return result;
    follow |= !strcmp(name, ".");
    HANDLE file = tree_handle_open(path, FILE_READ_ATTRIBUTES, follow);
    result = tree_outcome(file != INVALID_HANDLE_VALUE);
    if (result == 0) {
        result = status_get(file, path, follow, status);
        CloseHandle(file);
    }
    free(path);
    return result;
}

int tree_stat(struct tree_node *node, struct tree_status *status)
{
    return status_get(node->handle, node->path, true, status);
}

bool tree_is_system_link(struct tree_node *folder __attribute__((unused)),
                         const char *name __attribute__((unused)))
{
    return false;
}

void tree_close(struct tree_node *node)
{
    if (!node)
        return;
    if (node->handle != INVALID_HANDLE_VALUE)
        CloseHandle(node->handle);
    free(node->path);
    free(node);
}

/* Consumes `path`. */
static int node_open(WCHAR *path, enum tree_kind kind, bool follow, struct tree_node **node)
{
    struct tree_node *made = malloc(sizeof *made);
    if (!made) {
        free(path);
        return -ENOMEM;
    }
    DWORD flags = FILE_FLAG_BACKUP_SEMANTICS;
    DWORD access = FILE_READ_ATTRIBUTES | (kind == TREE_FOLDER ? FILE_TRAVERSE : GENERIC_READ);
    DWORD sharing = kind == TREE_FOLDER ? FILE_SHARE_READ | FILE_SHARE_WRITE : SHARE_ALL;
    /* A file's reparse point is followed, or a cloud drive would not fetch its contents. */
    if (kind == TREE_FOLDER && !follow)
        flags |= FILE_FLAG_OPEN_REPARSE_POINT;
    *made = (struct tree_node){CreateFileW(path, access, sharing, NULL, OPEN_EXISTING, flags, NULL),
                               path};
    struct tree_status status = {0};
    int result = tree_outcome(made->handle != INVALID_HANDLE_VALUE);
    if (result == 0 && kind == TREE_FOLDER)
        result = status_get(made->handle, path, follow, &status);
    if (result == 0 && kind == TREE_FOLDER && status.kind != TREE_FOLDER)
        result = -ENOTDIR;
    if (result < 0)
        tree_close(made);
    else
        *node = made;
    return result;
}

int tree_open(struct tree_node *folder, const char *name, enum tree_kind kind, bool follow,
              struct tree_node **node)
{
    WCHAR *path;
    *node = NULL;
    int result = tree_path(folder, name, &path);
    return result < 0 ? result : node_open(path, kind, follow || !strcmp(name, "."), node);
}

/* To be freed; NULL if it is no path. */
static WCHAR *long_path_of(const char *path)
{
    struct path full = host_path_respell(path);
    struct wide wide = wide_of(full.text);
    bool is_remote = full.text[0] == '/';
    WCHAR *native = *wide.text ? malloc(sizeof wide + sizeof L"\\\\?\\UNC") : NULL;
    if (!native)
        return NULL;
    wcscpy(native, is_remote ? L"\\\\?\\UNC" : L"\\\\?\\");
    wcscat(native, wide.text + is_remote);
    for (WCHAR *at = native; (at = wcschr(at, L'/'));)
        *at = L'\\';
    return native;
}

int tree_open_path(const char *path, bool create, struct tree_node **folder)
{
    *folder = NULL;
    struct error refusal;
    if (create && !folder_create(path, &refusal))
        return refusal.code == ERR_FILE_NOT_FOUND ? -ENOENT : -EACCES;
    WCHAR *native = long_path_of(path);
    return native ? node_open(native, TREE_FOLDER, true, folder) : -EILSEQ;
}

int tree_list(struct tree_node *folder, struct tree_names *names)
{
    size_t length = wcslen(folder->path);
    WCHAR *pattern = malloc((length + 3) * sizeof *pattern);
    if (!pattern)
        return -ENOMEM;
    wcscpy(pattern, folder->path);
    wcscat(pattern, pattern[length - 1] == L'\\' ? L"*" : L"\\*");
    WIN32_FIND_DATAW found;
    HANDLE search = FindFirstFileExW(pattern, FindExInfoBasic, &found, FindExSearchNameMatch, NULL,
                                     FIND_FIRST_EX_LARGE_FETCH);
    int result = tree_outcome(search != INVALID_HANDLE_VALUE);
    free(pattern);
    if (result < 0)
        return result == -ENOENT ? 0 : result; /* an empty drive has not even "." */
    do {
        /* A name that is no Unicode is spelt wrongly, and so is reported as missing later. */
        char name[3 * ARRAYSIZE(found.cFileName)];
        result = tree_outcome(
            WideCharToMultiByte(CP_UTF8, 0, found.cFileName, -1, name, sizeof name, NULL, NULL));
        if (result == 0)
            result = tree_names_add(names, name);
    } while (result == 0 && FindNextFileW(search, &found));
    if (result == 0)
        result = tree_outcome(GetLastError() == ERROR_NO_MORE_FILES);
    FindClose(search);
    return result;
}

int64_t tree_read(struct tree_node *file, void *data, size_t size)
{
    DWORD count;
    return ReadFile(file->handle, data, (DWORD)size, &count, NULL) ? (int64_t)count
                                                                   : tree_outcome(FALSE);
}

int tree_read_link(struct tree_node *folder, const char *name, char target[TREE_TARGET_LIMIT])
{
    WCHAR *path;
    int result = tree_path(folder, name, &path);
    if (result < 0)
        return result;
    struct path narrow = path_of_wide(path);
    free(path);
    for (char *at = narrow.text; (at = strchr(at, '/'));)
        *at = '\\';
    uv_fs_t request;
    result = uv_fs_readlink(NULL, &request, narrow.text, NULL) < 0 ? -EINVAL : 0;
    if (result == 0 && strlen(request.ptr) >= TREE_TARGET_LIMIT)
        result = -ENAMETOOLONG;
    if (result == 0)
        memcpy(target, request.ptr, strlen(request.ptr) + 1);
    for (char *at = target; result == 0 && (at = strchr(at, '\\'));)
        *at = '/';
    uv_fs_req_cleanup(&request);
    return result;
}

int64_t tree_seek_data(struct tree_node *file, uint64_t offset, uint64_t size, uint64_t *end)
{
    int64_t start, stop;
    if (!file_data_find(file->handle, (int64_t)offset, (int64_t)size, &start, &stop))
        start = stop = (int64_t)size;
    *end = (uint64_t)stop;
    bool is_there =
        SetFilePointerEx(file->handle, (LARGE_INTEGER){.QuadPart = start}, NULL, FILE_BEGIN);
    return is_there || start == (int64_t)offset ? start : tree_outcome(FALSE);
}

static LARGE_INTEGER ticks_of(struct tree_time time)
{
    return (LARGE_INTEGER){.QuadPart = ticks_from(time.seconds, time.nanoseconds)};
}

int tree_handle_set_attributes(HANDLE file, const struct tree_attributes *attributes)
{
    FILE_BASIC_INFO basic = {.LastAccessTime = ticks_of(attributes->accessed),
                             .LastWriteTime = ticks_of(attributes->modified)};
    if (!(attributes->mode & 0200))
        basic.FileAttributes = FILE_ATTRIBUTE_READONLY | FILE_ATTRIBUTE_ARCHIVE;
    return tree_outcome(SetFileInformationByHandle(file, FileBasicInfo, &basic, sizeof basic));
}
