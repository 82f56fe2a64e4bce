#include "host/sleep.h"

/* Linux freezes all processes, and its monotonic clock with them. */
void host_sleep_subscribe(const struct host_sleep_calls *calls)
{
    (void)calls;
}
