/* Keeps a worker's disks, and the users' files under them, in step with the records. */
#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/drives.h"
#include "daemon/vm/internal.h"
#include "vmm/worker/worker.h"

static void paths_add(json_t *users, json_t *files, const struct vm *vm)
{
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *path = text_member(json_array_get(files, i), "file", "");
        if (path_is_absolute(path))
            json_object_set_new(users, path, json_string(vm->name));
    }
}

/* For each path that other VMs depend on, the name of one. */
static json_t *users_collect(struct vm *vm, bool any_use)
{
    json_t *users = json_object();
    service_lock(vm->service);
    for (const struct vm *other = vm->service->vms; other; other = other->next) {
        if (other == vm)
            continue;
        json_t *frozen = json_object_get(other->record, "frozen");
        for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at))
            paths_add(users, json_object_get(json_object_iter_value(at), "layers"), other);
        if (any_use)
            paths_add(users, record_drive_base(other->record, DRIVE_BOOT), other);
        if (any_use && (vm_phase(other) == PHASE_STARTED || vm_phase(other) == PHASE_SAVED))
            paths_add(users, json_object_get(json_object_get(other->record, "settings"), "disks"),
                      other);
    }
    service_unlock(vm->service);
    return users;
}

bool vm_file_has_other_user(struct vm *vm, const char *path, bool any_use,
                            char user[static NAME_LIMIT + 1])
{
    struct error ignored;
    uv_stat_t ours, theirs;
    if (!file_stat(path, &ours, &ignored))
        return false;
    json_t *users = users_collect(vm, any_use);
    void *at = json_object_iter(users);
    while (at && !(file_stat(json_object_iter_key(at), &theirs, &ignored) &&
                   theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino))
        at = json_object_iter_next(users, at);
    if (at)
        snprintf(user, NAME_LIMIT + 1, "%s", json_string_value(json_object_iter_value(at)));
    bool is_used = at != NULL;
    json_decref(users);
    return is_used;
}

bool vm_drives_check(struct vm *vm, struct error *error)
{
    json_t *disks = json_object_get(json_object_get(vm->record, "settings"), "disks");
    for (size_t i = 0; i < json_array_size(disks); i++) {
        const char *path = text_member(json_array_get(disks, i), "file", "");
        char user[NAME_LIMIT + 1];
        if (!member_is_on(json_array_get(disks, i), "readonly") &&
            !checkpoint_chain(vm->record, path) && vm_file_has_other_user(vm, path, false, user))
            return error_set(error, ERR_FILE_IN_USE,
                             "%s is frozen under VM %s, as it has snapshots or is a fork; remove "
                             "those, or give the file as --image or readonly",
                             path, user);
    }
    return true;
}

json_t *vm_reopen_disks(struct vm *vm, struct error *error)
{
    struct machine_config config;
    struct chain chains[MACHINE_MAX_DISKS];
    struct host_files sent = {0};
    machine_config_init(&config);
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        chains[i] = (struct chain){.is_in_use = true};
    json_t *packed = drives_open(chains, &config, vm->record, vm->folder.text, error)
                         ? machine_config_pack(&config, &sent, error)
                         : NULL;
    json_t *status = packed ? worker_call(vm->socket.text, "restack",
                                          json_pack("{so}", "config", packed), &sent, error)
                            : NULL;
    /* The worker's former locks were in the way until now. These last as long as its copies. */
    for (unsigned i = 0; i < config.disk_count; i++) {
        if (status)
            chain_lock(&chains[i], !config.disks[i].read_only, &(struct error){0});
        chain_close(&chains[i]);
    }
    return status;
}

bool vm_sync_disks(struct vm *vm, struct error *error)
{
    if (!member_is_on(vm->record, "restack"))
        return true;
    if (vm_phase(vm) == PHASE_STARTED && !supervisor_catch_up(vm, vm_reopen_disks(vm, error)))
        return false;
    /* If there is no room to say so, it is only done once more. */
    vm_commit(vm, json_pack("{sn}", "restack"), &(struct error){0});
    return true;
}
