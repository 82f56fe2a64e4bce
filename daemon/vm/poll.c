#include "daemon/vm/poll.h"

#include <string.h>

enum { POLL_MS = 20 };

void vm_poll_delay(struct vm *vm)
{
    service_lock(vm->service);
    service_wait(vm->service, uv_hrtime() + POLL_MS * NS_PER_MS);
    service_unlock(vm->service);
}

bool vm_is_starting(struct vm *vm)
{
    service_lock(vm->service);
    bool result = vm->activity && strcmp(vm->activity, "starting") == 0;
    service_unlock(vm->service);
    return result;
}

uint64_t deadline_after(int64_t timeout_s)
{
    return timeout_s ? uv_hrtime() + (uint64_t)timeout_s * NS_PER_S : 0;
}

bool deadline_has_passed(uint64_t deadline)
{
    return deadline && uv_hrtime() >= deadline;
}
