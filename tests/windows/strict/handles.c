/* Goes through the handles of all processes that run this program. */
#include <stdlib.h>
#include <string.h>

#include "tests/windows/strict/strict.h"

#include <winternl.h>

enum { CLASS_ALL_HANDLES = 64, HANDLES_MAX = 1 << 16 };

struct handle_entry {
    void *object;
    ULONG_PTR process;
    HANDLE handle;
    ULONG access, unused[3];
};

struct handle_list {
    ULONG_PTR count, reserved;
    struct handle_entry entries[HANDLES_MAX];
};

/* NULL if it runs another program. */
static HANDLE sibling_open(ULONG_PTR id)
{
    WCHAR ours[MAX_PATH] = L"", theirs[MAX_PATH] = L"";
    HANDLE process = OpenProcess(PROCESS_DUP_HANDLE | PROCESS_QUERY_INFORMATION, FALSE, (DWORD)id);
    if (!process)
        return NULL;
    QueryFullProcessImageNameW(GetCurrentProcess(), 0, ours, &(DWORD){MAX_PATH});
    QueryFullProcessImageNameW(process, 0, theirs, &(DWORD){MAX_PATH});
    if (_wcsicmp(ours, theirs) == 0)
        return process;
    CloseHandle(process);
    return NULL;
}

/* Empty unless it is a file's. */
static struct linux_path path_of_foreign(HANDLE owner, HANDLE handle)
{
    struct linux_path path = {""};
    HANDLE copy;
    if (!DuplicateHandle(owner, handle, GetCurrentProcess(), &copy, 0, FALSE,
                         DUPLICATE_SAME_ACCESS))
        return path;
    if (GetFileType(copy) == FILE_TYPE_DISK)
        path = linux_path_of_handle(copy);
    CloseHandle(copy);
    return path;
}

bool handles_include(const char *path, bool below)
{
    struct handle_list *list = malloc(sizeof *list);
    if (!list || NtQuerySystemInformation((int)CLASS_ALL_HANDLES, list, sizeof *list, NULL) < 0)
        abort();
    const struct handle_entry *entry = list->entries, *end = entry + list->count;
    size_t length = strlen(path);
    bool found = false;
    while (entry < end && !found) {
        ULONG_PTR id = entry->process;
        HANDLE owner = sibling_open(id);
        for (; entry < end && entry->process == id; entry++) {
            /* Most are events and the like, with all rights, which no file of Berth's has. */
            if (!owner || entry->access & WRITE_OWNER)
                continue;
            struct linux_path open = path_of_foreign(owner, entry->handle);
            found |= !strncmp(open.text, path, length) && open.text[length] == (below ? '/' : '\0');
        }
        if (owner)
            CloseHandle(owner);
    }
    free(list);
    return found;
}
