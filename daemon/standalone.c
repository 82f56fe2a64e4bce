#include "daemon/standalone.h"

#include <stdio.h>

#include "common/text.h"
#include "daemon/service/shared_store.h"
#include "daemon/snapshots/snapshots.h"
#include "daemon/store/record.h"
#include "host/lock.h"
#include "host/state_folder.h"

static bool is_temporary(json_t *settings)
{
    return json_object_get(settings, "ttl");
}

/* As a folder_visitor, this stops at the first VM that has to be kept. */
static bool vm_is_disposable(void *context, const char *folder, const char *name,
                             struct error *error)
{
    (void)context, (void)error;
    json_t *record = record_load(path_join(folder, name).text);
    bool is_disposable = is_temporary(record_settings(record)) &&
                         !json_array_size(json_object_get(record_settings(record), "disks"));
    json_decref(record);
    return is_disposable;
}

static bool has_ended(const char *run)
{
    struct error missing; /* its service was killed before it had one */
    uv_file file = file_open(path_join(run, SERVICE_PID_FILE).text, UV_FS_O_RDWR, &missing);
    bool is_free = file < 0 ? missing.code == ERR_FILE_NOT_FOUND : host_file_lock(file, true);
    file_close(file);
    return is_free;
}

/* Windows may refuse to delete a link to a file that another run has open. A later sweep tries
 * again, so vms/ is renamed first, or that sweep would take the remains for VMs. */
static void run_remove(struct service *service, const char *run)
{
    struct error error;
    struct path vms = path_join(run, "vms");
    bool ok =
        !file_exists(vms.text) || file_rename(vms.text, path_join(run, "removed").text, &error);
    if ((!ok || !file_remove(run, &error)) && !service->is_standalone)
        error_log(&error, "cannot remove what a standalone run has left");
}

static bool run_sweep(void *service, const char *folder, const char *name, struct error *error)
{
    struct path run = path_join(folder, name), vms = path_join(run.text, "vms");
    if (has_ended(run.text) &&
        (!file_exists(vms.text) || folder_visit(vms.text, vm_is_disposable, NULL, error)))
        run_remove(service, run.text);
    return true;
}

/* A new run holds the same lock until it has locked its folder. */
void standalone_sweep(struct service *service)
{
    struct path runs = store_path(service, RUNS_FOLDER);
    if (!file_exists(runs.text))
        return;
    struct error error;
    uv_file lock = store_lock_file(service->store.text, RUNS_FOLDER);
    if (!folder_visit(runs.text, run_sweep, service, &error))
        error_log(&error, "cannot look through the standalone runs");
    file_close(lock);
}

bool standalone_open(struct service *service, const char *store, json_t *configuration,
                     struct error *error)
{
    struct path runs = path_join(store, RUNS_FOLDER), folder;
    if (!host_state_folder_create(store, error) || !folder_create(runs.text, error))
        return false;
    json_object_del(configuration, "listen");
    uv_file lock = store_lock_file(store, RUNS_FOLDER);
    bool ok = folder_create_unique(runs.text, &folder, error) &&
              service_open(service, folder.text, configuration, error);
    file_close(lock);
    if (!ok)
        return false;
    service->store = path_of(store);
    service->is_standalone = true;
    return folder_create(store_path(service, "images").text, error);
}

/* The guest has had no time to flush, but what it has written reaches the user's disks. */
static void vm_end(struct service *service, const char *name)
{
    struct error error;
    struct vm *vm = vm_find(service, name, &error);
    if (!vm)
        return;
    bool is_killed = vm_kill(vm, &error) || error.code == ERR_WRONG_STATE;
    if ((!is_killed || !vm_remove(vm, false, NULL, &error)) && error.code != ERR_VM_NOT_FOUND)
        error_log(&error, "VM %s is kept in %s", name, service->folder.text);
    vm_release(vm);
}

static void input_await(void *argument)
{
    struct service *service = argument;
    standalone_sweep(service);
    while (file_read(0, &(char){0}, 1, -1) > 0)
        continue;
    json_t *vms = vms_describe(service);
    for (size_t i = 0; i < json_array_size(vms); i++)
        if (is_temporary(json_array_get(vms, i)))
            vm_end(service, text_member(json_array_get(vms, i), "name", ""));
    json_decref(vms);
    service_stop(service);
}

bool standalone_follow_input(struct service *service, struct error *error)
{
    /* A service manager may signal each process of a task. The command decides what follows. */
    service->ignores_signals = true;
    if (!service_detach(service, input_await, service))
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a thread");
    puts(service->folder.text);
    fflush(stdout);
    return true;
}

void standalone_close(struct service *service)
{
    service_lock(service);
    bool has_vms = service->vms;
    service_unlock(service);
    uv_file lock = store_lock_file(service->store.text, RUNS_FOLDER);
    file_close(service->pid_file);
    if (!has_vms)
        run_remove(service, service->folder.text);
    file_close(lock);
}
