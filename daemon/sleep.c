#include "daemon/sleep.h"

#include "daemon/vm/internal.h"
#include "host/sleep.h"

enum {
    PAUSE_WAIT_MS = 1500,
    WAKE_WAIT_S = 60, /* for a host that stays awake after all, and does not say so */
};

static void pause_note_done(struct service *service)
{
    service_lock(service);
    service->sleep.pausing--;
    service_notify(service);
    service_unlock(service);
}

static void wake_await(struct service *service)
{
    service_lock(service);
    while (service->sleep.deadline && service_wait(service, service->sleep.deadline))
        continue;
    service_unlock(service);
}

/* It holds the VM's lock throughout, so that a user's own pause cannot be taken for this one. */
static void vm_pause_for_sleep(void *argument)
{
    struct vm *vm = argument;
    struct error error;
    bool is_locked = vm_lock(vm, VM_RUNNING, "pause", &error);
    if (is_locked && !vm_quiesce(vm, &error))
        error_log(&error, "cannot pause VM %s for the host's sleep", vm->name);
    pause_note_done(vm->service);
    if (is_locked) {
        wake_await(vm->service);
        vm_unquiesce(vm);
        vm_unlock(vm);
    }
    vm_release(vm);
}

static void vms_pause_for_sleep(void *argument)
{
    struct service *service = argument;
    service_lock(service);
    for (struct vm *vm = service->vms; vm; vm = vm->next) {
        if (vm_state(vm) == VM_RUNNING && vm_detach(vm, vm_pause_for_sleep, vm))
            service->sleep.pausing++;
    }
    service_unlock(service);
}

static void sleep_deadline_set(struct service *service, uint64_t deadline)
{
    service_lock(service);
    service->sleep.deadline = deadline;
    service_notify(service);
    service_unlock(service);
}

static void on_suspend(void *context)
{
    struct service *service = context;
    uint64_t now = uv_hrtime();
    sleep_deadline_set(service, now + WAKE_WAIT_S * NS_PER_S);
    service_call(service, vms_pause_for_sleep, service);
    service_lock(service);
    while (service->sleep.pausing && service_wait(service, now + PAUSE_WAIT_MS * NS_PER_MS))
        continue;
    service_unlock(service);
}

static void on_resume(void *service)
{
    sleep_deadline_set(service, 0);
}

void vms_follow_sleep(struct service *service)
{
    host_sleep_subscribe(&(struct host_sleep_calls){service, on_suspend, on_resume});
}

void vms_follow_clock(struct service *service)
{
    if (host_clock_has_jumped(&service->sleep.clock_offset_ms))
        vms_pause_for_sleep(service);
}
