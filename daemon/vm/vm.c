/* The list of VMs, and whose turn it is on each. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/snapshots/internal.h"

enum { RETRY_S = 10 };

struct path vm_path(const struct vm *vm, const char *name)
{
    return path_join(vm->folder.text, name);
}

struct path vm_folder_of(const struct service *service, const char *name)
{
    return path_join(path_join(service->folder.text, "vms").text, name);
}

json_t *vm_record(struct vm *vm)
{
    service_lock(vm->service);
    json_t *record = json_incref(vm->record);
    service_unlock(vm->service);
    return record;
}

static bool name_taken(const char *name, struct error *error)
{
    return error_set(error, ERR_VM_EXISTS, "a VM named %s exists; choose another name or remove it",
                     name);
}

bool vm_name_is_free(struct service *service, const char *name, struct error *error)
{
    bool ok = name_check("VM name", name, error);
    service_lock(service);
    for (const struct vm *vm = service->vms; ok && vm; vm = vm->next)
        ok = strcasecmp(vm->name, name) != 0 || name_taken(vm->name, error);
    service_unlock(service);
    return ok;
}

static bool not_found(const char *name, struct error *error)
{
    return error_set(error, ERR_VM_NOT_FOUND, "there is no VM named %s; `berth ls` lists them",
                     name);
}

struct vm *vm_register(struct service *service, const char *name, json_t *record,
                       struct error *error)
{
    service_lock(service);
    /* Letter case alone does not tell names apart, as it does not on every file system. */
    struct vm **link = &service->vms;
    while (*link && strcasecmp((*link)->name, name) < 0)
        link = &(*link)->next;
    struct vm *vm = NULL;
    if (*link && strcasecmp((*link)->name, name) == 0) {
        name_taken((*link)->name, error);
    } else if (!(vm = malloc(sizeof *vm))) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    } else {
        *vm = (struct vm){.service = service, .next = *link, .references = 2, .activity = ""};
        snprintf(vm->name, sizeof vm->name, "%s", name);
        vm->folder = vm_folder_of(service, name);
        vm->socket = vm_path(vm, "worker.sock");
        vm->record = json_incref(record);
        *link = vm;
    }
    service_unlock(service);
    json_decref(record);
    return vm;
}

void vm_unregister(struct vm *vm)
{
    service_lock(vm->service);
    struct vm **link = &vm->service->vms;
    while (*link != vm)
        link = &(*link)->next;
    *link = vm->next;
    for (link = &vm->service->dirty_vms; *link && *link != vm;)
        link = &(*link)->next_dirty;
    if (*link)
        *link = vm->next_dirty;
    vm->is_removed = true;
    vm->references--; /* the caller has another */
    /* What it shared may now be another's alone. */
    for (struct vm *other = vm->service->vms; other; other = other->next)
        if (vm_are_related(vm, other))
            vm_schedule_compaction(other);
    service_unlock(vm->service);
}

struct vm *vm_find(struct service *service, const char *name, struct error *error)
{
    if (!name_check("VM name", name, error))
        return NULL;
    service_lock(service);
    struct vm *vm = service->vms;
    while (vm && strcmp(vm->name, name) != 0)
        vm = vm->next;
    if (vm)
        vm->references++;
    service_unlock(service);
    if (!vm)
        not_found(name, error);
    return vm;
}

void vm_release(struct vm *vm)
{
    service_lock(vm->service);
    bool was_last = --vm->references == 0;
    service_unlock(vm->service);
    if (was_last) {
        json_decref(vm->record);
        json_decref(vm->status);
        json_decref(vm->entry);
        free(vm);
    }
}

bool vm_lock(struct vm *vm, unsigned states, const char *verb, struct error *error)
{
    service_lock(vm->service);
    while (vm->activity)
        service_wait(vm->service, 0);
    bool is_removed = vm->is_removed;
    vm->activity = is_removed ? NULL : "";
    service_unlock(vm->service);
    if (is_removed)
        return not_found(vm->name, error);
    vm_reconcile(vm);
    if (vm_require(vm, states, verb, error))
        return true;
    vm_unlock(vm);
    return false;
}

void vm_mark_dirty(struct vm *vm)
{
    if (vm->is_dirty || vm->is_removed)
        return;
    vm->is_dirty = true;
    vm->next_dirty = vm->service->dirty_vms;
    vm->service->dirty_vms = vm;
}

void vm_show_activity(struct vm *vm, const char *state)
{
    service_lock(vm->service);
    vm->activity = state;
    vm_mark_dirty(vm);
    vm_announce(vm);
    service_notify(vm->service);
    service_unlock(vm->service);
}

void vm_unlock(struct vm *vm)
{
    vm_show_activity(vm, NULL);
    uv_async_send(&vm->service->wake);
}

static bool has_expired(const struct vm *vm)
{
    json_t *expires = json_object_get(vm->record, "expires");
    return expires && json_integer_value(expires) <= wall_clock_now();
}

static bool is_untidy(const struct vm *vm)
{
    return vm->compaction_time && vm->compaction_time <= uv_hrtime();
}

static void tend_in_background(void *argument)
{
    struct vm *vm = argument;
    struct error error;
    vm_reconcile(vm);
    if ((vm_phase(vm) == PHASE_REMOVING || has_expired(vm)) && !vm_finish_removal(vm, &error)) {
        fprintf(stderr, "berthd: cannot remove VM %s: %s\n", vm->name, error.message);
        vm->retry_time = uv_hrtime() + RETRY_S * NS_PER_S;
    }
    service_lock(vm->service);
    bool tidies = !vm->is_removed && is_untidy(vm);
    service_unlock(vm->service);
    if (tidies)
        vm_compact(vm, false);
    vm_unlock(vm);
    vm_release(vm);
}

static bool needs_tending(const struct vm *vm)
{
    return vm->is_recovering || vm_phase(vm) == PHASE_REMOVING || has_expired(vm) ||
           is_untidy(vm) || (vm_phase(vm) == PHASE_STARTED && vm_state(vm) == VM_STOPPED);
}

static void vm_tend(struct vm *vm, uint64_t now)
{
    vm_announce(vm);
    if (vm->pid && vm->kill_deadline && now >= vm->kill_deadline)
        uv_kill(vm->pid, SIGKILL);
    if (!vm->activity && now >= vm->retry_time && needs_tending(vm) &&
        service_detach(vm->service, tend_in_background, vm)) {
        vm->activity = "";
        vm->references++;
    }
}

void vms_reconcile(struct service *service, bool all)
{
    uint64_t now = uv_hrtime();
    service_lock(service);
    for (struct vm *vm; (vm = service->dirty_vms); vm_tend(vm, now)) {
        service->dirty_vms = vm->next_dirty;
        vm->is_dirty = false;
    }
    for (struct vm *vm = service->vms; all && vm; vm = vm->next)
        vm_tend(vm, now);
    service_unlock(service);
}

static bool vm_load(void *context, const char *folder, const char *name, struct error *error)
{
    if (!name_check("VM name", name, error))
        return true;
    struct path path = path_join(path_join(folder, name).text, VM_RECORD);
    json_t *record = json_file_read(path.text, error);
    if (record && !json_is_object(json_object_get(record, "settings"))) {
        error_set(error, ERR_DAMAGED_RECORD, "%s is damaged: it has no settings", path.text);
        json_decref(record);
        record = NULL;
    }
    if (record)
        record_upgrade(record, path_join(folder, name).text);
    else
        record = json_pack("{ss s{ss so}}", "phase", vm_phase_name(PHASE_BROKEN), "reason", "code",
                           error_code_name(error->code), "message", text_from(error->message));
    struct vm *vm = vm_register(context, name, record, error);
    if (vm) {
        vm->is_recovering = true;
        vm->activity = NULL;
        vm_release(vm);
    }
    return true;
}

bool vms_load(struct service *service, struct error *error)
{
    return folder_visit(path_join(service->folder.text, "vms").text, vm_load, service, error);
}
