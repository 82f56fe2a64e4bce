/* The list of VMs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/boot/network.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"
#include "daemon/store/merge_memory.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/networks.h"

struct path vm_path(const struct vm *vm, const char *name)
{
    return path_join(vm->folder.text, name);
}

struct path vm_folder_of(const struct service *service, const char *name)
{
    return path_join(path_join(service->folder.text, "vms").text, name);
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

bool vm_not_found(const char *name, struct error *error)
{
    return error_set(error, ERR_VM_NOT_FOUND, "there is no VM named %s; `berth ls` lists them",
                     name);
}

struct vm *vm_register(struct service *service, const char *name, json_t *record,
                       struct error *error)
{
    service_lock(service);
    /* Names are compared without regard to letter case, as some file systems ignore it. */
    struct vm **link = &service->vms;
    while (*link && strcasecmp((*link)->name, name) < 0)
        link = &(*link)->next;
    struct vm *vm = NULL;
    if (*link && strcasecmp((*link)->name, name) == 0) {
        name_taken((*link)->name, error);
    } else if (!(vm = malloc(sizeof *vm))) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    } else {
        *vm = (struct vm){.service = service,
                          .next = *link,
                          .references = 2,
                          .is_locked = true,
                          .lock_owner = uv_thread_self()};
        snprintf(vm->name, sizeof vm->name, "%s", name);
        vm->folder = vm_folder_of(service, name);
        vm->socket = vm_path(vm, "worker.sock");
        vm->record = json_incref(record);
        *link = vm;
        networks_mark_stale(service, record_settings(record));
    }
    service_unlock(service);
    return vm;
}

/* Schedules a compaction of the VMs that may now be the only users of the removed VM's layers, or
 * of user's files that it depended on. */
static void others_schedule_compaction(const struct vm *removed)
{
    for (struct vm *other = removed->service->vms; other; other = other->next) {
        if (!records_share_layers(removed->record, other->record) &&
            !record_frozen_count(other->record) && !record_has_unreferenced_memory(other->record))
            continue;
        other->retry_time = 0;
        vm_schedule_compaction(other);
    }
}

void vm_unregister(struct vm *vm)
{
    vm_assert_locked(vm);
    vm_close_ports(vm);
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
    others_schedule_compaction(vm);
    networks_mark_stale(vm->service, record_settings(vm->record));
    service_unlock(vm->service);
}

static struct vm *record_install(struct service *service, const char *name, const char *folder,
                                 json_t *record, struct error *error)
{
    return record_save(folder, record, error) ? vm_register(service, name, record, error) : NULL;
}

static struct vm *member_install(struct service *service, const char *name, const char *folder,
                                 json_t *record, struct error *error)
{
    uv_mutex_lock(&service->networks.lock);
    struct vm *vm = addresses_assign(service, record, record_settings(record), error)
                        ? record_install(service, name, folder, record, error)
                        : NULL;
    uv_mutex_unlock(&service->networks.lock);
    return vm;
}

/* Moves a folder into the place of a VM that has just been registered. After a failure, that VM is
 * unregistered and released. */
static bool folder_install(struct vm *vm, const char *folder, struct error *error)
{
    if (file_rename(folder, vm->folder.text, error))
        return true;
    vm_unregister(vm);
    vm_unlock(vm);
    vm_release(vm);
    return false;
}

struct vm *vm_install(struct service *service, const char *name, const char *folder, json_t *record,
                      struct error *error)
{
    struct vm *vm = settings_have_join(record_settings(record))
                        ? member_install(service, name, folder, record, error)
                        : record_install(service, name, folder, record, error);
    return vm && folder_install(vm, folder, error) ? vm : NULL;
}

/* Returns the new VM locked, or NULL. A record does not hold its VM's name, so moving the folder is
 * the only change on disk, and a crash leaves the whole VM under one name or the other. */
static struct vm *renamed_install(struct vm *vm, const char *name, struct error *error)
{
    struct vm *renamed = vm_register(vm->service, name, vm->record, error);
    return renamed && folder_install(renamed, vm->folder.text, error) ? renamed : NULL;
}

/* Others read a VM's name and paths without a lock, so a new VM takes the folder over. */
struct vm *vm_rename(struct vm *vm, const char *name, struct error *error)
{
    if (strcasecmp(vm->name, name) == 0) {
        error_set(error, ERR_VM_EXISTS,
                  "the new name of VM %s must differ by more than letter case", vm->name);
        return NULL;
    }
    if (!vm_lock(vm, VM_STOPPED | VM_SAVED, "rename", error))
        return NULL;
    struct vm *renamed = renamed_install(vm, name, error);
    if (renamed) {
        service_lock(vm->service);
        renamed->has_identity = vm->has_identity;
        renamed->identity.is_boot_due = vm->identity.is_boot_due;
        vm_schedule_compaction(renamed);
        service_unlock(vm->service);
        vm_unregister(vm);
        vm_unlock(renamed);
    }
    vm_unlock(vm);
    return renamed;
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
        vm_not_found(name, error);
    return vm;
}

bool vm_detach(struct vm *vm, void (*function)(void *argument), void *argument)
{
    service_assert_locked(vm->service);
    if (!service_detach(vm->service, function, argument))
        return false;
    vm->references++;
    return true;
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
