/* What state a VM is in, from its record and its worker, and how users are told. */
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/service/engines.h"
#include "daemon/service/events.h"
#include "daemon/service/json_file.h"
#include "daemon/vm/backends.h"
#include "daemon/vm/internal.h"

enum { RECOVERY_PATIENCE_MS = 1000 };

static const char *const phase_names[] = {"stopped", "started", "saved", "removing", "broken"};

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

const char *vm_phase_name(enum vm_phase phase)
{
    return phase_names[phase];
}

enum vm_phase vm_phase(const struct vm *vm)
{
    enum vm_phase phase = PHASE_STOPPED;
    const char *name = text_member(vm->record, "phase", "");
    while (phase < PHASE_BROKEN && strcmp(phase_names[phase], name) != 0)
        phase++;
    return phase;
}

enum vm_state vm_state(const struct vm *vm)
{
    static const enum vm_state of_phase[] = {VM_STOPPED, VM_STOPPED, VM_SAVED, VM_REMOVING,
                                             VM_BROKEN};
    if (vm_phase(vm) != PHASE_STARTED)
        return of_phase[vm_phase(vm)];
    if (vm->is_recovering) /* its worker is there, but has not answered yet */
        return VM_RUNNING;
    const char *state = vm->watch ? text_member(vm->status, "state", "") : "";
    if (strcmp(state, "running") == 0)
        return VM_RUNNING;
    if (strcmp(state, "paused") != 0)
        return VM_STOPPED;
    return vm->is_quiesced ? VM_RUNNING : VM_PAUSED;
}

/* With the service's lock held. */
static void vm_await_recovery(struct vm *vm)
{
    uint64_t deadline = uv_hrtime() + RECOVERY_PATIENCE_MS * NS_PER_MS;
    for (uint64_t now; vm->is_recovering && (now = uv_hrtime()) < deadline;)
        (void)uv_cond_timedwait(&vm->service->changed, &vm->service->lock, deadline - now);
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
        return json_incref(json_object_get(vm->record, "reason"));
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
    return vm->activity && *vm->activity ? vm->activity : state_names[__builtin_ctz(vm_state(vm))];
}

void vm_announce(struct vm *vm)
{
    const char *state = vm->is_removed ? "removed" : vm->activity;
    json_t *reason = NULL;
    if (!state && !vm->is_recovering)
        state = state_names[__builtin_ctz(vm_state(vm))];
    if (!state || !*state || (vm->announced && strcmp(vm->announced, state) == 0))
        return;
    if (!vm->is_removed && !vm->activity)
        reason = vm_reason(vm);
    vm->announced = state;
    events_publish(vm->service->events, "state",
                   json_pack("{ss ss so*}", "vm", vm->name, "state", state, "reason", reason));
}

static void set_if_present(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
}

/* The user's files that do not have the guest's latest writes. */
static json_t *frozen_describe(json_t *record)
{
    json_t *frozen = json_object_get(record, "frozen"), *paths = NULL;
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at)) {
        json_t *top = json_array_get(json_object_get(json_object_iter_value(at), "layers"), 0);
        if (!path_is_absolute(text_member(top, "file", "")))
            continue;
        paths = paths ? paths : json_array();
        json_array_append(paths, json_object_get(top, "file"));
    }
    return paths;
}

json_t *vm_describe(struct vm *vm)
{
    service_lock(vm->service);
    vm_await_recovery(vm);
    enum vm_state state = vm_state(vm);
    const char *shown = vm_shown_state(vm);
    json_t *record = json_incref(vm->record);
    json_t *status = state & VM_LIVE ? json_incref(vm->status) : NULL;
    json_t *reason = shown == vm->activity ? NULL : vm_reason(vm);
    service_unlock(vm->service);

    json_t *description = json_pack("{ss ss sO*}", "name", vm->name, "state", shown, "id",
                                    json_object_get(record, "id"));
    if (reason) {
        json_t *told = json_copy(reason);
        if (state == VM_STOPPED)
            json_object_set_new(told, "console", vm_log_tail(vm));
        json_object_set_new(description, "reason", told);
    }
    set_if_present(description, "created", time_text(json_object_get(record, "created")));
    set_if_present(description, "expires", time_text(json_object_get(record, "expires")));
    set_if_present(description, VM_FIRMWARE, json_incref(json_object_get(record, VM_FIRMWARE)));
    set_if_present(description, "snapshot", json_incref(json_object_get(record, "snapshot")));
    set_if_present(description, "forked_from", json_incref(json_object_get(record, "forked_from")));
    set_if_present(description, "frozen_files", frozen_describe(record));
    settings_describe(json_object_get(record, "settings"), description);
    set_if_present(description, "ports",
                   backends_describe_ports(json_object_get(record, "settings"), status));
    if (status)
        set_if_present(description, "worker",
                       json_pack("{sO* sO* sO* sO* sO*}", "pid", json_object_get(status, "pid"),
                                 "engine", json_object_get(status, "engine"), "reboots",
                                 json_object_get(status, "reboots"), "confinement",
                                 json_object_get(status, "confinement"), "gpu",
                                 json_object_get(status, "gpu")));
    if (status && strcmp(text_member(description, "engine", "auto"), "auto") == 0 &&
        strcmp(text_member(status, "engine", ""), "soft") == 0)
        set_if_present(json_object_get(description, "worker"), "engine_notice",
                       engines_notice(vm->service));
    json_decref(reason);
    json_decref(status);
    json_decref(record);
    return description;
}
