#include "daemon/vm/idle.h"

#include "common/members.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/jobs.h"
#include "daemon/vm/poll.h"
#include "vmm/worker/worker.h"

enum { BOOT_TIMEOUT_S = 120, CHECKS_WHILE_BUSY = 10 };

static uint64_t idle_limit_ns(const struct vm *vm)
{
    return (uint64_t)member_number(record_settings(vm->record), "idle_save") * NS_PER_S;
}

bool vm_is_asleep(const struct vm *vm)
{
    return vm_phase(vm) == PHASE_SAVED && record_reason_is(vm->record, REASON_IDLE);
}

static bool is_due_for_check(const struct vm *vm)
{
    return idle_limit_ns(vm) && vm_state(vm) == VM_RUNNING && vm->idle.check_time <= uv_hrtime() &&
           !record_has_flag(vm->record, RECORD_WARMING);
}

bool vm_has_idle_work(const struct vm *vm)
{
    return vm_is_asleep(vm) ? !vm->idle.listeners : is_due_for_check(vm);
}

void vm_note_awake(struct vm *vm, bool boots)
{
    service_lock(vm->service);
    vm->idle.check_time = 0;
    if (boots)
        vm->idle.boot_deadline = deadline_after(BOOT_TIMEOUT_S);
    service_unlock(vm->service);
}

static void check_schedule(struct vm *vm, uint64_t delay_ns)
{
    service_lock(vm->service);
    vm->idle.check_time = uv_hrtime() + delay_ns;
    service_unlock(vm->service);
}

/* A guest without an agent can have no job, but one that is booting has no agent yet. */
static bool guest_is_busy(struct vm *vm)
{
    struct error error;
    bool has_work;
    if (vm_find_unfinished_job(vm, &has_work, &error))
        return has_work;
    bool has_no_agent = error.code == ERR_AGENT_LOST || error.code == ERR_NO_AGENT;
    return !has_no_agent || uv_hrtime() < vm->idle.boot_deadline;
}

/* Returns for how long the VM has had no work, given how long its worker has seen none. */
static uint64_t idle_time_ns(struct vm *vm, uint64_t unused_ns)
{
    bool is_busy = guest_is_busy(vm);
    service_lock(vm->service);
    if (is_busy || vm->idle.users)
        vm->idle.busy_time = uv_hrtime();
    uint64_t since_busy_ns = uv_hrtime() - vm->idle.busy_time;
    service_unlock(vm->service);
    return since_busy_ns < unused_ns ? since_busy_ns : unused_ns;
}

/* Returns whether the VM is now falling asleep, which it cannot while it has users. It then counts
 * as quiesced, so that users do not see the pause before the save. */
static bool falling_asleep_set(struct vm *vm, bool is_wanted)
{
    service_lock(vm->service);
    bool is_on = is_wanted && !vm->idle.users;
    vm->idle.is_falling_asleep = is_on;
    vm->is_quiesced = is_on;
    service_unlock(vm->service);
    return is_on;
}

static bool held_ports_note(struct vm *vm, struct error *error)
{
    json_t *draft = vm_draft(vm);
    record_set_held_ports(draft, vm_held_ports(vm));
    return vm_commit(vm, draft, error);
}

/* After a failure the guest is resumed, and then serves the connections that have waited. */
static bool sleep_begin(struct vm *vm, struct error *error)
{
    struct host_files sockets = {0};
    if (!worker_doze(vm->socket.text, idle_limit_ns(vm) / NS_PER_MS, &sockets, error)) {
        host_files_close(&sockets);
        return error->code == ERR_WRONG_STATE; /* the guest has just been used again */
    }
    bool ok = vm_hold_lent_ports(vm, &sockets, error);
    host_files_close(&sockets);
    json_t *reason = json_pack("{ss ss}", "code", REASON_IDLE, "message",
                               "it was idle; a connection or a command restores it");
    ok = ok && held_ports_note(vm, error);
    ok = ok && vm_suspend(vm, reason, error);
    json_decref(reason);
    if (!ok)
        vm_unquiesce(vm);
    return ok;
}

static bool idleness_check(struct vm *vm, struct error *error)
{
    uint64_t limit_ns = idle_limit_ns(vm);
    json_t *reply = worker_call(vm->socket.text, "idle", NULL, NULL, error);
    if (!reply)
        return false;
    uint64_t idle_ns = (uint64_t)member_number(reply, "idle_ms") * NS_PER_MS;
    json_decref(reply);
    if (idle_ns < limit_ns) {
        check_schedule(vm, limit_ns - idle_ns);
        return true;
    }
    /* The end of a job is not announced, so it is polled for. */
    check_schedule(vm, limit_ns / CHECKS_WHILE_BUSY);
    if (idle_time_ns(vm, idle_ns) < limit_ns)
        return true;
    vm_trim_page_cache(vm);
    bool ok = !falling_asleep_set(vm, true) || sleep_begin(vm, error);
    falling_asleep_set(vm, false);
    if (!ok)
        check_schedule(vm, limit_ns);
    return ok;
}

bool vm_do_idle_work(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    return vm_is_asleep(vm) ? vm_reopen_ports(vm, error) : idleness_check(vm, error);
}

static bool wake(struct vm *vm, struct error *error)
{
    if (!vm_lock_before_merges(vm, VM_ANY, "wake", error))
        return false;
    bool ok = !vm_is_asleep(vm) || vm_start_locked(vm, "wake", error);
    vm_unlock(vm);
    return ok;
}

bool vm_keep_awake(struct vm *vm, struct error *error)
{
    service_lock(vm->service);
    vm->idle.users++;
    bool needs_waking = vm_is_asleep(vm) || vm->idle.is_falling_asleep;
    service_unlock(vm->service);
    if (!needs_waking || wake(vm, error))
        return true;
    vm_let_sleep(vm);
    return false;
}

void vm_let_sleep(struct vm *vm)
{
    service_lock(vm->service);
    vm->idle.users--;
    service_unlock(vm->service);
}
