#include "daemon/vm/identity.h"

#include "common/members.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/identity_script.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/poll.h"

enum {
    /* After this long the identity is left alone, as somebody may be relying on the guest's name
     * and keys. */
    AGENT_TIMEOUT_S = 30 * 60,
    GREETING_TIMEOUT_S = 60,
    FORK_AGENT_TIMEOUT_S = 20,
    FORK_TIMEOUT_S = 3 * IDENTITY_SCRIPT_TIMEOUT_S,
    /* A flush is put off, so that it delays neither a copy's first command nor a short job. */
    FLUSH_DELAY_S = 3,
    FLUSH_RETRY_S = 30,
    AWAITED_MS = 200,
    ATTEMPT_INTERVAL_MAX_S = 5,
};

/* The functions that do not take the service's lock need it held. */

static bool is_marked_as_copy(const struct vm *vm)
{
    return record_needs_identity(vm->record) && !vm->has_identity;
}

static bool is_script_due(const struct vm *vm)
{
    return vm->identity.is_boot_due || (is_marked_as_copy(vm) && !vm->identity.is_copy_done);
}

static void generation_begin(struct vm_identity *identity)
{
    identity->generation++;
    identity->is_tracked = true;
    identity->is_adopted = identity->is_copy_done = identity->is_unanswered = false;
    identity->is_worker_stuck = false;
    identity->first_time = identity->next_time = 0;
}

/* Notices a guest that an earlier daemon started, and one that has rebooted. */
static void boot_track(struct vm *vm)
{
    struct vm_identity *identity = &vm->identity;
    int64_t reboots = member_number(vm->status, "reboots");
    bool is_adopted = !identity->is_tracked;
    if (!(vm_state(vm) & VM_LIVE) || !vm->status || (!is_adopted && reboots == identity->reboots))
        return;
    generation_begin(identity);
    identity->is_adopted = is_adopted;
    identity->is_boot_due = true;
    identity->reboots = reboots;
}

void vm_identity_note_start(struct vm *vm, bool is_restore)
{
    service_lock(vm->service);
    generation_begin(&vm->identity);
    vm->identity.reboots = 0;
    vm->identity.is_boot_due |= !is_restore;
    service_unlock(vm->service);
}

/* Lets the next compaction clear the record's mark as a copy. A VM that is killed before then gets
 * its identity again. */
static void copy_finish(struct vm *vm)
{
    vm->has_identity = true;
    vm_schedule_compaction(vm);
}

/* There will be no other attempt. `failure` is NULL after a success. */
static void script_finish(struct vm *vm, bool is_copy, const struct error *failure)
{
    struct vm_identity *identity = &vm->identity;
    /* The script does nothing in a copy that has its identity already, so a boot that is due still
     * needs a run of its own. */
    if (!is_copy || failure)
        identity->is_boot_due = false;
    identity->is_copy_done |= is_copy;
    identity->first_time = 0;
    identity->next_time = is_copy ? deadline_after(FLUSH_DELAY_S) : 0;
    if (!failure)
        return;
    error_log(failure, "cannot give the guest in VM %s its identity", vm->name);
    /* It is no failure that a guest without an agent or a shell keeps its identity. */
    if (is_copy && failure->code != ERR_NO_AGENT) {
        identity->has_failure = true;
        identity->failure = *failure;
    }
}

static void attempt_note_silence(struct vm *vm, bool is_copy, const struct error *error)
{
    struct vm_identity *identity = &vm->identity;
    uint64_t now = uv_hrtime(), longest = ATTEMPT_INTERVAL_MAX_S * NS_PER_S;
    identity->first_time = identity->first_time ? identity->first_time : now;
    uint64_t waited = now - identity->first_time;
    /* Attempts back off, as many guests have no agent. They do so more slowly for a copy, which
     * uses its origin's keys until it is reached. */
    uint64_t interval = waited / (is_copy ? 50 : 10);
    identity->next_time = now + (interval < longest ? interval : longest);
    identity->is_worker_stuck = error->code == ERR_WORKER_UNREACHABLE;
    identity->is_unanswered = error->code == ERR_AGENT_LOST;
    if (error->code == ERR_NO_AGENT) {
        script_finish(vm, is_copy, is_copy ? error : NULL);
    } else if (waited > AGENT_TIMEOUT_S * NS_PER_S) {
        struct error late;
        error_set(&late, ERR_TIMED_OUT, "no agent answered within %d minutes of its start",
                  AGENT_TIMEOUT_S / 60);
        script_finish(vm, is_copy, is_copy ? &late : NULL);
    }
}

/* Whether the guest still runs as it did when the attempt began. */
static bool attempt_counts(struct vm *vm, unsigned generation)
{
    boot_track(vm);
    return vm->identity.generation == generation && vm_state(vm) & VM_LIVE;
}

/* Gives up the service's lock meanwhile, as does flush_attempt(). */
static void script_attempt(struct vm *vm)
{
    struct vm_identity *identity = &vm->identity;
    unsigned generation = identity->generation;
    bool is_copy = is_marked_as_copy(vm) && !identity->is_copy_done;
    enum identity_occasion occasion = is_copy                ? OCCASION_COPY
                                      : identity->is_adopted ? OCCASION_ADOPTION
                                                             : OCCASION_BOOT;
    struct error error;
    service_unlock(vm->service);
    uv_file stream = vm_try_agent_unprepared(vm, deadline_after(GREETING_TIMEOUT_S), &error);
    service_lock(vm->service);
    if (stream < 0) {
        if (attempt_counts(vm, generation))
            attempt_note_silence(vm, is_copy, &error);
        return;
    }

    identity->is_under_way = true;
    identity->is_unanswered = identity->is_worker_stuck = false;
    service_unlock(vm->service);
    int status = identity_script_run(vm, stream, occasion, &error);
    service_lock(vm->service);
    identity->is_under_way = false;
    /* A script that a pause has cut off runs again once the VM does. */
    if (attempt_counts(vm, generation) && (status >= 0 || vm_state(vm) == VM_RUNNING))
        script_finish(vm, is_copy, status == 0 ? NULL : &error);
}

static void flush_attempt(struct vm *vm)
{
    unsigned generation = vm->identity.generation;
    struct error error;
    service_unlock(vm->service);
    bool ok = vm_sync_guest(vm, &error);
    service_lock(vm->service);
    if (!attempt_counts(vm, generation))
        return;
    if (!ok)
        error_log(&error, "a copy's identity may not be on its disk");
    if (ok || error.code == ERR_NO_AGENT || error.code == ERR_EXEC_FAILED)
        copy_finish(vm);
    else
        vm->identity.next_time = deadline_after(FLUSH_RETRY_S);
}

static bool is_running(const struct vm *vm)
{
    return vm_state(vm) == VM_RUNNING && !vm->is_recovering && !vm->is_removed;
}

static bool is_awaited(const struct vm *vm)
{
    return is_script_due(vm) && uv_hrtime() < vm->identity.awaited_until;
}

static void identity_thread(void *argument)
{
    struct vm *vm = argument;
    service_lock(vm->service);
    if (is_script_due(vm))
        script_attempt(vm);
    else if (is_marked_as_copy(vm))
        flush_attempt(vm);
    while (is_running(vm) && is_awaited(vm)) {
        service_unlock(vm->service);
        vm_poll_delay(vm);
        service_lock(vm->service);
        script_attempt(vm);
    }
    vm->identity.has_thread = false;
    service_notify(vm->service);
    service_unlock(vm->service);
    vm_release(vm);
}

void vm_identity_reconcile(struct vm *vm)
{
    struct vm_identity *identity = &vm->identity;
    service_assert_locked(vm->service);
    if (identity->has_thread || !vm->status || !is_running(vm))
        return;
    boot_track(vm);
    bool has_work = is_script_due(vm) || is_marked_as_copy(vm);
    if (!has_work || (uv_hrtime() < identity->next_time && !is_awaited(vm)))
        return;
    /* If no thread can be started, the next call tries again. */
    identity->has_thread = vm_detach(vm, identity_thread, vm);
}

enum identity_progress vm_identity_poll(struct vm *vm, struct error *error)
{
    struct vm_identity *identity = &vm->identity;
    enum identity_progress progress = IDENTITY_DONE;
    service_lock(vm->service);
    boot_track(vm);
    if (identity->has_failure) {
        identity->has_failure = false;
        progress = IDENTITY_FAILED;
        error_set(error, ERR_IDENTITY_FAILED,
                  "VM %s may share its host name, machine id or keys with its origin: %s", vm->name,
                  identity->failure.message);
    } else if (is_script_due(vm) || !identity->is_tracked) {
        progress = identity->is_under_way ? IDENTITY_UNDER_WAY : IDENTITY_AWAITS_AGENT;
        if (identity->is_worker_stuck)
            progress = IDENTITY_AWAITS_WORKER;
        identity->awaited_until = uv_hrtime() + AWAITED_MS * NS_PER_MS;
        if (!identity->has_thread && is_running(vm)) {
            vm_mark_dirty(vm);
            service_wake(vm->service);
        }
    }
    service_unlock(vm->service);
    return progress;
}

static bool has_no_listener(struct vm *vm)
{
    service_lock(vm->service);
    bool result = vm->identity.is_unanswered;
    service_unlock(vm->service);
    return result;
}

bool vm_await_identity(struct vm *vm, struct caller *caller, struct error *error)
{
    uint64_t agent_deadline = deadline_after(FORK_AGENT_TIMEOUT_S);
    uint64_t deadline = deadline_after(FORK_TIMEOUT_S);
    for (;; vm_poll_delay(vm)) {
        if (!vm_check_host(vm, error))
            return false;
        enum identity_progress progress = vm_identity_poll(vm, error);
        if (progress == IDENTITY_DONE || progress == IDENTITY_FAILED)
            return progress == IDENTITY_DONE;
        if (vm_current_state(vm) != VM_RUNNING && vm_check_host(vm, error))
            return true;
        if (caller->is_gone(caller) || has_no_listener(vm))
            return true;
        if (progress != IDENTITY_UNDER_WAY && deadline_has_passed(agent_deadline))
            return true;
        if (deadline_has_passed(deadline))
            break;
    }
    error_set(error, ERR_TIMED_OUT, "the guest in VM %s did not get its identity in %d s", vm->name,
              FORK_TIMEOUT_S);
    return vm_explain_timeout(vm, error);
}
