/* Windows' locks keep others from reading and writing, so a guest's are taken on bytes that no file
 * has: its ranges 2^63 further on, and flock() on one byte just below. A program of the host meets
 * them if it locks the whole file.
 *
 * Windows cannot split, join or upgrade a lock, only drop it and take another. So every change is
 * made under a lock of the guard byte, and nobody gets in between. */
#include "host/shared_file.h"
#include "host/windows/shares/private.h"

#define RANGES_START (UINT64_C(1) << 63)
#define WHOLE_BYTE (RANGES_START - 2)
#define GUARD_BYTE (RANGES_START - 3)
#define HOST_BYTE (RANGES_START - 4) /* only a program of the host holds it exclusively */
#define OWN_BYTE (HOST_BYTE - 1 - GetCurrentThreadId()) /* no other worker tries it */

/* The very last byte is left out, as a lock's end must not wrap. */
#define LAST_BYTE ((uint64_t)INT64_MAX - 1)

enum { GUARD_SPINS = 100, GUARD_TIMEOUT_MS = 2000 };

static int bytes_lock(HANDLE file, uint64_t first, uint64_t count, uint32_t type)
{
    OVERLAPPED at = {.Offset = (DWORD)first, .OffsetHigh = (DWORD)(first >> 32)};
    DWORD flags =
        LOCKFILE_FAIL_IMMEDIATELY | (type == HOST_LOCK_EXCLUSIVE ? LOCKFILE_EXCLUSIVE_LOCK : 0);
    if (LockFileEx(file, flags, 0, (DWORD)count, (DWORD)(count >> 32), &at))
        return 0;
    return GetLastError() == ERROR_LOCK_VIOLATION ? UV_EAGAIN : HOST_ENOLCK;
}

static void bytes_unlock(HANDLE file, uint64_t first, uint64_t count)
{
    UnlockFile(file, (DWORD)first, (DWORD)(first >> 32), (DWORD)count, (DWORD)(count >> 32));
}

static int bytes_try(HANDLE file, uint64_t first, uint64_t count, uint32_t type)
{
    int failure = bytes_lock(file, first, count, type);
    if (!failure)
        bytes_unlock(file, first, count);
    return failure;
}

/* While a program of the host shares the whole file, nobody can take an exclusive lock, and sharing
 * the guard is enough. UV_EAGAIN means that such a program has the file to itself. */
static int guard_take(HANDLE file)
{
    ULONGLONG deadline = GetTickCount64() + GUARD_TIMEOUT_MS;
    for (int i = 0; GetTickCount64() < deadline; i++) {
        int failure = bytes_lock(file, GUARD_BYTE, 1, HOST_LOCK_EXCLUSIVE);
        if (failure != UV_EAGAIN)
            return failure;
        failure = bytes_try(file, HOST_BYTE, 1, HOST_LOCK_SHARED);
        if (failure)
            return failure;
        /* Another worker's guard may have ended just now, and is then taken in the next round. */
        if (bytes_lock(file, GUARD_BYTE, 1, HOST_LOCK_SHARED) == 0) {
            if (bytes_try(file, OWN_BYTE, 1, HOST_LOCK_EXCLUSIVE) == UV_EAGAIN)
                return 0;
            bytes_unlock(file, GUARD_BYTE, 1);
        }
        Sleep(i >= GUARD_SPINS);
    }
    return HOST_ENOLCK;
}

int host_file_lock_whole(uv_file file, enum host_lock_type held, enum host_lock_type wanted)
{
    HANDLE handle = uv_get_osfhandle(file);
    if (held == wanted)
        return 0;
    bool is_guarded = wanted != HOST_LOCK_NONE && guard_take(handle) == 0;
    if (held != HOST_LOCK_NONE)
        bytes_unlock(handle, WHOLE_BYTE, 1);
    int failure = wanted == HOST_LOCK_NONE ? 0 : bytes_lock(handle, WHOLE_BYTE, 1, wanted);
    if (is_guarded)
        bytes_unlock(handle, GUARD_BYTE, 1);
    return failure;
}

static uint64_t range_size(struct host_lock range)
{
    return range.first > LAST_BYTE
               ? 0
               : (range.last < LAST_BYTE ? range.last : LAST_BYTE) - range.first + 1;
}

static bool ranges_include(const struct host_locks *ranges, struct host_lock range)
{
    unsigned low = 0, high = ranges->count;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        const struct host_lock *found = &ranges->ranges[middle];
        if (found->first == range.first)
            return found->last == range.last && found->type == range.type;
        if (found->first < range.first)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

static void ranges_drop(HANDLE file, const struct host_locks *ranges, const struct host_locks *kept)
{
    for (unsigned i = 0; i < ranges->count; i++) {
        struct host_lock range = ranges->ranges[i];
        if (range_size(range) && !ranges_include(kept, range))
            bytes_unlock(file, RANGES_START + range.first, range_size(range));
    }
}

/* Takes all that are not among those `kept`, or none. */
static int ranges_take(HANDLE file, const struct host_locks *ranges, const struct host_locks *kept)
{
    for (unsigned i = 0; i < ranges->count; i++) {
        struct host_lock range = ranges->ranges[i];
        if (!range_size(range) || ranges_include(kept, range))
            continue;
        int failure = bytes_lock(file, RANGES_START + range.first, range_size(range), range.type);
        if (failure) {
            ranges_drop(file, &(struct host_locks){ranges->ranges, i}, kept);
            return failure;
        }
    }
    return 0;
}

int host_file_lock_range(uv_file file, struct host_lock change, const struct host_locks *before,
                         const struct host_locks *after)
{
    HANDLE handle = uv_get_osfhandle(file);
    int unguarded = guard_take(handle);
    if (unguarded && change.type != HOST_LOCK_NONE)
        return unguarded;
    ranges_drop(handle, before, after);
    int failure = ranges_take(handle, after, before);
    if (failure)
        ranges_take(handle, before, after);
    if (!unguarded)
        bytes_unlock(handle, GUARD_BYTE, 1);
    return failure;
}

static bool range_is_taken(HANDLE file, struct host_lock range)
{
    return range_size(range) &&
           bytes_try(file, RANGES_START + range.first, range_size(range), range.type) == UV_EAGAIN;
}

/* Windows tells only whether something is in the way. This narrows the range to the first and the
 * last byte that are, which may belong to different locks. */
static void range_narrow(HANDLE file, struct host_lock *range)
{
    for (uint64_t high = range->last; range->first < high;) {
        uint64_t middle = range->first + (high - range->first) / 2;
        if (range_is_taken(file, (struct host_lock){range->first, middle, range->type}))
            high = middle;
        else
            range->first = middle + 1;
    }
    if (range->last == INT64_MAX &&
        range_is_taken(file, (struct host_lock){LAST_BYTE, LAST_BYTE, range->type}))
        return;
    for (uint64_t low = range->first; low < range->last;) {
        uint64_t middle = range->last - (range->last - low) / 2;
        if (range_is_taken(file, (struct host_lock){middle, range->last, range->type}))
            low = middle;
        else
            range->last = middle - 1;
    }
}

int host_file_find_lock(uv_file file, const struct host_locks *held, struct host_lock *lock)
{
    HANDLE handle = uv_get_osfhandle(file);
    const struct host_locks none = {0};
    int failure = guard_take(handle);
    if (failure == UV_EAGAIN)
        *lock = (struct host_lock){0, INT64_MAX, HOST_LOCK_EXCLUSIVE};
    if (failure)
        return failure == UV_EAGAIN ? 0 : failure;
    ranges_drop(handle, held, &none);
    if (range_is_taken(handle, *lock)) {
        range_narrow(handle, lock);
        struct host_lock first = {lock->first, lock->first, HOST_LOCK_SHARED};
        lock->type = range_is_taken(handle, first) ? HOST_LOCK_EXCLUSIVE : HOST_LOCK_SHARED;
    } else {
        lock->type = HOST_LOCK_NONE;
    }
    failure = ranges_take(handle, held, &none);
    bytes_unlock(handle, GUARD_BYTE, 1);
    return failure;
}
