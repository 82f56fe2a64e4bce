/* The lock that each operation on a VM holds. */
#include <assert.h>

#include "daemon/vm/internal.h"

enum { KILL_GRACE_MS = 2000 };

void vm_assert_locked(const struct vm *vm)
{
    uv_thread_t self = uv_thread_self();
    assert(vm->is_locked && uv_thread_equal(&vm->lock_owner, &self));
}

static bool lock_take(struct vm *vm, uint64_t deadline, bool is_urgent, struct error *error)
{
    uv_thread_t self = uv_thread_self();
    service_lock(vm->service);
    assert(!vm->is_locked || !uv_thread_equal(&vm->lock_owner, &self));
    vm->waiters++;
    vm->urgent_waiters += is_urgent;
    while (vm->is_locked && service_wait(vm->service, deadline))
        continue;
    vm->waiters--;
    vm->urgent_waiters -= is_urgent;
    bool is_removed = vm->is_removed, is_taken = !vm->is_locked && !is_removed;
    if (is_taken) {
        vm->is_locked = true;
        vm->lock_owner = self;
    }
    service_unlock(vm->service);
    if (is_removed)
        return vm_not_found(vm->name, error);
    return is_taken ||
           error_set(error, ERR_TIMED_OUT, "VM %s is still busy with another call", vm->name);
}

static bool lock_keep_if(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    if (!vm->service->reconciler.reconcile(vm, error))
        error_prefix(error, "cannot %s VM %s", verb, vm->name);
    else if (vm_require(vm, states, verb, error))
        return true;
    vm_unlock(vm);
    return false;
}

bool vm_lock_until(struct vm *vm, unsigned states, const char *verb, uint64_t deadline,
                   struct error *error)
{
    return lock_take(vm, deadline, false, error) && lock_keep_if(vm, states, verb, error);
}

bool vm_lock(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    return vm_lock_until(vm, states, verb, 0, error);
}

bool vm_lock_before_merges(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    vm->waiting_starts++;
    bool ok = vm_lock(vm, states, verb, error);
    vm->waiting_starts--;
    return ok;
}

bool vm_lock_urgently(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    return lock_take(vm, 0, true, error) && lock_keep_if(vm, states, verb, error);
}

static void kill_deadline_set(struct vm *vm, bool is_killing)
{
    service_lock(vm->service);
    vm->kill_deadline = is_killing ? uv_hrtime() + KILL_GRACE_MS * NS_PER_MS : 0;
    service_unlock(vm->service);
}

/* The deadline is set before the wait, so that a call stuck on the worker cannot keep the lock. */
bool vm_lock_by_force(struct vm *vm, struct error *error)
{
    kill_deadline_set(vm, true);
    if (!lock_take(vm, 0, true, error))
        return false;
    kill_deadline_set(vm, true);
    if (!vm->service->reconciler.reconcile(vm, error))
        error_log(error, "VM %s is killed without an answer from its worker", vm->name);
    kill_deadline_set(vm, false);
    return true;
}

static void note_change(struct vm *vm)
{
    vm_mark_dirty(vm);
    vm_announce(vm);
    service_notify(vm->service);
}

void vm_show_activity(struct vm *vm, const char *state)
{
    vm_assert_locked(vm);
    service_lock(vm->service);
    vm->activity = state;
    note_change(vm);
    service_unlock(vm->service);
}

void vm_unlock(struct vm *vm)
{
    vm_assert_locked(vm);
    if (!vm_is_asleep(vm))
        vm_close_ports(vm);
    service_lock(vm->service);
    vm->is_locked = false;
    vm->activity = NULL;
    note_change(vm);
    service_unlock(vm->service);
    service_wake(vm->service);
}
