/* What state a VM is in, from its record and its worker, and how users are told. */
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/boot/settings.h"
#include "daemon/service/events.h"
#include "daemon/store/drives.h"
#include "daemon/store/merge_memory.h"
#include "daemon/trial/engines.h"
#include "daemon/vm/internal.h"

enum { RECOVERY_WAIT_MS = 1000 };

/* In the order of their bits. */
static const char *const state_names[] = {"stopped", "running",  "paused",
                                          "saved",   "removing", "broken"};

static const struct {
    const char *code, *message;
} reasons[] = {
    {"power_off", "the guest powered off"},
    {"reboot", "the guest asked for a reboot"},
    {"panic", "the guest kernel panicked"},
    {"triple_fault", "the guest triple-faulted"},
    {"killed", "it was killed"},
    {"failed", "the machine failed"},
    {"worker_lost", "its process ended unexpectedly, or the host restarted"},
    {"requested", "it was paused on request"},
    {"saved", "it was paused to be saved"},
    {"state_damaged", "it cannot go on; `berth kill` drops the state, which is kept until then"},
    {"host_failure", "the host failed it"},
};

enum vm_phase vm_phase(const struct vm *vm)
{
    return record_phase(vm->record);
}

enum vm_state vm_state(const struct vm *vm)
{
    static const enum vm_state of_phase[] = {VM_STOPPED, VM_STOPPED, VM_SAVED, VM_REMOVING,
                                             VM_BROKEN};
    service_assert_locked(vm->service);
    if (vm_phase(vm) != PHASE_STARTED)
        return of_phase[vm_phase(vm)];
    if (vm->is_recovering && !vm->watch) /* nothing has proved yet that its worker is dead */
        return VM_RUNNING;
    const char *state = vm->watch ? text_member(vm->status, "state", "") : "";
    if (strcmp(state, "running") == 0)
        return VM_RUNNING;
    if (strcmp(state, "paused") != 0)
        return VM_STOPPED;
    return vm->is_quiesced ? VM_RUNNING : VM_PAUSED;
}

bool vm_is_paused_for(const struct vm *vm, const char *reason)
{
    return vm_state(vm) == VM_PAUSED && strcmp(text_member(vm->status, "reason", ""), reason) == 0;
}

static void vm_await_recovery(struct vm *vm)
{
    uint64_t deadline = uv_hrtime() + RECOVERY_WAIT_MS * NS_PER_MS;
    while (vm->is_recovering && !vm->has_tried_recovery && service_wait(vm->service, deadline))
        continue;
}

enum vm_state vm_current_state(struct vm *vm)
{
    service_lock(vm->service);
    vm_await_recovery(vm);
    enum vm_state state = vm_state(vm);
    service_unlock(vm->service);
    return state;
}

bool vm_require(struct vm *vm, unsigned allowed, const char *verb, struct error *error)
{
    enum vm_state state = vm_current_state(vm);
    if (state & allowed)
        return true;
    char needed[64] = "";
    for (unsigned bit = 0; 1U << bit < VM_REMOVING; bit++) {
        size_t used = strlen(needed);
        if (allowed & 1U << bit)
            snprintf(needed + used, sizeof needed - used, "%s%s", used ? " or " : "",
                     state_names[bit]);
    }
    return error_set(error, ERR_WRONG_STATE, "cannot %s VM %s: it is %s, and has to be %s", verb,
                     vm->name, state_names[__builtin_ctz(state)], needed);
}

json_t *vm_reason(const struct vm *vm)
{
    if (vm_phase(vm) != PHASE_STARTED)
        return json_incref(record_reason(vm->record));
    if (vm_state(vm) == VM_RUNNING)
        return NULL;
    const char *code = vm->kill_deadline ? "killed" : "worker_lost", *detail = "";
    if (vm_state(vm) == VM_PAUSED || !strcmp(text_member(vm->status, "state", ""), "stopped")) {
        code = text_member(vm->status, "reason", "failed");
        detail = text_member(vm->status, "detail", "");
    }
    const char *message = code;
    for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++) {
        if (strcmp(reasons[i].code, code) == 0)
            message = reasons[i].message;
    }
    return json_pack("{ss so}", "code", code, "message",
                     json_sprintf("%s%s%s", message, *detail ? ": " : "", detail));
}

const char *vm_shown_state(const struct vm *vm)
{
    return vm->activity ? vm->activity : state_names[__builtin_ctz(vm_state(vm))];
}

/* While the VM is locked, only the operation's activity is announced, not the states that it passes
 * through. */
void vm_announce(struct vm *vm)
{
    service_assert_locked(vm->service);
    bool is_steady = !vm->is_removed && !vm->is_locked && !vm->is_recovering;
    const char *state = vm->is_removed ? "removed" : is_steady ? vm_shown_state(vm) : vm->activity;
    if (!state || (vm->announced && strcmp(vm->announced, state) == 0))
        return;
    vm->announced = state;
    events_publish(vm->service->events, "state",
                   json_pack("{ss ss so*}", "vm", vm->name, "state", state, "reason",
                             is_steady ? vm_reason(vm) : NULL));
}

void vm_mark_dirty(struct vm *vm)
{
    service_assert_locked(vm->service);
    if (vm->is_dirty || vm->is_removed)
        return;
    vm->is_dirty = true;
    vm->next_dirty = vm->service->dirty_vms;
    vm->service->dirty_vms = vm;
}

void vm_schedule_compaction(struct vm *vm)
{
    service_assert_locked(vm->service);
    json_t *record = vm->record;
    if (json_array_size(checkpoint_chain(record, DRIVE_BOOT)) > 1 || record_checkpoint(record, 1) ||
        record_frozen_count(record) || record_has_unreferenced_memory(record) ||
        record_needs_identity(record) || record_has_flag(record, RECORD_DISKS_STALE))
        vm->compaction_time = uv_hrtime();
}

static void set_if_present(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
}

static json_t *worker_describe(struct vm *vm, json_t *settings, json_t *status)
{
    static const char *const shown[] = {"pid", "engine", "reboots", "confinement", "gpu"};
    json_t *worker = json_object();
    for (size_t i = 0; i < sizeof shown / sizeof *shown; i++)
        set_if_present(worker, shown[i], json_incref(json_object_get(status, shown[i])));
    if (strcmp(text_member(settings, "engine", "auto"), "auto") == 0 &&
        strcmp(text_member(status, "engine", ""), "soft") == 0)
        set_if_present(worker, "engine_notice", engines_notice(vm->service));
    return worker;
}

json_t *vm_describe(struct vm *vm)
{
    service_lock(vm->service);
    vm_await_recovery(vm);
    enum vm_state state = vm_state(vm);
    const char *shown = vm_shown_state(vm);
    json_t *record = json_incref(vm->record);
    json_t *status = state & VM_LIVE ? json_incref(vm->status) : NULL;
    json_t *ports = vm_is_asleep(vm) ? record_held_ports(record) : json_object_get(status, "ports");
    json_t *reason = shown == vm->activity ? NULL : vm_reason(vm);
    service_unlock(vm->service);

    json_t *description = json_pack("{ss ss}", "name", vm->name, "state", shown);
    if (reason) {
        json_t *told = json_copy(reason);
        if (state == VM_STOPPED)
            json_object_set_new(told, "console", vm_log_tail(vm));
        json_object_set_new(description, "reason", told);
    }
    json_t *settings = record_settings(record);
    record_describe(record, description);
    settings_describe(settings, description);
    set_if_present(description, "ports", network_describe_ports(settings, ports));
    set_if_present(description, "addresses", network_describe_addresses(settings, record));
    if (status)
        json_object_set_new(description, "worker", worker_describe(vm, settings, status));
    json_decref(reason);
    json_decref(status);
    json_decref(record);
    return description;
}
