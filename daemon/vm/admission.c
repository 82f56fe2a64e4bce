/* Refuses a start that would promise guests more memory than the host has. */
#include <string.h>

#include "common/members.h"
#include "daemon/vm/internal.h"

static int64_t memory_of(const struct vm *vm)
{
    return member_number(record_settings(vm->record), "memory");
}

bool vm_admit(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    struct service *service = vm->service;
    int64_t promised = 0;
    service_lock(service);
    for (const struct vm *other = service->vms; other; other = other->next) {
        if (vm_state(other) & VM_LIVE || (other->activity && !strcmp(other->activity, "starting")))
            promised += memory_of(other);
    }
    bool fits = promised + memory_of(vm) <= service->memory_limit;
    if (fits)
        vm->activity = "starting";
    vm_announce(vm);
    service_unlock(service);
    return fits ||
           error_set(error, ERR_HOST_FULL,
                     "it needs %lld MiB, and other VMs have %lld of the host's %lld MiB; stop or "
                     "save one, or raise berthd's memory_limit or BERTH_MEMORY_LIMIT",
                     (long long)memory_of(vm) >> 20, (long long)promised >> 20,
                     (long long)service->memory_limit >> 20);
}
