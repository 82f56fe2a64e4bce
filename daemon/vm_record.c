/* Keeps a VM's record true: through changes, a worker's end, and the daemon's own crashes. */
#include <stdio.h>
#include <string.h>

#include "daemon/record.h"
#include "daemon/vm_private.h"
#include "host/text.h"
#include "vmm/worker.h"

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
    uv_mutex_lock(&vm->service->lock);
    json_decref(vm->record);
    vm->record = record;
    uv_cond_broadcast(&vm->service->changed);
    uv_mutex_unlock(&vm->service->lock);
}

bool vm_commit(struct vm *vm, json_t *changes, struct error *error)
{
    json_t *record = record_merge(vm, changes);
    if (!record_write(vm_path(vm, VM_RECORD).text, record, error)) {
        json_decref(record);
        return false;
    }
    record_adopt(vm, record);
    return true;
}

static json_t *phase_changes(struct vm *vm, enum vm_phase phase, json_t *reason)
{
    uv_mutex_lock(&vm->service->lock);
    json_t *pid = phase == PHASE_STARTED ? json_integer(vm->pid) : NULL;
    uv_mutex_unlock(&vm->service->lock);
    return json_pack("{ss sO? so?}", "phase", vm_phase_name(phase), "reason", reason, "pid", pid);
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

static void recover(struct vm *vm)
{
    struct error error;
    uv_file probe = host_channel_connect(vm->socket.text, &error);
    if (probe >= 0) {
        /* Something listens, so the recorded id is still the worker's, should it have to be killed
         * before it answers. */
        file_close(probe);
        uv_mutex_lock(&vm->service->lock);
        vm->pid = (int)json_integer_value(json_object_get(vm->record, "pid"));
        uv_mutex_unlock(&vm->service->lock);
    }
    bool is_attached = probe >= 0 && supervisor_attach(vm, &error);
    uv_mutex_lock(&vm->service->lock);
    bool was_interrupted = strcmp(text_member(vm->status, "state", ""), "paused") == 0 &&
                           strcmp(text_member(vm->status, "reason", ""), "saved") == 0;
    uv_mutex_unlock(&vm->service->lock);

    enum vm_phase phase = vm_phase(vm);
    if (is_attached && phase == PHASE_STARTED && was_interrupted)
        supervisor_catch_up(vm, worker_call(vm->socket.text, "resume", NULL, NULL, &error));
    else if (!is_attached || (phase != PHASE_STARTED && phase != PHASE_BROKEN))
        supervisor_dismiss(vm);
    if (phase != PHASE_SAVED && phase != PHASE_BROKEN &&
        (phase != PHASE_STARTED || was_interrupted))
        vm_remove_saved_files(vm);

    uv_mutex_lock(&vm->service->lock);
    vm->is_recovering = false;
    uv_cond_broadcast(&vm->service->changed);
    uv_mutex_unlock(&vm->service->lock);
}

void vm_settle(struct vm *vm)
{
    if (vm->is_recovering)
        recover(vm);
    uv_mutex_lock(&vm->service->lock);
    bool has_ended = vm_phase(vm) == PHASE_STARTED && vm_state(vm) == VM_STOPPED;
    json_t *reason = has_ended ? vm_reason(vm) : NULL;
    uv_mutex_unlock(&vm->service->lock);
    if (has_ended) {
        phase_force(vm, PHASE_STOPPED, reason);
        supervisor_dismiss(vm);
        vm_remove_saved_files(vm);
    }
    json_decref(reason);
}

static void kill_deadline_set(struct vm *vm, bool is_killing)
{
    uv_mutex_lock(&vm->service->lock);
    vm->kill_deadline = is_killing ? uv_hrtime() + QUIT_PATIENCE_MS * NS_PER_MS : 0;
    uv_mutex_unlock(&vm->service->lock);
}

/* The deadline is set before waiting for the turn, so that a slow or hung call cannot keep it. */
static bool begin_by_force(struct vm *vm, const char *verb, struct error *error)
{
    kill_deadline_set(vm, true);
    return vm_begin(vm, VM_ANY, verb, error);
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
        vm_remove_saved_files(vm);
    kill_deadline_set(vm, false);
    vm_end(vm);
    return ok;
}

bool vm_finish_removal(struct vm *vm, struct error *error)
{
    if (vm_phase(vm) != PHASE_REMOVING)
        phase_force(vm, PHASE_REMOVING, NULL);
    kill_deadline_set(vm, true);
    supervisor_dismiss(vm);
    if (file_exists(vm->folder.text) && !service_discard(vm->service, vm->folder.text, error))
        return false;
    vm_unregister(vm);
    return true;
}

bool vm_remove(struct vm *vm, bool force, struct error *error)
{
    if (!(force ? begin_by_force(vm, "remove", error) : vm_begin(vm, VM_ANY, "remove", error)))
        return false;
    bool ok = force || !(vm_current_state(vm) & VM_LIVE) ||
              error_set(error, "wrong_state",
                        "cannot remove VM %s: it is running or paused; stop it, or use --force",
                        vm->name);
    ok = ok && vm_finish_removal(vm, error);
    vm_end(vm);
    return ok;
}
