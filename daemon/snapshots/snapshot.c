/* The tree of snapshots. Each change to it is one change of the record. */

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/snapshots/internal.h"

json_t *vm_require_snapshot(struct vm *vm, json_t *record, const char *name, struct error *error)
{
    json_t *snapshot = record_snapshot(record, name);
    if (!snapshot)
        error_set(error, ERR_SNAPSHOT_NOT_FOUND,
                  "VM %s has no snapshot named %s; `berth snapshot ls %s` lists them", vm->name,
                  name, vm->name);
    return snapshot;
}

/* What it adds to its parent. */
static uint64_t snapshot_size(struct vm *vm, json_t *record, json_t *snapshot)
{
    json_t *own = json_object(), *inherited = json_object();
    checkpoint_files(snapshot, own);
    checkpoint_files(record_snapshot(record, text_member(snapshot, "parent", "")), inherited);
    uint64_t size = 0;
    for (void *at = json_object_iter(own); at; at = json_object_iter_next(own, at))
        if (!json_object_get(inherited, json_object_iter_key(at)))
            size += layer_space(vm->folder.text, json_object_iter_key(at));
    json_decref(inherited);
    json_decref(own);
    return size;
}

static json_t *snapshot_describe(struct vm *vm, json_t *record, json_t *snapshot)
{
    json_t *name = json_object_get(snapshot, "name");
    int64_t pause_us = member_number(json_object_get(snapshot, "state"), "pause_us");
    return json_pack("{sO sO* so* sb sb sI so*}", "name", name, "parent",
                     json_object_get(snapshot, "parent"), "created",
                     time_text(json_object_get(snapshot, "created")), "has_memory",
                     json_object_get(snapshot, "state") != NULL, "current",
                     json_equal(name, json_object_get(record, "snapshot")), "size",
                     (json_int_t)snapshot_size(vm, record, snapshot), "pause_ms",
                     pause_us ? json_real((double)pause_us / 1000) : NULL);
}

json_t *vm_snapshots_describe(struct vm *vm)
{
    json_t *record = vm_record(vm), *descriptions = json_array(), *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(record, i)); i++)
        json_array_append_new(descriptions, snapshot_describe(vm, record, snapshot));
    json_decref(record);
    return descriptions;
}

json_t *vm_snapshot_describe(struct vm *vm, const char *name, struct error *error)
{
    json_t *record = vm_record(vm), *snapshot = vm_require_snapshot(vm, record, name, error);
    json_t *description = snapshot ? snapshot_describe(vm, record, snapshot) : NULL;
    json_decref(record);
    return description;
}

static bool has_room_for(struct vm *vm, const char *name, struct error *error)
{
    if (record_snapshot(vm->record, name))
        return error_set(error, ERR_SNAPSHOT_EXISTS,
                         "VM %s has a snapshot named %s; choose another name, or remove it with "
                         "`berth snapshot rm %s %s`",
                         vm->name, name, vm->name, name);
    return !record_checkpoint(vm->record, SNAPSHOT_LIMIT) ||
           error_set(error, ERR_TOO_MANY_SNAPSHOTS, "VM %s has %d snapshots; remove one first",
                     vm->name, SNAPSHOT_LIMIT);
}

bool vm_snapshot_take(struct vm *vm, const char *name, bool live, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "take a snapshot of", error))
        return false;
    bool ok = has_room_for(vm, name, error);
    if (ok) {
        json_t *checkpoint = vm_capture(vm, name, live, error);
        ok = checkpoint || error_prefix(error, "cannot take a snapshot of VM %s", vm->name);
        json_decref(checkpoint);
        vm_compact(vm, !ok);
    }
    vm_unlock(vm);
    return ok;
}

/* The present is given up only for a snapshot whose files are all there. */
static bool present_replace(struct vm *vm, json_t *snapshot, struct error *error)
{
    const char *folder = vm->folder.text;
    json_t *draft = json_deep_copy(vm->record), *state = json_object_get(snapshot, "state");
    json_object_set(draft, "snapshot", json_object_get(snapshot, "name"));
    bool ok = (!state || state_check_files(folder, state, error)) &&
              record_continue(draft, folder, snapshot, folder, error) && vm_store(vm, draft, error);
    json_decref(draft);
    if (ok) {
        supervisor_dismiss(vm);
        vm->has_identity = false;
    }
    return ok;
}

bool vm_snapshot_restore(struct vm *vm, const char *name, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "restore a snapshot of", error))
        return false;
    json_t *snapshot = vm_require_snapshot(vm, vm->record, name, error);
    bool ok = snapshot && (present_replace(vm, snapshot, error) ||
                           error_prefix(error, "cannot restore snapshot %s", name));
    ok = ok && (vm_phase(vm) != PHASE_SAVED || vm_start_locked(vm, "restore", error));
    vm_compact(vm, false);
    vm_unlock(vm);
    return ok;
}

static void parent_replace(json_t *holder, const char *key, json_t *removed)
{
    json_t *parent = json_object_get(removed, "parent");
    if (!json_equal(json_object_get(holder, key), json_object_get(removed, "name")))
        return;
    if (parent)
        json_object_set(holder, key, parent);
    else
        json_object_del(holder, key);
}

static void snapshot_unlist(json_t *record, json_t *removed, bool is_live)
{
    json_t *snapshots = json_object_get(record, "snapshots");
    json_t *state = json_object_get(removed, "state"), *memory = json_object_get(state, "memory");
    for (size_t i = json_array_size(snapshots); i-- > 0;) {
        parent_replace(json_array_get(snapshots, i), "parent", removed);
        if (json_equal(json_object_get(json_array_get(snapshots, i), "name"),
                       json_object_get(removed, "name")))
            json_array_remove(snapshots, i);
    }
    parent_replace(record, "snapshot", removed);
    /* A running machine needs a state only to build the next one on. */
    if (is_live && json_equal(json_object_get(json_object_get(record, "state"), "file"),
                              json_object_get(state, "file")))
        member_copy(record, record_snapshot(record, text_member(removed, "parent", "")), "state");
    for (size_t i = 0; i < json_array_size(memory); i++)
        layers_add(member_object(record, "loose"), item_text(memory, i));
}

bool vm_snapshot_remove(struct vm *vm, const char *name, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "remove a snapshot of", error))
        return false;
    json_t *snapshot = vm_require_snapshot(vm, vm->record, name, error);
    bool ok = snapshot != NULL;
    if (ok) {
        json_t *draft = json_deep_copy(vm->record);
        snapshot_unlist(draft, snapshot, vm_phase(vm) == PHASE_STARTED);
        ok = vm_store(vm, draft, error) || (vm_spend_reserve(vm) && vm_store(vm, draft, error)) ||
             error_prefix(error, "cannot remove snapshot %s", name);
        json_decref(draft);
        vm_compact(vm, true);
    }
    vm_unlock(vm);
    return ok;
}
