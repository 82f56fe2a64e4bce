/* Has a worker write its machine's state, for a save or a snapshot. */
#include "common/members.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/states.h"
#include "daemon/store/user_files.h"
#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

/* A new state builds on the last one only if that is whole. Unless snapshots keep its layers
 * anyway, at least half of them must also be in use, so that saving often does not pile them up. */
static bool is_worth_building_on(struct vm *vm, json_t *state)
{
    const char *folder = vm->folder.text;
    struct saved_description description;
    struct error error;
    json_t *names =
        state_find_layers(folder, state_file(state), state_layers(state), &description, &error);
    json_decref(names);
    if (!names || !state_check_changed_layers(folder, state, &error)) {
        error_log(&error, "VM %s is saved afresh", vm->name);
        return false;
    }
    uint64_t size = 0, used = 0;
    for (unsigned i = 0; i < description.layer_count; i++) {
        size += description.layers[i].size;
        used += description.layers[i].used;
    }
    return record_checkpoint(vm->record, 1) || size <= 2 * used;
}

static struct layer_name saved_name(struct vm *vm, const char *stem)
{
    unsigned index = 0;
    while (file_exists(vm_path(vm, layer_name_numbered(stem, index).text).text))
        index++;
    return layer_name_numbered(stem, index);
}

json_t *vm_write_state(struct vm *vm, struct machine_snapshot *request, struct error *error)
{
    vm_assert_locked(vm);
    const char *folder = vm->folder.text;
    json_t *parent = checkpoint_state(vm->record);
    struct layer_name file =
        request->suspend ? saved_name(vm, LAYER_SAVED_STATE) : layer_name_new("state");
    struct layer_name memory =
        request->suspend ? saved_name(vm, LAYER_SAVED_MEMORY) : layer_name_new("memory");
    if (parent && is_worth_building_on(vm, parent))
        request->parent = layer_open(folder, state_file(parent), error);
    request->state = layer_create(folder, file.text, error);
    request->memory = request->state < 0 ? -1 : layer_create(folder, memory.text, error);

    json_t *status = request->memory < 0 ? NULL : worker_snapshot(vm->socket.text, request, error);
    int64_t pause_us = member_number(status, "pause_us");
    bool is_written = supervisor_take_reply(vm, status, error);
    file_close(request->parent);
    file_close(request->state);
    file_close(request->memory);
    return is_written ? state_create(folder, file.text, memory.text, parent, pause_us, error)
                      : NULL;
}

static bool machine_suspend(struct vm *vm, json_t *reason, struct error *error)
{
    struct machine_snapshot request;
    machine_snapshot_init(&request);
    request.suspend = true;
    json_t *state = vm_write_state(vm, &request, error);
    if (!state)
        return false;
    json_t *draft = vm_draft(vm);
    checkpoint_set_state(draft, state);
    checkpoint_pin_user_files(draft);
    record_set_phase(draft, PHASE_SAVED, reason);
    return vm_commit(vm, draft, error);
}

/* The state is safe by now, so a worker that does not end is left to the reconciler. */
static void worker_retire(struct vm *vm)
{
    struct error error;
    if (!supervisor_dismiss(vm, &error)) {
        error_log(&error, "cannot end the worker of VM %s", vm->name);
        return;
    }
    json_t *draft = vm_draft(vm);
    checkpoint_repin_user_files(draft);
    vm_commit_anyway(vm, draft);
}

static void suspension_undo(struct vm *vm)
{
    struct error error;
    service_lock(vm->service);
    bool is_suspended = vm_is_paused_for(vm, "saved");
    service_unlock(vm->service);
    if (is_suspended && !vm_resume_worker(vm, &error))
        error_log(&error, "cannot resume VM %s", vm->name);
}

bool vm_suspend(struct vm *vm, json_t *reason, struct error *error)
{
    vm_show_activity(vm, "saving");
    bool ok = machine_suspend(vm, reason, error);
    if (ok)
        worker_retire(vm);
    vm_delete_unreferenced(vm);
    return ok || error_prefix(error, "cannot save VM %s", vm->name);
}

bool vm_save_locked(struct vm *vm, json_t *reason, struct error *error)
{
    bool was_running = vm_current_state(vm) == VM_RUNNING;
    vm_trim_page_cache(vm);
    bool ok = vm_suspend(vm, reason, error);
    if (!ok && was_running)
        suspension_undo(vm);
    return ok;
}

bool vm_save(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_LIVE, "save", error))
        return false;
    bool ok = vm_save_locked(vm, NULL, error);
    vm_unlock(vm);
    return ok;
}
