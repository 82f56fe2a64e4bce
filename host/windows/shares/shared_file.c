#include "host/shared_file.h"

#include <stdlib.h>
#include <string.h>

#include "host/windows/shares/private.h"

#include <winioctl.h>

/* The C library has 2,048 descriptors, and the worker's disks, memory and pipes need some. */
enum { FILES_MAX = 1536, LISTING_ROOM = 32 << 10 };
enum { KEEP_SIZE = 0x1, PUNCH_HOLE = 0x2, ZERO_RANGE = 0x10 };

unsigned host_shared_files_max(void)
{
    return FILES_MAX;
}

static uint32_t listed_type(const FILE_ID_BOTH_DIR_INFO *listed)
{
    if (listed->FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT)
        return 0;
    if (listed->FileAttributes & FILE_ATTRIBUTE_DIRECTORY)
        return HOST_TYPE_FOLDER;
    return listed->FileAttributes & FILE_ATTRIBUTE_SYSTEM ? 0 : HOST_TYPE_FILE;
}

int host_file_list(uv_file folder, int (*found)(void *context, const struct host_entry *entry),
                   void *context)
{
    _Alignas(FILE_ID_BOTH_DIR_INFO) char batch[LISTING_ROOM];
    while (GetFileInformationByHandleEx(uv_get_osfhandle(folder), FileIdBothDirectoryInfo, batch,
                                        sizeof batch)) {
        for (size_t at = 0, step = 1; step; at += step) {
            const FILE_ID_BOTH_DIR_INFO *listed = (const void *)(batch + at);
            char name[FOLDER_NAME_MAX + 1];
            step = listed->NextEntryOffset;
            if (!name_decode(listed->FileName, listed->FileNameLength / sizeof(WCHAR), name) ||
                strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
                continue;
            struct host_entry entry = {name, listed->FileId.QuadPart, listed_type(listed)};
            int result = found(context, &entry);
            if (result)
                return result;
        }
    }
    /* An empty drive has not even ".". */
    return system_outcome(GetLastError() == ERROR_NO_MORE_FILES ||
                          GetLastError() == ERROR_FILE_NOT_FOUND);
}

int host_file_append(uv_file file, const uv_buf_t *buffers, unsigned count)
{
    size_t size = 0;
    for (unsigned i = 0; i < count; i++)
        size += buffers[i].len;
    if (size > INT_MAX)
        return UV_EINVAL;
    char *whole = malloc(size + 1);
    if (!whole)
        return UV_ENOMEM;
    for (size_t i = 0, used = 0; i < count; used += buffers[i++].len)
        memcpy(whole + used, buffers[i].base, buffers[i].len);
    OVERLAPPED end = {.Offset = MAXDWORD, .OffsetHigh = MAXDWORD};
    DWORD written;
    int failure =
        system_outcome(WriteFile(uv_get_osfhandle(file), whole, (DWORD)size, &written, &end));
    free(whole);
    return failure ?: (int)written;
}

/* Windows flushes only for a writer. NTFS keeps a journal of changes to folders. */
int host_file_sync(uv_file file, bool only_data)
{
    (void)only_data;
    HANDLE handle = uv_get_osfhandle(file);
    return nt_has_access(handle, FILE_WRITE_DATA) ? system_outcome(FlushFileBuffers(handle)) : 0;
}

static NTSTATUS range_zero(HANDLE file, bool frees, int64_t offset, int64_t end)
{
    FILE_ZERO_DATA_INFORMATION range = {.FileOffset.QuadPart = offset,
                                        .BeyondFinalZero.QuadPart = end};
    NTSTATUS status = frees ? nt_control(file, FSCTL_SET_SPARSE, NULL, 0, NULL, NULL) : 0;
    return status < 0 ? status
                      : nt_control(file, FSCTL_SET_ZERO_DATA, &range, sizeof range, NULL, NULL);
}

/* Only grows the file, as lowering its size or its allocation would truncate it. */
static NTSTATUS room_make(HANDLE file, bool keeps_size, int64_t end)
{
    FILE_STANDARD_INFORMATION now;
    NTSTATUS status = nt_query(file, FileStandardInformation, &now, sizeof now);
    if (status < 0 || end <= now.EndOfFile.QuadPart ||
        (keeps_size && end <= now.AllocationSize.QuadPart))
        return status;
    return nt_set(file, keeps_size ? FileAllocationInformation : FileEndOfFileInformation, &end,
                  sizeof end);
}

int host_file_allocate(uv_file file, uint32_t mode, uint64_t offset, uint64_t size)
{
    uint32_t action = mode & ~(uint32_t)KEEP_SIZE;
    if (action && action != ZERO_RANGE && mode != (PUNCH_HOLE | KEEP_SIZE))
        return UV_ENOTSUP;
    if (offset > INT64_MAX || size > INT64_MAX - offset)
        return UV_EFBIG;
    HANDLE handle = uv_get_osfhandle(file);
    int64_t end = (int64_t)(offset + size);
    NTSTATUS status = action ? range_zero(handle, action == PUNCH_HOLE, (int64_t)offset, end) : 0;
    if (status >= 0 && action != PUNCH_HOLE)
        status = room_make(handle, mode & KEEP_SIZE, end);
    return nt_is_unsupported(status) ? UV_ENOTSUP : nt_outcome(status);
}

int64_t host_file_seek(uv_file file, uint64_t offset, bool to_hole)
{
    HANDLE handle = uv_get_osfhandle(file);
    FILE_STANDARD_INFORMATION facts;
    int failure = nt_outcome(nt_query(handle, FileStandardInformation, &facts, sizeof facts));
    if (failure)
        return failure;
    int64_t size = facts.EndOfFile.QuadPart, at = (int64_t)offset, start, end;
    if (offset >= (uint64_t)size)
        return UV_ENXIO;
    if (!to_hole)
        return file_data_find(handle, at, size, &start, &end) ? start : UV_ENXIO;
    while (at < size && file_data_find(handle, at, size, &start, &end) && start == at)
        at = end;
    return at < size ? at : size;
}
