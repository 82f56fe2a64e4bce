#include "host/event.h"

#include <stdlib.h>
#include <uv.h>

/* mingw-w64 10 lacks these two. */
#ifndef CREATE_WAITABLE_TIMER_HIGH_RESOLUTION
#define CREATE_WAITABLE_TIMER_HIGH_RESOLUTION 2
#endif
#ifndef PROCESS_POWER_THROTTLING_IGNORE_TIMER_RESOLUTION
#define PROCESS_POWER_THROTTLING_IGNORE_TIMER_RESOLUTION 4
#endif

struct host_event {
    HANDLE signal; /* first, so that it wins when both are set */
    HANDLE timer;
};

struct host_event *host_event_create(void)
{
    struct host_event *event = calloc(1, sizeof *event);
    if (!event)
        return NULL;
    event->signal = CreateEventW(NULL, FALSE, FALSE, NULL);
    event->timer =
        CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    if (event->signal && event->timer)
        return event;
    host_event_destroy(event);
    return NULL;
}

void host_event_destroy(struct host_event *event)
{
    if (!event)
        return;
    if (event->signal)
        CloseHandle(event->signal);
    if (event->timer)
        CloseHandle(event->timer);
    free(event);
}

void host_event_signal(struct host_event *event)
{
    SetEvent(event->signal);
}

bool host_event_wait(struct host_event *event, uint64_t deadline_ns)
{
    if (deadline_ns == HOST_NEVER)
        return WaitForSingleObject(event->signal, INFINITE) == WAIT_OBJECT_0;

    /* The timer follows another clock than uv_hrtime(), so it may fire a little early. */
    const HANDLE handles[] = {event->signal, event->timer};
    for (uint64_t now = uv_hrtime(); now < deadline_ns; now = uv_hrtime()) {
        LARGE_INTEGER from_now = {.QuadPart = -(int64_t)((deadline_ns - now) / 100 + 1)};
        SetWaitableTimer(event->timer, &from_now, 0, NULL, NULL, FALSE);
        if (WaitForMultipleObjects(2, handles, FALSE, INFINITE) == WAIT_OBJECT_0)
            return true;
    }
    return WaitForSingleObject(event->signal, 0) == WAIT_OBJECT_0;
}

void host_thread_want_precise_timers(void)
{
    /* The second control is new in Windows 11, and an unknown one fails the whole call. */
    const ULONG controls[] = {PROCESS_POWER_THROTTLING_EXECUTION_SPEED |
                                  PROCESS_POWER_THROTTLING_IGNORE_TIMER_RESOLUTION,
                              PROCESS_POWER_THROTTLING_EXECUTION_SPEED};
    for (size_t i = 0; i < sizeof controls / sizeof *controls; i++) {
        PROCESS_POWER_THROTTLING_STATE unthrottled = {
            .Version = PROCESS_POWER_THROTTLING_CURRENT_VERSION, .ControlMask = controls[i]};
        if (SetProcessInformation(GetCurrentProcess(), ProcessPowerThrottling, &unthrottled,
                                  sizeof unthrottled))
            return;
    }
}

void host_thread_lower_priority(void)
{
    SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL);
}

void host_thread_yield(void)
{
    SwitchToThread();
}
