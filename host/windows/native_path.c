#include "host/native_path.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "host/state_folder.h"
#include "host/windows/system.h"

/* A folder's path must leave room for a short name within MAX_PATH. */
enum { SHORT_PATH_LIMIT = MAX_PATH - 20, BUSY_TIMEOUT_MS = 3000, BUSY_PAUSE_MS = 10 };

bool host_path_is_separator(char letter)
{
    return letter == '/' || letter == '\\';
}

size_t host_path_root_size(const char *path)
{
    if (isalpha((unsigned char)path[0]) && path[1] == ':' && host_path_is_separator(path[2]))
        return 3;
    if (!host_path_is_separator(path[0]) || !host_path_is_separator(path[1]))
        return host_path_is_separator(path[0]);
    size_t size = 2;
    for (int name = 0; name < 2 && path[size]; name++) {
        size += strcspn(path + size, "/\\");
        size += path[size] != '\0';
    }
    return size;
}

struct path host_path_respell(const char *path)
{
    struct wide given = wide_of(path), full;
    WCHAR *start = given.text;
    if (wcsncmp(start, L"\\\\?\\UNC\\", 8) == 0)
        *(start += 6) = L'\\';
    else if (wcsncmp(start, L"\\\\?\\", 4) == 0 && start[4] && start[5] == L':')
        start += 4;
    DWORD length = GetFullPathNameW(start, ARRAYSIZE(full.text), full.text, NULL);
    return path_of_wide(length && length < ARRAYSIZE(full.text) ? full.text : L"");
}

/* The prefix lifts the limit on length, whatever the machine's policy. It also turns off all
 * tidying, so the path has had that before. */
static struct path native_of(struct path full)
{
    struct path native;
    bool is_remote = full.text[0] == '/';
    if (strlen(full.text) < SHORT_PATH_LIMIT)
        native = full;
    else if (snprintf(native.text, sizeof native.text, "//?/%s%s", is_remote ? "UNC" : "",
                      full.text + is_remote) >= (int)sizeof native.text)
        native.text[0] = '\0';
    for (char *at = native.text; (at = strchr(at, '/'));)
        *at = '\\';
    return native;
}

struct path host_path_enter(const char *path)
{
    struct path full = host_path_respell(path);
    return identity_enter(full.text) ? native_of(full) : path_of("");
}

/* On Windows 11, libuv 1.50 gives the wrong device for a path unless that leads through a link. For
 * an open file it is right. */
int host_path_stat(const char *path, uv_stat_t *status)
{
    HANDLE handle = CreateFileW(wide_of(path).text, FILE_READ_ATTRIBUTES, SHARE_ALL, NULL,
                                OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return system_outcome(FALSE);
    uv_file file = descriptor_adopt(handle);
    if (file < 0)
        return UV_EMFILE;
    uv_fs_t request;
    int result = uv_fs_fstat(NULL, &request, file, NULL);
    *status = request.statbuf;
    uv_fs_req_cleanup(&request);
    file_close(file);
    return result;
}

static bool is_busy(DWORD failure)
{
    return failure == ERROR_ACCESS_DENIED || failure == ERROR_SHARING_VIOLATION;
}

/* A worker that is just ending, or a virus scanner, may have a file open for a moment longer. */
int host_path_rename(const char *from, const char *to)
{
    struct wide source = wide_of(from), target = wide_of(to);
    ULONGLONG deadline = GetTickCount64() + BUSY_TIMEOUT_MS;
    while (!MoveFileExW(source.text, target.text,
                        MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)) {
        if (!is_busy(GetLastError()) || GetTickCount64() > deadline)
            return system_outcome(FALSE);
        Sleep(BUSY_PAUSE_MS);
    }
    return 0;
}

static int unlink_now(const char *path)
{
    uv_fs_t request;
    int result = uv_fs_unlink(NULL, &request, path, NULL);
    uv_fs_req_cleanup(&request);
    return result;
}

/* A file that a worker has open may keep its name until it is closed, and one that is mapped may
 * refuse to go at all. Both can be moved, and the daemon tries again when a worker ends. */
int host_path_unlink(const char *path)
{
    struct wide name = wide_of(path);
    HANDLE alone =
        CreateFileW(name.text, DELETE, 0, NULL, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT, NULL);
    struct path aside;
    char leaf[64];
    if (alone != INVALID_HANDLE_VALUE) {
        CloseHandle(alone);
    } else if (GetLastError() == ERROR_SHARING_VIOLATION &&
               host_state_folder(&aside, &(struct error){0})) {
        snprintf(leaf, sizeof leaf, "scratch/" FILE_SET_ASIDE "%lx-%llx", GetCurrentThreadId(),
                 uv_hrtime());
        aside = native_of(path_join(aside.text, leaf));
        if (MoveFileExW(name.text, wide_of(aside.text).text, 0)) {
            unlink_now(aside.text);
            return 0;
        }
    }
    return unlink_now(path);
}
