/* Makes folders, links and files for host/tree.h. Of a mode, only "read-only" is kept. */
#include <stdlib.h>
#include <string.h>

#include "host/windows/tree_node.h"

#include <winioctl.h>

enum { RENAME_WITH_FLAGS = 22 }; /* mingw-w64 10 lacks its name */
enum { BUSY_TIMEOUT_MS = 3000, BUSY_PAUSE_MS = 10 };

struct tree_draft {
    HANDLE file;
    struct tree_node *folder;
    const char *name;
    bool needs_sync, is_sparse;
    uint64_t size;
};

int tree_make_folder(struct tree_node *folder, const char *name)
{
    WCHAR *path;
    int result = tree_path(folder, name, &path);
    if (result == 0)
        result = tree_outcome(CreateDirectoryW(path, NULL));
    free(path);
    return result;
}

int tree_set_mode_at(struct tree_node *folder __attribute__((unused)),
                     const char *name __attribute__((unused)),
                     uint32_t mode __attribute__((unused)))
{
    return 0;
}

int tree_set_mode(struct tree_node *folder __attribute__((unused)),
                  uint32_t mode __attribute__((unused)))
{
    return 0;
}

static int times_set(HANDLE file, struct tree_attributes attributes)
{
    attributes.mode |= 0200;
    return tree_handle_set_attributes(file, &attributes);
}

int tree_set_attributes(struct tree_node *folder, const struct tree_attributes *attributes)
{
    HANDLE handle = tree_handle_open(folder->path, FILE_WRITE_ATTRIBUTES, false);
    if (handle == INVALID_HANDLE_VALUE)
        return tree_outcome(GetLastError() == ERROR_ACCESS_DENIED);
    int result = times_set(handle, *attributes);
    CloseHandle(handle);
    return result;
}

/* A temporary file is deleted when its handle is closed. */
static int temporary_set(HANDLE file, bool is_temporary)
{
    FILE_DISPOSITION_INFO disposition = {is_temporary};
    return tree_outcome(
        SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition));
}

/* The newer call replaces a file that is open or read-only, but not every file system has it. */
static BOOL rename_try(HANDLE file, FILE_RENAME_INFO *request, DWORD size)
{
    DWORD flags = RENAME_REPLACE_AS_POSIX;
    memcpy(request, &flags, sizeof flags);
    if (SetFileInformationByHandle(file, (FILE_INFO_BY_HANDLE_CLASS)RENAME_WITH_FLAGS, request,
                                   size))
        return TRUE;
    request->ReplaceIfExists = TRUE;
    DWORD old = GetFileAttributesW(request->FileName);
    bool is_read_only = old != INVALID_FILE_ATTRIBUTES && old & FILE_ATTRIBUTE_READONLY;
    if (is_read_only)
        SetFileAttributesW(request->FileName, old & ~FILE_ATTRIBUTE_READONLY);
    if (SetFileInformationByHandle(file, FileRenameInfo, request, size))
        return TRUE;
    DWORD failure = GetLastError();
    if (is_read_only)
        SetFileAttributesW(request->FileName, old);
    SetLastError(failure);
    return FALSE;
}

/* A virus scanner may have the old file open for a moment. */
static int rename_patiently(HANDLE file, FILE_RENAME_INFO *request, DWORD size)
{
    ULONGLONG deadline = GetTickCount64() + BUSY_TIMEOUT_MS;
    while (!rename_try(file, request, size)) {
        DWORD failure = GetLastError();
        bool is_busy = failure == ERROR_ACCESS_DENIED || failure == ERROR_SHARING_VIOLATION;
        if (!is_busy || GetTickCount64() > deadline)
            return tree_outcome(FALSE);
        Sleep(BUSY_PAUSE_MS);
    }
    return 0;
}

/* Renames a file that is open with DELETE, and replaces any file that has the new name. */
static int handle_rename(HANDLE file, const struct tree_node *folder, const char *name)
{
    WCHAR *path;
    int result = tree_path(folder, name, &path);
    if (result < 0)
        return result;
    size_t length = wcslen(path) * sizeof *path, size = sizeof(FILE_RENAME_INFO) + length;
    FILE_RENAME_INFO *request = calloc(1, size);
    result = -ENOMEM;
    if (request) {
        request->FileNameLength = (DWORD)length;
        memcpy((char *)request + offsetof(FILE_RENAME_INFO, FileName), path, length + sizeof *path);
        result = rename_patiently(file, request, (DWORD)size);
    }
    free(request);
    free(path);
    return result;
}

/* Renames a link that was just made, or removes it. */
static int link_place(const WCHAR *temporary, const struct tree_node *folder, const char *name,
                      const struct tree_attributes *attributes)
{
    HANDLE link = tree_handle_open(temporary, DELETE | FILE_WRITE_ATTRIBUTES, false);
    if (link == INVALID_HANDLE_VALUE)
        return GetLastError() == ERROR_FILE_NOT_FOUND ? -ENOTSUP : tree_outcome(FALSE);
    int result = attributes ? times_set(link, *attributes) : 0;
    if (result == 0)
        result = handle_rename(link, folder, name);
    if (result < 0)
        temporary_set(link, true);
    CloseHandle(link);
    return result;
}

int tree_make_symlink(struct tree_node *folder, const char *name, const char *target,
                      bool is_to_folder, const struct tree_attributes *attributes)
{
    /* Whoever looked at a link to another machine would send it their credentials. */
    struct wide text = wide_of(target);
    if (!*text.text || !strncmp(target, "//", 2) || strpbrk(target, "\\:?"))
        return -EILSEQ;
    for (WCHAR *at = text.text; (at = wcschr(at, L'/'));)
        *at = L'\\';
    DWORD flags = SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE |
                  (is_to_folder ? SYMBOLIC_LINK_FLAG_DIRECTORY : 0);
    WCHAR *temporary;
    int result = tree_temporary_path(folder, &temporary);
    if (result == 0)
        result = tree_outcome(CreateSymbolicLinkW(temporary, text.text, flags));
    if (result == 0)
        result = link_place(temporary, folder, name, attributes);
    free(temporary);
    return result;
}

int tree_make_special(struct tree_node *folder __attribute__((unused)),
                      const char *name __attribute__((unused)),
                      enum tree_kind kind __attribute__((unused)),
                      const struct tree_attributes *attributes __attribute__((unused)))
{
    return -ENOTSUP;
}

int tree_make_hard_link(struct tree_node *from_folder, const char *from_name,
                        struct tree_node *folder, const char *name)
{
    WCHAR *from, *temporary = NULL;
    int result = tree_path(from_folder, from_name, &from);
    if (result == 0)
        result = tree_temporary_path(folder, &temporary);
    if (result == 0)
        result = tree_outcome(CreateHardLinkW(temporary, from, NULL));
    if (result == 0)
        result = link_place(temporary, folder, name, NULL);
    free(from);
    free(temporary);
    return result;
}

int tree_draft_open(struct tree_node *folder, const char *name, const struct tree_status *old,
                    unsigned flags, struct tree_draft **draft)
{
    WCHAR *path;
    *draft = NULL;
    if (flags & TREE_DRAFT_CONTENTS) /* only guests are asked for that */
        return -ENOTSUP;
    int result = tree_temporary_path(folder, &path);
    if (result < 0)
        return result;
    HANDLE file = CreateFileW(path, GENERIC_READ | GENERIC_WRITE | DELETE, SHARE_ALL, NULL,
                              CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    result = tree_outcome(file != INVALID_HANDLE_VALUE);
    free(path);
    if (result < 0)
        return result;
    result = temporary_set(file, true);
    *draft = result == 0 ? malloc(sizeof **draft) : NULL;
    if (!*draft) {
        CloseHandle(file);
        return result < 0 ? result : -ENOMEM;
    }
    **draft =
        (struct tree_draft){file, folder, name, .needs_sync = old && flags & TREE_DRAFT_NAMED};
    return 0;
}

int tree_draft_write(struct tree_draft *draft, const void *data, size_t size)
{
    DWORD count;
    draft->size += size;
    if (!WriteFile(draft->file, data, (DWORD)size, &count, NULL))
        return tree_outcome(FALSE);
    return count == size ? 0 : -ENOSPC;
}

int tree_draft_skip(struct tree_draft *draft, uint64_t size)
{
    if (size > INT64_MAX - draft->size)
        return -EFBIG;
    if (!draft->is_sparse) /* where this fails, the hole is stored as zeros */
        DeviceIoControl(draft->file, FSCTL_SET_SPARSE, NULL, 0, NULL, 0, &(DWORD){0}, NULL);
    draft->is_sparse = true;
    draft->size += size;
    LARGE_INTEGER position = {.QuadPart = (LONGLONG)draft->size};
    if (!SetFilePointerEx(draft->file, position, NULL, FILE_BEGIN))
        return tree_outcome(FALSE);
    return tree_outcome(SetEndOfFile(draft->file));
}

int tree_draft_commit(struct tree_draft *draft, const struct tree_attributes *attributes)
{
    int result = times_set(draft->file, *attributes);
    if (result == 0 && draft->needs_sync)
        result = tree_outcome(FlushFileBuffers(draft->file));
    if (result == 0)
        result = temporary_set(draft->file, false);
    if (result == 0)
        result = handle_rename(draft->file, draft->folder, draft->name);
    if (result < 0) {
        temporary_set(draft->file, true);
        return result;
    }
    /* This comes last, as a read-only file could not have been removed. */
    return attributes->mode & 0200 ? 0 : tree_handle_set_attributes(draft->file, attributes);
}

void tree_draft_close(struct tree_draft *draft)
{
    if (draft)
        CloseHandle(draft->file);
    free(draft);
}
