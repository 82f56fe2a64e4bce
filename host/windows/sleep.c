#include "host/sleep.h"

#include "host/windows/power.h"

static ULONG CALLBACK on_power(void *context, ULONG event, void *setting)
{
    (void)setting;
    const struct host_sleep_calls *calls = context;
    if (event == PBT_APMSUSPEND)
        calls->suspend(calls->context);
    else if (event == PBT_APMRESUMEAUTOMATIC)
        calls->resume(calls->context);
    return ERROR_SUCCESS;
}

/* Unlike the service manager's power events, these also reach a user's own daemon. */
void host_sleep_subscribe(const struct host_sleep_calls *calls)
{
    static struct host_sleep_calls kept;
    static struct power_subscriber subscriber = {on_power, &kept};
    kept = *calls;
    PowerRegisterSuspendResumeNotification(POWER_NOTIFY_BY_CALLBACK, &subscriber,
                                           &(HPOWERNOTIFY){NULL});
}
