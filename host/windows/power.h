/* Notices of the host's sleep, which mingw-w64 10 does not declare. */
#pragma once

#include <windows.h>

enum { POWER_NOTIFY_BY_CALLBACK = 2 };

struct power_subscriber {
    ULONG(CALLBACK *notify)(void *context, ULONG event, void *setting);
    void *context;
};

DWORD WINAPI PowerRegisterSuspendResumeNotification(DWORD flags, HANDLE subscriber,
                                                    HPOWERNOTIFY *registration);
