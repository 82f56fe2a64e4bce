/* Asks a guest to power off. A guest that is still booting forgets a press of its power button, and
 * one that is shutting down ignores it, so the button is pressed until the guest has stopped. */
#include "daemon/vm/cause.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/poll.h"
#include "daemon/vm/serial_log.h"
#include "daemon/vm/wait.h"

enum { PRESS_INTERVAL_S = 2, RELEASE_TIMEOUT_S = 60 };

struct stop {
    struct vm *vm;
    struct caller *caller;
    uint64_t deadline;
    int pid; /* the worker that is to stop, once the button has been pressed */
};

/* The lock keeps a press out of a snapshot, and away from a guest that was started afterwards. */
static bool button_press(struct stop *stop, struct error *error)
{
    struct vm *vm = stop->vm;
    if (!vm_lock_until(vm, VM_RUNNING, "stop", stop->deadline, error))
        return false;
    int pid = vm_current_boot(vm).pid;
    stop->pid = stop->pid ? stop->pid : pid;
    bool ok = pid != stop->pid || vm_tell_worker(vm, "power_button", error);
    vm_unlock(vm);
    return ok || error_prefix(error, "cannot stop VM %s", vm->name);
}

/* Whether a press has failed only because the VM has stopped or paused meanwhile. */
static bool has_changed_state(const struct error *error)
{
    return error->code == ERR_WRONG_STATE || error->code == ERR_WORKER_GONE ||
           error->code == ERR_VM_NOT_FOUND;
}

static bool power_off_await(struct stop *stop, int64_t timeout_s, struct error *error)
{
    struct vm *vm = stop->vm;
    uint64_t press_time = deadline_after(PRESS_INTERVAL_S);
    for (;; vm_poll_delay(vm)) {
        bool is_same_worker = vm_current_boot(vm).pid == stop->pid;
        enum vm_state state = vm_current_state(vm);
        if (state == VM_SAVED || !vm_check_host(vm, error)) {
            vm_explain_state(vm, error);
            return error_prefix(error, "the guest did not power off");
        }
        if (!(state & VM_LIVE) || !is_same_worker)
            return true;
        if (deadline_has_passed(stop->deadline) || stop->caller->is_gone(stop->caller))
            break;
        if (state != VM_RUNNING || !deadline_has_passed(press_time))
            continue;
        if (!button_press(stop, error) && !has_changed_state(error) && error->code != ERR_TIMED_OUT)
            return false;
        press_time = deadline_after(PRESS_INTERVAL_S);
    }
    error_set(error, ERR_TIMED_OUT,
              "VM %s did not power off within %d s and is left %s; `berth kill %s` forces it off",
              vm->name, (int)timeout_s, vm_current_state(vm) == VM_PAUSED ? "paused" : "running",
              vm->name);
    return vm_append_console(vm, error);
}

static bool guest_stop(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    struct stop stop = {vm, caller, .deadline = deadline_after(timeout_s)};
    if (!vm_check_host(vm, error))
        return error_prefix(error, "cannot stop the guest");
    if (!button_press(&stop, error) && !(stop.pid && has_changed_state(error)))
        return false;
    if (!power_off_await(&stop, timeout_s, error))
        return false;
    return vm_await_release(vm, deadline_after(RELEASE_TIMEOUT_S), error);
}

bool vm_stop(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    if (!vm_keep_awake(vm, error))
        return false;
    bool ok = guest_stop(vm, timeout_s, caller, error);
    vm_let_sleep(vm);
    return ok;
}
