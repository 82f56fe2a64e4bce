/* Refuses a start that would promise guests more memory than the host has. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/units.h"
#include "daemon/vm/internal.h"

bool admission_read_limit(struct service *service, struct error *error)
{
    const char *chosen = getenv("BERTH_MEMORY_LIMIT");
    if ((service->memory_limit = member_number(service->configuration, "memory_limit")))
        return true;
    if (chosen && *chosen)
        return size_parse(chosen, &service->memory_limit) ||
               error_set(error, ERR_INVALID_FIELD,
                         "BERTH_MEMORY_LIMIT must be a size such as 64G, not \"%s\"", chosen);
    uint64_t total = uv_get_total_memory(), allowed = uv_get_constrained_memory();
    service->memory_limit = (int64_t)(allowed && allowed < total ? allowed : total);
    return true;
}

static int64_t memory_of(const struct vm *vm)
{
    return member_number(json_object_get(vm->record, "settings"), "memory");
}

bool vm_admit(struct vm *vm, struct error *error)
{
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
