#include "daemon/shutdown.h"

#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/vm/internal.h"

enum { SAVERS = 4, BOOT_TIME_SLACK_S = 10 };

struct saving {
    struct service *service;
    json_t *vms;
    _Atomic size_t next;
    _Atomic unsigned failures;
    struct error *error; /* the first failure's */
};

static bool save_for_shutdown(struct vm *vm, struct error *error)
{
    /* Skip a VM that has nothing to save, as taking its lock urgently would cut off an export. */
    service_lock(vm->service);
    bool has_guest = vm_state(vm) & VM_LIVE || vm->activity;
    service_unlock(vm->service);
    if (!has_guest)
        return true;
    if (!vm_lock_urgently(vm, VM_LIVE, "save", error))
        return error->code == ERR_WRONG_STATE || error->code == ERR_VM_NOT_FOUND;
    json_t *reason = NULL;
    if (vm_current_state(vm) == VM_RUNNING)
        reason = json_pack("{ss ss}", "code", REASON_SHUTDOWN, "message",
                           "the host shut down; it continues when the service next starts");
    bool ok = vm_save_locked(vm, reason, error);
    json_decref(reason);
    vm_unlock(vm);
    return ok;
}

static void saver_run(void *argument)
{
    struct saving *saving = argument;
    for (json_t *entry; (entry = json_array_get(saving->vms, saving->next++));) {
        struct error error;
        struct vm *vm = vm_find(saving->service, text_member(entry, "name", ""), &error);
        if (vm && !save_for_shutdown(vm, &error)) {
            error_log(&error, "at shutdown");
            if (saving->failures++ == 0)
                *saving->error = error;
        }
        if (vm)
            vm_release(vm);
    }
}

bool vms_save_all(struct service *service, struct error *error)
{
    struct saving saving = {service, vms_describe(service), .error = error};
    uv_thread_t helpers[SAVERS - 1];
    unsigned count = 0;
    while (count < SAVERS - 1 && uv_thread_create(&helpers[count], saver_run, &saving) == 0)
        count++;
    saver_run(&saving);
    while (count)
        uv_thread_join(&helpers[--count]);
    json_decref(saving.vms);
    return !saving.failures;
}

/* An older boot.json has no boot id, but only the time of the boot in seconds since 1970. */
static bool names_this_boot(const struct service *service, json_t *note)
{
    if (json_object_get(note, "boot_id"))
        return strcmp(text_member(note, "boot_id", ""), service->boot_id) == 0;
    double uptime = 0;
    uv_uptime(&uptime);
    return llabs(member_number(note, "booted") - (wall_clock_now() - (int64_t)uptime)) <=
           BOOT_TIME_SLACK_S;
}

/* Restarting the daemon must not start what somebody has stopped. */
static bool is_first_since_boot(struct service *service)
{
    struct path path = path_join(service->folder.text, "boot.json");
    struct error error;
    json_t *note = json_file_read(path.text, &error);
    if (!note && error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "taking the host for just booted");
    bool is_first = !names_this_boot(service, note);
    bool is_current = !is_first && json_object_get(note, "boot_id");
    json_decref(note);
    note = json_pack("{ss}", "boot_id", service->boot_id);
    if (!is_current && !json_file_write(path.text, note, &error))
        error_log(&error, "cannot note the host's boot");
    json_decref(note);
    return is_first;
}

/* No caller can be told of the failure, so it becomes the VM's reason. */
static void refusal_note(struct vm *vm, const struct error *cause)
{
    struct error error;
    error_log(cause, "at start-up");
    if (!vm_lock(vm, VM_STOPPED | VM_SAVED, "start", &error))
        return;
    const char *code = record_reason_is(vm->record, REASON_SHUTDOWN) ? REASON_SHUTDOWN : "failed";
    json_t *reason = json_pack("{ss so}", "code", code, "message", text_from(cause->message));
    json_t *draft = vm_draft(vm);
    record_set_reason(draft, reason);
    json_decref(reason);
    vm_commit_anyway(vm, draft);
    vm_unlock(vm);
}

void vms_start_due(void *service)
{
    bool is_first = is_first_since_boot(service);
    json_t *vms = vms_describe(service);
    for (size_t i = 0; i < json_array_size(vms); i++) {
        json_t *entry = json_array_get(vms, i);
        const char *reason = text_member(json_object_get(entry, "reason"), "code", "");
        if (strcmp(reason, REASON_SHUTDOWN) != 0 && !(is_first && member_is_on(entry, "autostart")))
            continue;
        struct error error;
        struct vm *vm = vm_find(service, text_member(entry, "name", ""), &error);
        if (vm && !vm_start(vm, &error) && error.code != ERR_WRONG_STATE)
            refusal_note(vm, &error);
        if (vm)
            vm_release(vm);
    }
    json_decref(vms);
}
