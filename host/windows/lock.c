/* Windows' locks keep others from reading and writing, and are not passed on with a handle. So two
 * bytes far past any end stand for a file's writer and its readers, and each is held shared: a
 * worker can then join the daemon before that lets go. */
#include "host/lock.h"
#include "host/files.h"
#include "host/windows/system.h"

#define WRITER_BYTE (UINT64_C(1) << 62)
#define READER_BYTE (WRITER_BYTE + 1)

enum { ATTEMPTS = 10 }; /* another process may hold the bytes for a moment, to test them */

const bool host_locks_pass_with_files = false;

static int range_lock(uv_file file, uint64_t offset, DWORD size, DWORD flags)
{
    HANDLE handle = uv_get_osfhandle(file);
    OVERLAPPED call;
    BOOL done = overlapped_init(&call, offset) && LockFileEx(handle, flags, 0, size, 0, &call);
    int64_t result = overlapped_finish(handle, &call, done, INFINITE);
    return result < 0 ? (int)result : 0;
}

bool lock_join(uv_file file, bool as_writer)
{
    return range_lock(file, as_writer ? WRITER_BYTE : READER_BYTE, 1, 0) == 0;
}

bool host_file_lock(uv_file file, bool exclusive)
{
    DWORD size = exclusive ? 2 : 1;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++, Sleep(1)) {
        int result = range_lock(file, WRITER_BYTE, size,
                                LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY);
        if (result == 0) {
            lock_join(file, exclusive);
            UnlockFile(uv_get_osfhandle(file), 0, WRITER_BYTE >> 32, size, 0);
        }
        /* Any other failure is a file system without locks, which is no reason to refuse. */
        if (result != UV_EBUSY)
            return true;
    }
    return false;
}
