#include "daemon/shutdown.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/vm/internal.h"

#define SHUTDOWN_REASON "host_shutdown"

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
    if (!vm_lock(vm, VM_LIVE, "save", error)) /* which waits for a start under way */
        return true;
    bool was_running = vm_current_state(vm) == VM_RUNNING;
    vm_unlock(vm);
    if (!vm_save(vm, error))
        return false;
    if (!was_running || !vm_lock(vm, VM_SAVED, "mark", error))
        return true;
    bool ok = vm_commit(vm,
                        json_pack("{s{ss ss}}", "reason", "code", SHUTDOWN_REASON, "message",
                                  "the host shut down; it continues when the service next starts"),
                        error);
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
            fprintf(stderr, "berthd: %s\n", error.message);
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

/* So that restarting the daemon does not start what somebody has stopped. */
static bool is_first_since_boot(struct service *service)
{
    struct path path = path_join(service->folder.text, "boot.json");
    struct error error;
    double uptime = 0;
    uv_uptime(&uptime);
    int64_t booted = wall_clock_now() - (int64_t)uptime;
    json_t *record = json_file_read(path.text, &error);
    bool is_first = llabs(member_number(record, "booted") - booted) > BOOT_TIME_SLACK_S;
    json_decref(record);
    record = json_pack("{sI}", "booted", (json_int_t)booted);
    if (is_first && !json_file_write(path.text, record, &error))
        fprintf(stderr, "berthd: %s\n", error.message);
    json_decref(record);
    return is_first;
}

void vms_start_due(void *service)
{
    bool is_first = is_first_since_boot(service);
    json_t *vms = vms_describe(service);
    for (size_t i = 0; i < json_array_size(vms); i++) {
        json_t *entry = json_array_get(vms, i);
        const char *reason = text_member(json_object_get(entry, "reason"), "code", "");
        if (strcmp(reason, SHUTDOWN_REASON) != 0 && !(is_first && member_is_on(entry, "autostart")))
            continue;
        struct error error;
        struct vm *vm = vm_find(service, text_member(entry, "name", ""), &error);
        if (vm && !vm_start(vm, &error) && error.code != ERR_WRONG_STATE)
            fprintf(stderr, "berthd: %s\n", error.message);
        if (vm)
            vm_release(vm);
    }
    json_decref(vms);
}
