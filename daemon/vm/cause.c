#include "daemon/vm/cause.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/vm/serial_log.h"

struct vm_boot vm_current_boot(struct vm *vm)
{
    service_lock(vm->service);
    struct vm_boot boot = {vm->pid, member_number(vm->status, "reboots")};
    service_unlock(vm->service);
    return boot;
}

bool vm_boot_is_current(struct vm *vm, struct vm_boot boot)
{
    struct vm_boot current = vm_current_boot(vm);
    return current.pid == boot.pid && current.reboots == boot.reboots;
}

bool vm_explain_state(struct vm *vm, struct error *error)
{
    service_lock(vm->service);
    enum vm_state state = vm_state(vm);
    bool is_removed = vm->is_removed || state == VM_REMOVING;
    const char *shown = vm_shown_state(vm);
    json_t *reason = vm_reason(vm);
    service_unlock(vm->service);

    if (is_removed)
        error_set(error, ERR_WRONG_STATE, "VM %s was removed", vm->name);
    else
        error_set(error, ERR_WRONG_STATE, "VM %s is %s%s%s", vm->name, shown, reason ? ", as " : "",
                  text_member(reason, "message", ""));
    json_decref(reason);
    return state == VM_STOPPED ? vm_append_console(vm, error) : false;
}

bool vm_check_host(struct vm *vm, struct error *error)
{
    service_lock(vm->service);
    const char *reason = vm_state(vm) == VM_PAUSED ? text_member(vm->status, "reason", "") : "";
    bool has_failed = !strcmp(reason, "host_failure") || !strcmp(reason, "state_damaged");
    service_unlock(vm->service);
    return !has_failed || vm_explain_state(vm, error);
}

bool vm_explain_timeout(struct vm *vm, struct error *error)
{
    if (vm_current_state(vm) == VM_RUNNING)
        return vm_append_console(vm, error);
    struct error state;
    vm_explain_state(vm, &state);
    return error_append(error, ": %s", state.message);
}
