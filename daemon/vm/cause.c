#include "daemon/vm/cause.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/base.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/serial_log.h"

struct vm_boot vm_current_boot(struct vm *vm)
{
    service_lock(vm->service);
    struct vm_boot boot = {vm->pid, member_number(vm->status, "reboots")};
    service_unlock(vm->service);
    return boot;
}

bool vm_boot_is_current(struct vm *vm, struct vm_boot boot)
{
    struct vm_boot current = vm_current_boot(vm);
    return current.pid == boot.pid && current.reboots == boot.reboots;
}

/* Some cloud images have no driver for NVMe until their root is mounted. */
static void controller_suggest(struct vm *vm, struct error *error)
{
    static const char *const complaints[] = {
        "Unable to mount root fs",                     /* Linux */
        "Gave up waiting for root",                    /* Debian's and Ubuntu's initramfs */
        "Warning: Could not boot",                     /* dracut */
        "initramfs emergency recovery shell launched", /* Alpine's */
    };
    json_t *record = vm_record(vm);
    bool boots_from_nvme = record_has_boot_disk(record) &&
                           !strcmp(text_member(record_settings(record), "controller", ""), "nvme");
    json_decref(record);
    bool lacks_root = false;
    for (size_t i = 0; boots_from_nvme && !lacks_root && i < sizeof complaints / sizeof *complaints;
         i++) {
        struct log_search search = {.file = -1};
        lacks_root = vm_log_contains(vm, &search, complaints[i]);
        file_close(search.file);
    }
    if (lacks_root)
        error_append(error, "; the guest cannot mount its root and may lack a driver for NVMe, so "
                            "try --controller scsi");
}

static bool console_explain(struct vm *vm, struct error *error)
{
    controller_suggest(vm, error);
    return vm_append_console(vm, error);
}

bool vm_explain_state(struct vm *vm, struct error *error)
{
    service_lock(vm->service);
    enum vm_state state = vm_state(vm);
    bool is_removed = vm->is_removed || state == VM_REMOVING;
    const char *shown = vm_shown_state(vm);
    json_t *reason = vm_reason(vm);
    service_unlock(vm->service);

    if (is_removed)
        error_set(error, ERR_WRONG_STATE, "VM %s was removed", vm->name);
    else
        error_set(error, ERR_WRONG_STATE, "VM %s is %s%s%s", vm->name, shown, reason ? ", as " : "",
                  text_member(reason, "message", ""));
    json_decref(reason);
    return state == VM_STOPPED ? console_explain(vm, error) : false;
}

bool vm_check_host(struct vm *vm, struct error *error)
{
    service_lock(vm->service);
    const char *reason = vm_state(vm) == VM_PAUSED ? text_member(vm->status, "reason", "") : "";
    bool has_failed = !strcmp(reason, "host_failure") || !strcmp(reason, "state_damaged");
    service_unlock(vm->service);
    return !has_failed || vm_explain_state(vm, error);
}

bool vm_explain_timeout(struct vm *vm, struct error *error)
{
    if (vm_current_state(vm) == VM_RUNNING)
        return console_explain(vm, error);
    struct error state;
    vm_explain_state(vm, &state);
    return error_append(error, ": %s", state.message);
}
