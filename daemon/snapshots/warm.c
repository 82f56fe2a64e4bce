/* Starting from the cache of booted machines. The key covers all that decides a boot, so an entry
 * that is out of date is never found again. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/warm_cache.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/backends.h"

enum { AGENT_PATIENCE_S = 10 };

/* The agent answers before a boot has ended, and every job would have to do the rest of it again.
 * This waits, for about five seconds at most, until the guest is nearly idle. */
static const char settling_script[] =
    "busy() { read -r _ user nice system _ </proc/stat; ticks=$((user + nice + system)); }\n"
    "round=0; busy\n"
    "while [ $((round += 1)) -le 25 ] && before=$ticks && sleep 0.2; do\n"
    "    busy; [ $((ticks - before)) -gt 2 ] || break\n"
    "done\n"
    "sync\n";

/* User data is meant to run in each new VM, and a --disk holds what the last one left. */
static bool is_eligible(struct vm *vm)
{
    json_t *settings = json_object_get(vm->record, "settings");
    return vm_phase(vm) == PHASE_STOPPED && !file_exists(vm_path(vm, VM_LOG).text) &&
           json_object_size(json_object_get(vm->record, "overlays")) == 1 &&
           json_array_size(checkpoint_chain(vm->record, DRIVE_BOOT)) == 1 &&
           !strcmp(item_text(checkpoint_chain(vm->record, DRIVE_BOOT), 0), LAYER_FIRST_OVERLAY) &&
           !json_array_size(json_object_get(settings, "disks")) &&
           !json_object_get(settings, "user_data") &&
           !json_object_get(settings, "user_data_base64");
}

static void identity_add(json_t *facts, const char *path)
{
    uv_stat_t status = {0};
    if (*path)
        file_stat(path, &status, &(struct error){0});
    json_array_append_new(
        facts, json_pack("[IIII]", (json_int_t)status.st_ino, (json_int_t)status.st_size,
                         (json_int_t)status.st_mtim.tv_sec, (json_int_t)status.st_mtim.tv_nsec));
}

static struct warm_key key_of(struct vm *vm)
{
    json_t *facts = json_pack("[oO]", settings_of_boot(json_object_get(vm->record, "settings")),
                              json_object_get(vm->record, "base"));
    struct direct_boot boot;
    vm_direct_boot(vm, &boot);
    identity_add(facts, boot.kernel.text);
    identity_add(facts, boot.initrd.text);
    identity_add(facts, vm_path(vm, IMAGE_DISK).text);
    identity_add(facts, vm->service->program.text);
    char *text = json_dumps(facts, JSON_COMPACT | JSON_SORT_KEYS);
    XXH128_hash_t hash = XXH3_128bits(text, text ? strlen(text) : 0);
    struct warm_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    free(text);
    json_decref(facts);
    return key;
}

/* The VM's own overlay is still empty, and goes on top. */
static bool checkpoint_adopt(struct vm *vm, json_t *checkpoint, const char *key,
                             struct error *error)
{
    json_t *draft = json_deep_copy(vm->record);
    json_array_extend(checkpoint_chain(draft, DRIVE_BOOT),
                      checkpoint_chain(checkpoint, DRIVE_BOOT));
    json_object_update(member_object(draft, "checksums"), json_object_get(checkpoint, "checksums"));
    member_copy(draft, checkpoint, "state");
    member_copy(draft, checkpoint, "seed");
    member_copy(draft, checkpoint, VM_FIRMWARE);
    json_object_set_new(json_object_get(draft, "state"), "is_copy", json_true());
    json_object_set_new(draft, "phase", json_string(vm_phase_name(PHASE_SAVED)));
    json_object_set_new(draft, "warm", json_string(key));
    if (*text_member(checkpoint, "seed",
                     "")) /* cloud-init has named it after the one that booted */
        json_object_set_new(draft, "identity", json_string("host_name"));
    bool ok = vm_store(vm, draft, error);
    json_decref(draft);
    return ok;
}

/* False if the VM is as it was, and may as well boot. */
static bool hit_try(struct vm *vm, const char *key, bool *ok, struct error *error)
{
    json_t *checkpoint = warm_cache_link(vm->service, key, vm->folder.text);
    json_t *before = json_incref(vm->record);
    bool is_adopted = checkpoint && checkpoint_adopt(vm, checkpoint, key, error);
    *ok = is_adopted && vm_run(vm, error);
    bool is_settled =
        *ok ||
        (is_adopted && (vm_phase(vm) != PHASE_SAVED || !vm_store(vm, before, &(struct error){0})));
    json_decref(before);
    json_decref(checkpoint);
    if (!is_settled) {
        vm_delete_unreferenced(vm);
        file_remove(vm_path(vm, VM_LOG).text, &(struct error){0});
    }
    return is_settled;
}

bool vm_finish_warming(struct vm *vm, struct error *error)
{
    if (!member_is_on(vm->record, "is_warming"))
        return true;
    json_t *settings = json_object_get(vm->record, "settings");
    return vm_change_backends(vm, settings, settings, error) &&
           vm_commit(vm, json_pack("{sn}", "is_warming"), error);
}

/* The VM runs on whether or not this works. */
static void boot_keep(struct vm *vm, const char *key)
{
    struct error error;
    json_t *checkpoint = vm_capture(vm, NULL, false, &error);
    if (checkpoint)
        member_copy(checkpoint, vm->record, "checksums");
    if (!checkpoint || !warm_cache_store(vm->service, key, checkpoint, vm->folder.text, &error))
        fprintf(stderr, "berthd: cannot cache the boot of VM %s: %s\n", vm->name, error.message);
    json_decref(checkpoint);
    vm_compact(vm, false);
}

/* The turn is given up meanwhile, so that the VM can be killed or removed. */
static bool boot_await(struct vm *vm, json_t *booted, int64_t timeout_s, struct caller *caller,
                       struct error *error)
{
    struct vm_condition ready = {.until = "ready", .timeout_s = timeout_s};
    bool ok = vm_wait(vm, &ready, caller, error);
    struct error later;
    uv_file agent =
        ok ? vm_try_agent(vm, uv_hrtime() + AGENT_PATIENCE_S * NS_PER_S, caller, &later) : -1;
    if (agent >= 0)
        guest_script_run(agent, (const char *[]){"/bin/sh", "-c", settling_script, NULL}, caller,
                         &later);
    if (!vm_lock(vm, VM_ANY, "start", ok ? error : &later))
        return false;
    /* Only what nobody has had a hand in is fit for others. */
    if (ok && vm_current_state(vm) == VM_RUNNING && !vm->is_touched &&
        json_equal(json_object_get(vm->record, "pid"), json_object_get(booted, "pid")) &&
        json_equal(json_object_get(vm->record, "overlays"), json_object_get(booted, "overlays")))
        boot_keep(vm, key_of(vm).text);
    ok = vm_finish_warming(vm, ok ? error : &later) && ok;
    vm_unlock(vm);
    return ok;
}

bool vm_start_warm(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_STOPPED | VM_SAVED, "start", error))
        return false;
    struct warm_key key = key_of(vm);
    bool ok, may_cache = is_eligible(vm) && warm_cache_is_on(vm->service);
    bool is_hit = may_cache && hit_try(vm, key.text, &ok, error);
    /* No job is to find another's folders, so they are withheld until the snapshot is taken. */
    if (!is_hit)
        ok = (!may_cache || vm_commit(vm, json_pack("{sb}", "is_warming", true), error)) &&
             vm_start_locked(vm, "start", error);
    if (!ok)
        vm_finish_warming(vm, &(struct error){0});
    json_t *booted = json_incref(vm->record);
    vm_unlock(vm);
    ok = ok && (is_hit || !may_cache || boot_await(vm, booted, timeout_s, caller, error));
    json_decref(booted);
    return ok;
}

void vm_check_warm_start(struct vm *vm)
{
    const char *key = text_member(vm->record, "warm", NULL);
    service_lock(vm->service);
    bool is_damaged = !strcmp(text_member(vm->status, "reason", ""), "state_damaged");
    service_unlock(vm->service);
    if (key && is_damaged)
        warm_cache_drop(vm->service, key);
}
