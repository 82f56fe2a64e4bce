/* Starts VMs from the cache of booted machines. The key covers all that decides a boot, so an entry
 * that is out of date is never found again. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/boot/settings.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/base.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/warm_cache.h"
#include "daemon/trial/engines.h"
#include "daemon/vm/networks.h"
#include "daemon/vm/wait.h"

struct warm_key {
    char text[33];
};

/* A VM with user data or extra disks always boots: user data has to run in each new VM, and a
 * disk's contents change between runs. */
static bool is_eligible(struct vm *vm)
{
    json_t *settings = record_settings(vm->record),
           *chain = checkpoint_chain(vm->record, DRIVE_BOOT);
    return record_has_flag(vm->record, RECORD_UNUSED) &&
           json_object_size(checkpoint_chains(vm->record)) == 1 && json_array_size(chain) == 1 &&
           !strcmp(item_text(chain, 0), LAYER_FIRST_OVERLAY) &&
           !json_array_size(json_object_get(settings, "disks")) &&
           !json_object_get(settings, "user_data") &&
           !json_object_get(settings, "user_data_base64");
}

static bool is_own(struct vm *vm, const char *path)
{
    return !strcmp(path_parent(path).text, vm->folder.text);
}

/* The change time of one of the VM's own files moves with each new link, so it is left out. */
static void file_add(json_t *facts, struct vm *vm, const char *path)
{
    struct error missing; /* the start then fails, if it needs the file */
    uv_stat_t status;
    if (!file_stat(path, &status, &missing))
        status = (uv_stat_t){0};
    json_array_append_new(
        facts, json_pack("[IIIII]", (json_int_t)status.st_ino, (json_int_t)status.st_size,
                         (json_int_t)status.st_mtim.tv_sec, (json_int_t)status.st_mtim.tv_nsec,
                         (json_int_t)(is_own(vm, path) ? 0 : host_file_change_time(&status))));
}

/* Where the host has no change time, only its contents show that a user's file was rewritten. */
static void contents_add(json_t *facts, struct vm *vm, const char *path)
{
    struct error unreadable; /* the start then fails, if it needs the file */
    uv_stat_t status;
    uv_file file = is_own(vm, path) ? -1 : input_open(path, UV_FS_O_RDONLY, &status, &unreadable);
    if (file >= 0 && !host_file_change_time(&status))
        json_array_append_new(facts,
                              layer_sample(file, path, &(uint64_t){UINT64_MAX}, &unreadable));
    file_close(file);
}

/* settings_of_boot() leaves these settings out, but they decide what a booting guest can reach, and
 * whether it has a network card. */
static void network_add(json_t *facts, json_t *settings)
{
    json_array_append(facts, json_object_get(settings, "allow_net") ?: json_null());
    if (!strcmp(text_member(settings, "network", ""), "none"))
        json_array_append_new(facts, json_boolean(settings_have_join(settings)));
}

static struct warm_key key_of(struct vm *vm)
{
    json_t *facts =
        json_pack("[oO]", settings_of_boot(record_settings(vm->record)), record_base(vm->record));
    const char *engine = text_member(record_settings(vm->record), "engine", "auto");
    unsigned hidden = engines_hidden_features(vm->service, engine);
    if (hidden)
        json_array_append_new(facts, json_integer(hidden));
    network_add(facts, record_settings(vm->record));
    struct direct_boot boot;
    record_direct_boot(vm->record, vm->folder.text, &boot);
    file_add(facts, vm, boot.kernel.text);
    file_add(facts, vm, boot.initrd.text);
    contents_add(facts, vm, boot.kernel.text);
    contents_add(facts, vm, boot.initrd.text);
    file_add(facts, vm, vm_path(vm, IMAGE_DISK).text);
    file_add(facts, vm, vm->service->program.text);
    char *text = json_dumps(facts, JSON_COMPACT | JSON_SORT_KEYS);
    XXH128_hash_t hash = XXH3_128bits(text, text ? strlen(text) : 0);
    struct warm_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
             (uint64_t)hash.low64);
    free(text);
    json_decref(facts);
    return key;
}

enum warm_outcome { WARM_MISS, WARM_STARTED, WARM_FAILED };

/* After a miss the VM is as it was, and may boot. */
static enum warm_outcome cached_start(struct vm *vm, const char *key, struct error *error)
{
    json_t *draft = vm_draft(vm);
    if (!warm_cache_adopt(vm->service, key, draft, vm->folder.text)) {
        json_decref(draft);
        vm_delete_unreferenced(vm);
        return WARM_MISS;
    }
    json_t *before = vm_record(vm);
    if (vm_commit(vm, draft, error) && vm_run(vm, error)) {
        json_decref(before);
        return WARM_STARTED;
    }
    error_log(error, "VM %s cannot start from the warm cache", vm->name);
    if (error->code == ERR_STATE_DAMAGED || error->code == ERR_STATE_TRUNCATED ||
        error->code == ERR_DAMAGED_IMAGE)
        warm_cache_drop(vm->service, key);
    bool has_run = vm_phase(vm) == PHASE_STARTED;
    bool is_undone = !has_run && vm_commit(vm, json_incref(before), error);
    json_decref(before);
    vm_delete_unreferenced(vm);
    return is_undone ? WARM_MISS : WARM_FAILED;
}

static bool warming_set(struct vm *vm, bool is_warming, struct error *error)
{
    json_t *draft = vm_draft(vm);
    record_set_flag(draft, RECORD_WARMING, is_warming);
    return vm_commit(vm, draft, error);
}

bool vm_finish_warming(struct vm *vm, struct error *error)
{
    if (!record_has_flag(vm->record, RECORD_WARMING))
        return true;
    if (vm_current_state(vm) & VM_LIVE && !vm_set_backends(vm, record_settings(vm->record), error))
        return false;
    networks_connect(vm->service, record_settings(vm->record));
    return warming_set(vm, false, error);
}

/* The VM keeps running whether or not this works. Later VMs start from its memory, so it needs a
 * new identity just as they do. */
static void boot_cache(struct vm *vm, const char *key)
{
    struct error error;
    json_t *checkpoint = vm_capture(vm, NULL, false, &error);
    if (checkpoint &&
        warm_cache_store(vm->service, key, vm->record, checkpoint, vm->folder.text, &error)) {
        json_t *draft = vm_draft(vm);
        record_set_needs_identity(draft, true);
        vm_commit_anyway(vm, draft);
    } else {
        error_log(&error, "cannot cache the boot of VM %s", vm->name);
    }
    json_decref(checkpoint);
    vm_compact(vm, false);
}

/* A boot can be cached if no user has touched the guest, and if the key still matches. A stop shows
 * as a cleared RECORD_WARMING, and a snapshot as another overlay. */
static bool is_fit_to_cache(struct vm *vm, const struct warm_key *key)
{
    return vm_current_state(vm) == VM_RUNNING && !vm->is_touched &&
           record_has_flag(vm->record, RECORD_WARMING) &&
           json_array_size(checkpoint_chain(vm->record, DRIVE_BOOT)) == 1 &&
           !checkpoint_state(vm->record) && !strcmp(key_of(vm).text, key->text);
}

/* A start that cannot give the VM its ports and shares has failed, as a plain one would have. */
static bool backends_hand_over(struct vm *vm, struct error *error)
{
    struct error again;
    if (vm_finish_warming(vm, error))
        return true;
    if (vm_current_state(vm) & VM_LIVE && !vm_kill_locked(vm, &again))
        error_log(&again, "VM %s runs without its ports and shares", vm->name);
    return error_prefix(error, "cannot start VM %s", vm->name);
}

/* The lock is not held while the guest boots, so that the VM can be killed or removed. */
static bool boot_finish(struct vm *vm, const struct warm_key *key, int64_t timeout_s,
                        struct caller *caller, struct error *error)
{
    bool is_idle;
    bool is_ready = vm_await_idle(vm, timeout_s, caller, &is_idle, error);
    struct error later;
    bool ok = vm_lock(vm, VM_ANY, "start", &later);
    if (ok) {
        if (is_ready && is_idle && is_fit_to_cache(vm, key))
            boot_cache(vm, key->text);
        ok = backends_hand_over(vm, &later);
        vm_unlock(vm);
    }
    if (!ok && is_ready)
        *error = later;
    else if (!ok && later.code != ERR_VM_NOT_FOUND)
        error_log(&later, "after a failed boot");
    return ok && is_ready;
}

static bool boot_begin(struct vm *vm, struct error *error)
{
    if (!warming_set(vm, true, error))
        return false;
    if (vm_start_locked(vm, "start", error))
        return true;
    json_t *draft = vm_draft(vm);
    record_set_flag(draft, RECORD_WARMING, false);
    vm_commit_anyway(vm, draft);
    return false;
}

bool vm_start_warm(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_STOPPED | VM_SAVED, "start", error))
        return false;
    if (!is_eligible(vm) || !warm_cache_is_on(vm->service)) {
        bool ok = vm_start_locked(vm, "start", error);
        vm_unlock(vm);
        return ok;
    }
    struct warm_key key = key_of(vm);
    enum warm_outcome outcome = cached_start(vm, key.text, error);
    bool is_booting = outcome == WARM_MISS && boot_begin(vm, error);
    vm_unlock(vm);
    return is_booting ? boot_finish(vm, &key, timeout_s, caller, error) : outcome == WARM_STARTED;
}
