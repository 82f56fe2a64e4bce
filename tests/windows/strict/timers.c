/* A timeout ends at a tick of the system's clock, and a precise timer at one of half a millisecond.
 */
#include "tests/windows/strict/strict.h"

/* In Windows' units of 100 ns. */
enum { MILLISECOND = 10000, TICK = 156250, PRECISE_TICK = 5000 };
enum { HIGH_RESOLUTION = 2, HANDLES = 1 << 16 };

static bool is_precise[HANDLES];

static int64_t now(void)
{
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)((__int128)count.QuadPart * 1000 * MILLISECOND / frequency.QuadPart);
}

static int64_t to_next_tick(int64_t wait, int64_t tick)
{
    return wait + tick - (now() + wait) % tick;
}

static DWORD coarse(DWORD timeout_ms)
{
    if (timeout_ms == 0 || timeout_ms > INT32_MAX)
        return timeout_ms;
    return (DWORD)(to_next_tick((int64_t)timeout_ms * MILLISECOND, TICK) / MILLISECOND + 1);
}

static void WINAPI strict_Sleep(DWORD timeout_ms)
{
    Sleep(coarse(timeout_ms));
}

static DWORD WINAPI strict_SleepEx(DWORD timeout_ms, BOOL is_alertable)
{
    return SleepEx(coarse(timeout_ms), is_alertable);
}

static DWORD WINAPI strict_WaitForSingleObject(HANDLE object, DWORD timeout_ms)
{
    return WaitForSingleObject(object, coarse(timeout_ms));
}

static DWORD WINAPI strict_WaitForMultipleObjects(DWORD count, const HANDLE *objects, BOOL all,
                                                  DWORD timeout_ms)
{
    return WaitForMultipleObjects(count, objects, all, coarse(timeout_ms));
}

static BOOL WINAPI strict_SleepConditionVariableCS(CONDITION_VARIABLE *condition,
                                                   CRITICAL_SECTION *lock, DWORD timeout_ms)
{
    return SleepConditionVariableCS(condition, lock, coarse(timeout_ms));
}

static BOOL WINAPI strict_GetQueuedCompletionStatusEx(HANDLE port, OVERLAPPED_ENTRY *entries,
                                                      ULONG room, ULONG *count, DWORD timeout_ms,
                                                      BOOL is_alertable)
{
    return GetQueuedCompletionStatusEx(port, entries, room, count, coarse(timeout_ms),
                                       is_alertable);
}

static ULONGLONG WINAPI strict_GetTickCount64(void)
{
    return GetTickCount64() * MILLISECOND / TICK * TICK / MILLISECOND;
}

static bool *precision_of(HANDLE timer)
{
    return &is_precise[(uintptr_t)timer / 4 % HANDLES];
}

static HANDLE WINAPI strict_CreateWaitableTimerExW(SECURITY_ATTRIBUTES *security, const WCHAR *name,
                                                   DWORD flags, DWORD access)
{
    HANDLE timer = CreateWaitableTimerExW(security, name, flags, access);
    *precision_of(timer) = flags & HIGH_RESOLUTION;
    return timer;
}

static BOOL WINAPI strict_SetWaitableTimer(HANDLE timer, const LARGE_INTEGER *due, LONG period,
                                           PTIMERAPCROUTINE routine, void *context, BOOL wakes)
{
    LARGE_INTEGER later = *due;
    if (due->QuadPart < 0)
        later.QuadPart = -to_next_tick(-due->QuadPart, *precision_of(timer) ? PRECISE_TICK : TICK);
    return SetWaitableTimer(timer, &later, period, routine, context, wakes);
}

void timers_install(void)
{
    IMPORT_REPLACE(Sleep);
    IMPORT_REPLACE(SleepEx);
    IMPORT_REPLACE(WaitForSingleObject);
    IMPORT_REPLACE(WaitForMultipleObjects);
    IMPORT_REPLACE(SleepConditionVariableCS);
    IMPORT_REPLACE(GetQueuedCompletionStatusEx);
    IMPORT_REPLACE(GetTickCount64);
    IMPORT_REPLACE(CreateWaitableTimerExW);
    IMPORT_REPLACE(SetWaitableTimer);
}
