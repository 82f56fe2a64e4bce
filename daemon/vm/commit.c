/* Changes a VM's record. It is replaced and never edited in place, as other threads may be reading
 * it. */
#include "daemon/store/checkpoint.h"
#include "daemon/vm/internal.h"

enum { RETRY_S = 60 };

json_t *vm_record(struct vm *vm)
{
    service_lock(vm->service);
    json_t *record = json_incref(vm->record);
    service_unlock(vm->service);
    return record;
}

json_t *vm_draft(struct vm *vm)
{
    vm_assert_locked(vm);
    return json_deep_copy(vm->record);
}

static void record_replace(struct vm *vm, json_t *record)
{
    service_lock(vm->service);
    json_decref(vm->record);
    vm->record = record;
    service_notify(vm->service);
    service_unlock(vm->service);
}

bool vm_commit(struct vm *vm, json_t *draft, struct error *error)
{
    vm_assert_locked(vm);
    bool is_same = json_equal(draft, vm->record);
    if (!is_same && record_save(vm->folder.text, draft, error)) {
        record_replace(vm, draft);
        return true;
    }
    json_decref(draft);
    return is_same;
}

void vm_commit_anyway(struct vm *vm, json_t *draft)
{
    struct error error;
    if (vm_commit(vm, json_incref(draft), &error)) {
        json_decref(draft);
        return;
    }
    error_log(&error, "the record of VM %s is out of date", vm->name);
    record_replace(vm, draft);
}

void vm_delete_unreferenced(struct vm *vm)
{
    vm_assert_locked(vm);
    if (vm_phase(vm) == PHASE_BROKEN)
        return;
    struct error error;
    json_t *files = record_files(vm->record, vm->folder.text);
    bool ok = layers_delete_unreferenced(vm->folder.text, files, &error) &&
              file_remove(vm_path(vm, RECORD_FILE ".new").text, &error);
    json_decref(files);
    if (ok)
        return;
    error_log(&error, "cannot free the unused files of VM %s", vm->name);
    service_lock(vm->service);
    vm->compaction_time = uv_hrtime() + RETRY_S * NS_PER_S;
    service_unlock(vm->service);
}
