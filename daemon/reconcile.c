#include "daemon/reconcile.h"

#include <signal.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/backends.h"
#include "daemon/sleep.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/states.h"
#include "daemon/store/user_files.h"
#include "daemon/store/verified.h"
#include "daemon/store/warm_cache.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/networks.h"
#include "vmm/worker/worker.h"

enum { RETRY_S = 10, RECOVERY_RETRY_S = 1 };

/* Reopening the disks also cancels a snapshot that nobody is waiting for any more. */
static bool worker_adopt(struct vm *vm, struct error *error)
{
    json_t *status = worker_call(vm->socket.text, "status", NULL, NULL, error);
    bool is_saving = json_object_get(status, "snapshot");
    if (!supervisor_take_reply(vm, status, error))
        return false;
    struct error failure;
    if (is_saving ? vm_reopen_disks(vm, &failure) : vm_refresh_disks(vm, &failure))
        return true;
    if (failure.code != ERR_WORKER_UNREACHABLE && failure.code != ERR_OUT_OF_RESOURCES) {
        error_log(&failure, "VM %s cannot reopen its disks yet", vm->name);
        return true;
    }
    *error = failure;
    return false;
}

/* Only ERR_WORKER_GONE proves that a worker is dead. After any other failure the VM is left as it
 * is. */
static bool worker_recover(struct vm *vm, bool *was_alive, struct error *error)
{
    *was_alive = supervisor_attach(vm, error);
    if (!*was_alive && error->code != ERR_WORKER_GONE)
        return false;
    if (*was_alive && vm_phase(vm) == PHASE_BROKEN)
        return true;
    if (*was_alive && vm_phase(vm) == PHASE_STARTED) {
        if (worker_adopt(vm, error))
            return true;
        if (!supervisor_is_gone(vm))
            return false;
    }
    return supervisor_dismiss(vm, error);
}

/* Adds what a record lacks after a restart of the host, a crash or an upgrade. */
static void record_complete(struct vm *vm, bool was_alive)
{
    struct error error;
    json_t *draft = vm_draft(vm);
    record_anchor_expiry(draft, vm->service->boot_id);
    bool is_saved = vm_phase(vm) == PHASE_SAVED;
    if ((is_saved || (was_alive && vm_phase(vm) == PHASE_STARTED)) &&
        !record_note_user_files(draft, false, &error))
        error_log(&error, "cannot look at the disks of VM %s", vm->name);
    if (is_saved && was_alive)
        checkpoint_repin_user_files(draft);
    if (is_saved)
        checkpoint_pin_user_files(draft);
    /* A fork that was cut off never ran, and its caller may try again. */
    if (record_has_flag(draft, RECORD_INCOMPLETE))
        record_set_phase(draft, PHASE_REMOVING, NULL);
    vm_commit_anyway(vm, draft);
}

static bool recover(struct vm *vm, struct error *error)
{
    bool was_alive;
    bool ok = worker_recover(vm, &was_alive, error);
    if (ok && vm_phase(vm) != PHASE_BROKEN)
        record_complete(vm, was_alive);
    if (ok)
        vm_delete_unreferenced(vm);

    service_lock(vm->service);
    vm->is_recovering = !ok;
    vm->has_tried_recovery = true;
    vm_schedule_compaction(vm);
    networks_mark_stale(vm->service, record_settings(vm->record));
    service_notify(vm->service);
    service_unlock(vm->service);

    struct error failure;
    if (ok && !vm_finish_warming(vm, &failure))
        error_log(&failure, "VM %s runs without its ports and shares", vm->name);
    return ok;
}

/* The worker checks restored memory again in the background, and may find what the host's disk
 * has spoilt without changing the file's times. */
static void damage_note(struct vm *vm)
{
    state_distrust(vm->folder.text, checkpoint_state(vm->record));
    if (record_warm_key(vm->record))
        warm_cache_drop(vm->service, record_warm_key(vm->record));
}

static bool has_ended(const struct vm *vm)
{
    return vm_phase(vm) == PHASE_STARTED && vm_state(vm) == VM_STOPPED;
}

/* The pause for a save lasts only as long as that operation. One that is found afterwards was left
 * by a save that was cut off. */
static bool is_left_paused(const struct vm *vm)
{
    return vm_is_paused_for(vm, "saved");
}

/* Only the daemon that started a worker can learn how it ended. */
static void loss_explain(struct vm *vm, json_t *reason)
{
    struct error ending;
    if (!strcmp(text_member(reason, "code", ""), "worker_lost") && supervisor_examine(vm, &ending))
        json_object_set_new(reason, "message", text_from(ending.message));
}

static bool vm_reconcile(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    service_lock(vm->service);
    bool is_recovering = vm->is_recovering;
    service_unlock(vm->service);
    if (is_recovering && !recover(vm, error))
        return false;

    service_lock(vm->service);
    bool is_damaged = vm_is_paused_for(vm, "state_damaged");
    bool is_stuck = is_left_paused(vm);
    bool is_over = has_ended(vm);
    json_t *reason = is_over ? vm_reason(vm) : NULL;
    service_unlock(vm->service);
    struct error failure;
    if (is_damaged)
        damage_note(vm);
    if (is_stuck && !vm_resume_worker(vm, &failure))
        error_log(&failure, "cannot resume VM %s", vm->name);
    loss_explain(vm, reason);
    bool ok = !is_over || vm_note_stopped(vm, reason, error);
    json_decref(reason);
    return ok;
}

/* A VM that was saved for a shutdown is about to continue, and expires then. */
static bool has_expired(const struct vm *vm)
{
    return !vm->renewals && record_has_expired(vm->record, vm->service->boot_id) &&
           !record_reason_is(vm->record, REASON_SHUTDOWN);
}

static bool is_due_for_compaction(const struct vm *vm)
{
    return vm->compaction_time && vm->compaction_time <= uv_hrtime();
}

static bool check_under_lock(struct vm *vm, bool (*condition)(const struct vm *vm))
{
    service_lock(vm->service);
    bool result = condition(vm);
    service_unlock(vm->service);
    return result;
}

static bool needs_guest_sync(const struct vm *vm)
{
    json_t *settings = record_settings(vm->record);
    return has_expired(vm) && vm_state(vm) == VM_RUNNING &&
           (json_array_size(json_object_get(settings, "disks")) || backends_mount_at(settings, 0));
}

/* Expiry is a kill and then a plain removal. What that refuses stays, and says why. */
static bool expire(struct vm *vm, struct error *error)
{
    if (vm_current_state(vm) & VM_LIVE && !vm_kill_locked(vm, error))
        return false;
    if (vm_remove_locked(vm, false, NULL, error))
        return true;
    if (vm_phase(vm) == PHASE_REMOVING)
        return false;
    struct error cause = *error;
    error_prefix(&cause, "its time to live has run out");
    json_t *draft = vm_draft(vm), *reason = json_pack("{ss so}", "code", REASON_EXPIRED, "message",
                                                      text_from(cause.message));
    record_set_reason(draft, reason);
    json_decref(reason);
    vm_commit_anyway(vm, draft);
    return false;
}

static bool work_do(struct vm *vm, struct error *error)
{
    if (vm_phase(vm) == PHASE_REMOVING)
        return vm_remove_locked(vm, false, NULL, error);
    bool ok = true;
    if (check_under_lock(vm, has_expired)) {
        if (expire(vm, error))
            return true;
        ok = false;
    } else if (check_under_lock(vm, vm_has_idle_work)) {
        ok = vm_do_idle_work(vm, error);
    }
    if (check_under_lock(vm, is_due_for_compaction))
        vm_compact_in_background(vm);
    return ok;
}

/* A failure that repeats is logged once. */
static void outcome_note(struct vm *vm, bool ok, const struct error *error)
{
    service_lock(vm->service);
    bool is_new_failure = !ok && !vm->is_removed && !(vm->has_failed && vm->failure == error->code);
    vm->has_failed = !ok;
    if (!ok)
        vm->failure = error->code;
    if (!ok || is_left_paused(vm))
        vm->retry_time = uv_hrtime() + (vm->is_recovering ? RECOVERY_RETRY_S : RETRY_S) * NS_PER_S;
    vm->is_reconciling = false;
    vm_mark_dirty(vm);
    service_unlock(vm->service);
    service_wake(vm->service);
    if (is_new_failure)
        error_log(error, "VM %s is kept, and will be tried again", vm->name);
}

static void work_in_background(void *argument)
{
    struct vm *vm = argument;
    struct error error;
    if (check_under_lock(vm, needs_guest_sync) && !vm_sync_guest(vm, &error))
        error_log(&error, "VM %s expires without flushing its file systems", vm->name);
    bool ok = vm_lock(vm, VM_ANY, "look after", &error);
    if (ok) {
        ok = work_do(vm, &error);
        vm_unlock(vm);
    }
    outcome_note(vm, ok, &error);
    vm_release(vm);
}

static bool has_work(const struct vm *vm)
{
    return vm->is_recovering || has_ended(vm) || is_left_paused(vm) ||
           vm_phase(vm) == PHASE_REMOVING || has_expired(vm) || is_due_for_compaction(vm) ||
           vm_has_idle_work(vm);
}

static void vm_scan(struct vm *vm, uint64_t now)
{
    vm_announce(vm);
    vm_identity_reconcile(vm);
    if (vm->pid && vm->kill_deadline && now >= vm->kill_deadline)
        uv_kill(vm->pid, SIGKILL);
    /* A locked VM is skipped unless it has expired. Expiry waits for the lock like any caller,
     * which makes a stalled export give way. */
    if (vm->is_reconciling || (vm->is_locked && !has_expired(vm)) || now < vm->retry_time ||
        !has_work(vm))
        return;
    vm->is_reconciling = vm_detach(vm, work_in_background, vm);
}

static void vms_scan(struct service *service, bool all)
{
    uint64_t now = uv_hrtime();
    service_lock(service);
    while (service->dirty_vms) {
        struct vm *vm = service->dirty_vms;
        service->dirty_vms = vm->next_dirty;
        vm->is_dirty = false;
        vm_scan(vm, now);
    }
    for (struct vm *vm = service->vms; all && vm; vm = vm->next)
        vm_scan(vm, now);
    service_unlock(service);
    if (!all)
        return;
    verified_save();
    networks_reconcile(service);
    vms_follow_clock(service);
}

static bool vm_load(void *service, const char *folder, const char *name, struct error *error)
{
    struct vm *vm = NULL;
    if (name_check("VM name", name, error)) {
        json_t *record = record_load(path_join(folder, name).text);
        vm = vm_register(service, name, record, error);
        json_decref(record);
    }
    if (!vm) {
        error_log(error, "ignoring a folder in %s", folder);
        return true;
    }
    vm->is_recovering = true;
    vm_unlock(vm);
    vm_release(vm);
    return true;
}

bool reconciler_open(struct service *service, struct error *error)
{
    service->reconciler = (struct reconciler){vms_scan, vm_reconcile};
    verified_load(service);
    return folder_visit(path_join(service->folder.text, "vms").text, vm_load, service, error);
}

void reconciler_close(void)
{
    verified_save();
}
