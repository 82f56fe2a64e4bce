/* Names, paths and errors for host/tree.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/windows/tree_node.h"

enum { SYSTEM_ERROR = 1 << 20 };

int tree_outcome(BOOL done)
{
    DWORD failure = GetLastError();
    if (done)
        return 0;
    switch (failure) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return -ENOENT;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return -EEXIST;
    case ERROR_HANDLE_DISK_FULL:
    case ERROR_DISK_FULL: return -ENOSPC;
    default: return -(int)(SYSTEM_ERROR | (failure & 0xffff));
    }
}

const char *tree_error_text(int result)
{
    static char text[256];
    if (result == -EILSEQ)
        return "Windows does not allow that name";
    if (result == -ENOTSUP)
        return "Windows cannot make that kind of file here";
    if (!(-result & SYSTEM_ERROR))
        return strerror(-result);
    return uv_strerror_r(uv_translate_sys_error(-result & 0xffff), text, sizeof text);
}

/* Such as NUL, con.txt or COM1. */
static bool is_device_name(const char *name)
{
    static const char *const devices[] = {"con", "prn", "aux", "nul", "conin$", "conout$"};
    size_t length = strcspn(name, ".");
    while (length && name[length - 1] == ' ')
        length--;
    for (size_t i = 0; i < ARRAYSIZE(devices); i++)
        if (length == strlen(devices[i]) && !_strnicmp(name, devices[i], length))
            return true;
    return length == 4 && (!_strnicmp(name, "com", 3) || !_strnicmp(name, "lpt", 3)) &&
           name[3] >= '1' && name[3] <= '9';
}

static bool is_valid_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("<>:\"/\\|?*", *at))
            return false;
    return *name && !strchr(". ", name[strlen(name) - 1]) && !is_device_name(name);
}

int tree_path(const struct tree_node *folder, const char *name, WCHAR **path)
{
    bool is_itself = !strcmp(name, ".");
    size_t length = wcslen(folder->path), room = strlen(name) + 1;
    *path = NULL;
    if (!is_itself && !is_valid_name(name))
        return -EILSEQ;
    WCHAR *joined = malloc((length + 1 + room) * sizeof *joined);
    if (!joined)
        return -ENOMEM;
    wcscpy(joined, folder->path);
    if (!is_itself && joined[length - 1] != L'\\')
        joined[length++] = L'\\';
    if (!is_itself &&
        !MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, name, -1, joined + length, (int)room)) {
        free(joined);
        return -EILSEQ;
    }
    *path = joined;
    return 0;
}

int tree_temporary_path(const struct tree_node *folder, WCHAR **path)
{
    static uint64_t serial;
    char name[48];
    if (!serial)
        serial = uv_hrtime();
    snprintf(name, sizeof name, ".berth-%lx-%llx", GetCurrentProcessId(), serial++);
    return tree_path(folder, name, path);
}
