#include "host/disk.h"

#include <io.h>
#include <malloc.h>
#include <string.h>
#include <winioctl.h>
#include <winternl.h>

#include "host/native_path.h"
#include "host/windows/system.h"

enum {
    LARGEST_SECTOR = 4096,
    GATHERED_MAX = 512 << 10, /* the heap takes fresh pages for each block of a MiB */
};

static ULONG fact_of(HANDLE file, FILE_INFORMATION_CLASS class)
{
    IO_STATUS_BLOCK io;
    ULONG value = 0;
    NtQueryInformationFile(file, &io, &value, sizeof value, class);
    return value;
}

static bool is_writable(uv_file file)
{
    return fact_of(uv_get_osfhandle(file), FileAccessInformation) & FILE_WRITE_DATA;
}

/* The flags are fixed when a file is opened, so it is opened again behind the same descriptor. */
int host_disk_prepare(uv_file file, bool direct)
{
    DWORD access = GENERIC_READ | (is_writable(file) ? GENERIC_WRITE : 0);
    DWORD flags = FILE_FLAG_OVERLAPPED | (direct ? FILE_FLAG_NO_BUFFERING : 0);
    HANDLE again = ReOpenFile(uv_get_osfhandle(file), access, SHARE_ALL, flags);
    if (again == INVALID_HANDLE_VALUE && GetLastError() == ERROR_ACCESS_DENIED &&
        identity_enter_caller())
        again = ReOpenFile(uv_get_osfhandle(file), access, SHARE_ALL, flags);
    int result = system_outcome(again != INVALID_HANDLE_VALUE);
    host_path_leave();
    if (result < 0)
        return result;
    uv_file other = descriptor_adopt(again);
    if (other < 0)
        return UV_EMFILE;
    result = _dup2(other, file) == 0 ? 0 : UV_EMFILE;
    _close(other);
    return result;
}

/* A lock belongs to the process that took it, so a worker renews the daemon's. */
void host_disk_set_direct(uv_file file, bool direct)
{
    (void)direct;
    lock_join(file, is_writable(file));
}

struct host_disk_alignment host_disk_alignment(uv_file file)
{
    HANDLE handle = uv_get_osfhandle(file);
    if (!(fact_of(handle, FileModeInformation) & FILE_NO_INTERMEDIATE_BUFFERING))
        return (struct host_disk_alignment){1, 1};
    FILE_STORAGE_INFO storage;
    uint32_t sector =
        GetFileInformationByHandleEx(handle, FileStorageInfo, &storage, sizeof storage)
            ? storage.LogicalBytesPerSector
            : LARGEST_SECTOR;
    return (struct host_disk_alignment){sector, sector};
}

int64_t host_disk_size(uv_file file)
{
    LARGE_INTEGER size;
    return system_outcome(GetFileSizeEx(uv_get_osfhandle(file), &size)) ?: size.QuadPart;
}

static int64_t buffer_transfer(uv_file file, bool write, uv_buf_t buffer, uint64_t offset)
{
    HANDLE handle = uv_get_osfhandle(file);
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, offset) &&
                (write ? WriteFile(handle, buffer.base, buffer.len, NULL, &call)
                       : ReadFile(handle, buffer.base, buffer.len, NULL, &call));
    int64_t moved = overlapped_finish(handle, &call, done, INFINITE);
    return moved == UV_EOF ? 0 : moved;
}

/* Copies `size` bytes from the list to `whole`, or back. */
static void list_copy(const uv_buf_t *buffers, char *whole, size_t size, bool to_whole)
{
    for (size_t done = 0; done < size; done += buffers->len, buffers++) {
        size_t part = size - done < buffers->len ? size - done : buffers->len;
        if (to_whole)
            memcpy(whole + done, buffers->base, part);
        else
            memcpy(buffers->base, whole + done, part);
    }
}

/* Windows takes a list only if it is of single pages. Copying it into one buffer costs far less
 * than waiting for the drive once for each piece. */
int64_t host_disk_transfer(uv_file file, bool write, const uv_buf_t *buffers, unsigned count,
                           uint64_t offset)
{
    size_t size = 0;
    unsigned taken = 0;
    while (taken < count && size + buffers[taken].len <= GATHERED_MAX)
        size += buffers[taken++].len;
    char *whole = taken > 1 ? _aligned_malloc(size, LARGEST_SECTOR) : NULL;
    if (!whole)
        return count ? buffer_transfer(file, write, buffers[0], offset) : 0;
    if (write)
        list_copy(buffers, whole, size, true);
    int64_t moved = buffer_transfer(file, write, uv_buf_init(whole, (unsigned)size), offset);
    if (!write && moved > 0)
        list_copy(buffers, whole, (size_t)moved, false);
    _aligned_free(whole);
    return moved;
}

int64_t host_disk_read_cached(uv_file file, const uv_buf_t *buffers, unsigned count,
                              uint64_t offset)
{
    (void)file, (void)buffers, (void)count, (void)offset;
    return UV_ENOTSUP;
}

static int64_t control(uv_file file, DWORD code, void *input, DWORD input_size, void *output,
                       DWORD output_size)
{
    HANDLE handle = uv_get_osfhandle(file);
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, 0) &&
                DeviceIoControl(handle, code, input, input_size, output, output_size, NULL, &call);
    return overlapped_finish(handle, &call, done, INFINITE);
}

static bool make_sparse(uv_file file)
{
    return control(file, FSCTL_SET_SPARSE, NULL, 0, NULL, 0) >= 0;
}

/* In a file that is not sparse, NTFS allocates and zeroes all that a write skips. */
void host_file_allow_holes(uv_file file)
{
    make_sparse(file);
}

int host_disk_resize(uv_file file, uint64_t size)
{
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)size};
    return system_outcome(
        SetFileInformationByHandle(uv_get_osfhandle(file), FileEndOfFileInfo, &end, sizeof end));
}

int host_disk_punch(uv_file file, uint64_t offset, uint64_t size)
{
    FILE_ZERO_DATA_INFORMATION range = {.FileOffset.QuadPart = (LONGLONG)offset,
                                        .BeyondFinalZero.QuadPart = (LONGLONG)(offset + size)};
    return make_sparse(file) &&
                   control(file, FSCTL_SET_ZERO_DATA, &range, sizeof range, NULL, 0) >= 0
               ? 0
               : UV_ENOTSUP;
}

uint64_t host_disk_hole_size(uv_file file, uint64_t offset)
{
    int64_t rest = host_disk_size(file) - (int64_t)offset;
    FILE_ALLOCATED_RANGE_BUFFER asked = {.FileOffset.QuadPart = (LONGLONG)offset,
                                         .Length.QuadPart = rest};
    FILE_ALLOCATED_RANGE_BUFFER first = {0}; /* filled in even where there are more than fit */
    if (rest <= 0)
        return 0;
    if (control(file, FSCTL_QUERY_ALLOCATED_RANGES, &asked, sizeof asked, &first, sizeof first) ==
        0)
        return rest;
    return first.FileOffset.QuadPart > (LONGLONG)offset ? first.FileOffset.QuadPart - offset : 0;
}

bool host_disk_is_full(int status)
{
    return status == UV_ENOSPC;
}
