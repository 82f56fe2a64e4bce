#include "host/disk.h"

#include <io.h>
#include <winioctl.h>

/* Unbuffered I/O is chosen when a handle is opened, so whoever opens the file decides. */
void host_disk_set_direct(uv_file file, bool direct)
{
    (void)file;
    (void)direct;
}

struct host_disk_alignment host_disk_alignment(uv_file file)
{
    (void)file;
    return (struct host_disk_alignment){1, 1};
}

int64_t host_disk_size(uv_file file)
{
    LARGE_INTEGER size;
    if (!GetFileSizeEx(uv_get_osfhandle(file), &size))
        return uv_translate_sys_error((int)GetLastError());
    return size.QuadPart;
}

int64_t host_disk_read_cached(uv_file file, const uv_buf_t *buffers, unsigned count,
                              uint64_t offset)
{
    (void)file;
    (void)buffers;
    (void)count;
    (void)offset;
    return UV_ENOTSUP;
}

int host_disk_punch(uv_file file, uint64_t offset, uint64_t size)
{
    FILE_ZERO_DATA_INFORMATION range = {.FileOffset.QuadPart = (LONGLONG)offset,
                                        .BeyondFinalZero.QuadPart = (LONGLONG)(offset + size)};
    DWORD returned;
    bool done = DeviceIoControl(uv_get_osfhandle(file), FSCTL_SET_ZERO_DATA, &range, sizeof range,
                                NULL, 0, &returned, NULL);
    return done ? 0 : UV_ENOTSUP;
}

uint64_t host_disk_hole_size(uv_file file, uint64_t offset)
{
    (void)file;
    (void)offset;
    return 0;
}

bool host_disk_is_full(int status)
{
    return status == UV_ENOSPC;
}
