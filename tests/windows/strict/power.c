/* Announces the host's sleep when a test says so, with `service_probe suspend PID` or `resume`. */
#include "host/windows/power.h"

#include <stdio.h>

#include "tests/windows/strict/strict.h"

enum { SUBSCRIBERS = 4 };

static struct power_subscriber subscribers[SUBSCRIBERS];
static _Atomic unsigned subscriber_count;

static DWORD WINAPI pipe_serve(void *pipe)
{
    for (;; DisconnectNamedPipe(pipe)) {
        ULONG event;
        DWORD size;
        ConnectNamedPipe(pipe, NULL);
        if (!ReadFile(pipe, &event, sizeof event, &size, NULL))
            continue;
        for (unsigned i = 0; i < subscriber_count; i++)
            subscribers[i].notify(subscribers[i].context, event, NULL);
        WriteFile(pipe, &event, sizeof event, &size, NULL);
        FlushFileBuffers(pipe);
    }
    return 0;
}

DWORD WINAPI PowerRegisterSuspendResumeNotification(DWORD flags, HANDLE subscriber,
                                                    HPOWERNOTIFY *registration)
{
    if (flags != POWER_NOTIFY_BY_CALLBACK || !registration || subscriber_count == SUBSCRIBERS)
        return ERROR_INVALID_PARAMETER;
    subscribers[subscriber_count] = *(struct power_subscriber *)subscriber;
    *registration = &subscribers[subscriber_count];
    if (subscriber_count++)
        return ERROR_SUCCESS;
    char name[64];
    snprintf(name, sizeof name, POWER_PIPE_FORMAT, GetCurrentProcessId());
    HANDLE pipe = CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX,
                                   PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE, 1, 0, 0, 0, NULL);
    if (pipe != INVALID_HANDLE_VALUE)
        CloseHandle(CreateThread(NULL, 0, pipe_serve, pipe, 0, NULL));
    return ERROR_SUCCESS;
}
