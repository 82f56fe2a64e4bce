/* Keeps a VM's record true: through changes, a worker's end, and the daemon's own crashes. */
#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/snapshots/internal.h"
#include "vmm/worker/worker.h"

enum { QUIT_PATIENCE_MS = 2000 };

static json_t *record_merge(const struct vm *vm, json_t *changes)
{
    json_t *record = json_copy(vm->record);
    for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
        if (json_is_null(json_object_iter_value(at)))
            json_object_del(record, json_object_iter_key(at));
        else
            json_object_set(record, json_object_iter_key(at), json_object_iter_value(at));
    }
    json_decref(changes);
    return record;
}

static void record_adopt(struct vm *vm, json_t *record)
{
    service_lock(vm->service);
    json_decref(vm->record);
    vm->record = record;
    service_notify(vm->service);
    service_unlock(vm->service);
}

bool vm_store(struct vm *vm, json_t *record, struct error *error)
{
    if (!json_file_write(vm_path(vm, VM_RECORD).text, record, error))
        return false;
    record_adopt(vm, json_incref(record));
    return true;
}

bool vm_commit(struct vm *vm, json_t *changes, struct error *error)
{
    json_t *record = record_merge(vm, changes);
    bool ok = vm_store(vm, record, error);
    json_decref(record);
    return ok;
}

static json_t *phase_changes(struct vm *vm, enum vm_phase phase, json_t *reason)
{
    service_lock(vm->service);
    json_t *pid = phase == PHASE_STARTED ? json_integer(vm->pid) : NULL;
    service_unlock(vm->service);
    json_t *changes =
        json_pack("{ss sO? so?}", "phase", vm_phase_name(phase), "reason", reason, "pid", pid);
    if (phase == PHASE_STOPPED)
        json_object_update_new(changes,
                               json_pack("{sn sn sn sn}", "state", "seed", "warm", "restack"));
    if (phase == PHASE_STARTED)
        json_object_set_new(changes, "is_unborn", json_null());
    /* The firmware has made its variables, under the usual name, if it needs any. */
    if (phase == PHASE_STARTED && !*text_member(vm->record, "variables", ""))
        json_object_set_new(changes, "variables", json_null());
    if (phase == PHASE_STARTED && vm_phase(vm) == PHASE_STOPPED)
        json_object_set_new(changes, "seed", json_null());
    return changes;
}

bool vm_commit_phase(struct vm *vm, enum vm_phase phase, json_t *reason, struct error *error)
{
    return vm_commit(vm, phase_changes(vm, phase, reason), error);
}

/* For what has happened whether or not there is room to write it down. */
static void phase_force(struct vm *vm, enum vm_phase phase, json_t *reason)
{
    struct error error;
    if (vm_commit_phase(vm, phase, reason, &error))
        return;
    fprintf(stderr, "berthd: %s\n", error.message);
    record_adopt(vm, record_merge(vm, phase_changes(vm, phase, reason)));
}

/* A restack also cancels a snapshot that nobody is waiting for any more. */
static void worker_adopt(struct vm *vm)
{
    struct error error;
    service_lock(vm->service);
    json_t *status = json_incref(vm->status);
    service_unlock(vm->service);
    if (json_object_get(status, "snapshot")) {
        json_decref(status);
        json_decref(vm_reopen_disks(vm, &error));
        status = worker_call(vm->socket.text, "status", NULL, NULL, &error);
    }
    bool was_interrupted = strcmp(text_member(status, "state", ""), "paused") == 0 &&
                           strcmp(text_member(status, "reason", ""), "saved") == 0;
    json_decref(status);
    if (!(was_interrupted ? vm_resume_worker(vm, &error) : vm_sync_disks(vm, &error)))
        fprintf(stderr, "berthd: VM %s: %s\n", vm->name, error.message);
}

static void recover(struct vm *vm)
{
    struct error error;
    uv_file probe = host_channel_connect(vm->socket.text, &error);
    if (probe >= 0) {
        /* Something listens, so the recorded id is still the worker's, should it have to be killed
         * before it answers. */
        file_close(probe);
        service_lock(vm->service);
        vm->pid = (int)json_integer_value(json_object_get(vm->record, "pid"));
        service_unlock(vm->service);
    }
    bool is_attached = probe >= 0 && supervisor_attach(vm, &error);
    enum vm_phase phase = vm_phase(vm);
    bool is_adopted = is_attached && phase == PHASE_STARTED;
    if (is_adopted)
        worker_adopt(vm);
    else if (!is_attached || phase != PHASE_BROKEN)
        supervisor_dismiss(vm);
    if (phase != PHASE_BROKEN && member_is_on(vm->record, "is_unborn"))
        phase_force(vm, PHASE_REMOVING, NULL); /* a fork that was cut off, and so may be retried */
    vm_delete_unreferenced(vm);

    service_lock(vm->service);
    vm_schedule_compaction(vm);
    vm->is_recovering = false;
    service_notify(vm->service);
    service_unlock(vm->service);
    vm_finish_warming(vm, &error);
}

/* A machine that has stopped needs no state, and its top layers are free to merge. */
static void leftovers_clear(struct vm *vm)
{
    vm_delete_unreferenced(vm);
    service_lock(vm->service);
    vm_schedule_compaction(vm);
    service_unlock(vm->service);
}

void vm_reconcile(struct vm *vm)
{
    if (vm->is_recovering)
        recover(vm);
    vm_check_warm_start(vm);
    service_lock(vm->service);
    bool has_ended = vm_phase(vm) == PHASE_STARTED && vm_state(vm) == VM_STOPPED;
    json_t *reason = has_ended ? vm_reason(vm) : NULL;
    service_unlock(vm->service);
    if (has_ended) {
        phase_force(vm, PHASE_STOPPED, reason);
        supervisor_dismiss(vm);
        leftovers_clear(vm);
    }
    json_decref(reason);
}

static void kill_deadline_set(struct vm *vm, bool is_killing)
{
    service_lock(vm->service);
    vm->kill_deadline = is_killing ? uv_hrtime() + QUIT_PATIENCE_MS * NS_PER_MS : 0;
    service_unlock(vm->service);
}

/* The deadline is set before waiting for the turn, so that a slow or hung call cannot keep it. */
static bool begin_by_force(struct vm *vm, const char *verb, struct error *error)
{
    kill_deadline_set(vm, true);
    return vm_lock(vm, VM_ANY, verb, error);
}

bool vm_kill(struct vm *vm, struct error *error)
{
    if (!begin_by_force(vm, "kill", error))
        return false;
    kill_deadline_set(vm, true);
    json_t *reason = json_pack("{ss ss}", "code", "killed", "message", "it was killed");
    bool ok = true;
    if (vm_phase(vm) == PHASE_STARTED)
        phase_force(vm, PHASE_STOPPED, reason);
    else if (vm_phase(vm) == PHASE_SAVED)
        ok = vm_commit_phase(vm, PHASE_STOPPED, reason, error);
    json_decref(reason);
    supervisor_dismiss(vm);
    if (vm_phase(vm) == PHASE_STOPPED)
        leftovers_clear(vm);
    kill_deadline_set(vm, false);
    vm_unlock(vm);
    return ok;
}

/* Deleting needs no room, but merging into a user's file does. A VM that has that ahead of it is
 * killed only once the record says that it is to go. */
static bool removal_record(struct vm *vm, struct error *error)
{
    if (vm_owns_frozen_file(vm))
        return vm_commit_phase(vm, PHASE_REMOVING, NULL, error) ||
               error_prefix(error, "cannot remove VM %s without room to merge its writes",
                            vm->name);
    phase_force(vm, PHASE_REMOVING, NULL);
    return true;
}

bool vm_finish_removal(struct vm *vm, struct error *error)
{
    kill_deadline_set(vm, false);
    vm_spend_reserve(vm);
    if (vm_phase(vm) != PHASE_REMOVING && !removal_record(vm, error))
        return false;
    kill_deadline_set(vm, true);
    supervisor_dismiss(vm);
    if (file_exists(vm->folder.text) &&
        !(vm_thaw(vm, error) && service_discard(vm->service, vm->folder.text, error)))
        return false;
    vm_unregister(vm);
    return true;
}

bool vm_remove(struct vm *vm, bool force, struct error *error)
{
    if (!(force ? begin_by_force(vm, "remove", error) : vm_lock(vm, VM_ANY, "remove", error)))
        return false;
    bool ok = force || !(vm_current_state(vm) & VM_LIVE) ||
              error_set(error, ERR_WRONG_STATE,
                        "cannot remove VM %s: it is running or paused; stop it, or use --force",
                        vm->name);
    ok = ok && (force || vm_check_thaw(vm, error)) && vm_finish_removal(vm, error);
    vm_unlock(vm);
    return ok;
}
