/* VMs across the host's sleep. Resuming a VM renews its timers and has its agent set the clock, so
 * running VMs are paused and resumed. Users see them as running throughout. */
#pragma once

#include "daemon/service/service.h"

/* Has them stand still from when the host announces its sleep until it wakes. */
void vms_follow_sleep(struct service *service);

/* On the loop's thread: catches up with a sleep that was not announced, or a clock that was set. */
void vms_follow_clock(struct service *service);
