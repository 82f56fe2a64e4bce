/* Asks a guest to power off. */
#include "daemon/vm/internal.h"

bool vm_stop(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_RUNNING, "stop", error))
        return false;
    bool ok = vm_tell_worker(vm, "power_button", error) || vm_current_state(vm) == VM_STOPPED;
    vm_unlock(vm);
    struct vm_condition stopped = {.until = "stopped", .timeout_s = timeout_s};
    if (!ok)
        return error_prefix(error, "cannot stop VM %s", vm->name);
    if (vm_wait(vm, &stopped, caller, error))
        return true;
    return error_set(error, ERR_TIMED_OUT,
                     "VM %s did not power off within %d s and is left running; `berth kill %s` "
                     "forces it off",
                     vm->name, (int)timeout_s, vm->name);
}
