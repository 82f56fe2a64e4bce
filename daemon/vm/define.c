/* Creates VMs and changes their settings. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/backends.h"
#include "daemon/boot/profile.h"
#include "daemon/boot/seed.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"
#include "daemon/store/base.h"
#include "daemon/store/drives.h"
#include "daemon/store/folders.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/networks.h"

static bool input_check(json_t *settings, const char *name, json_t *record, struct error *error)
{
    const char *path = text_member(settings, name, NULL);
    if (!path || drive_base(record, path))
        return true;
    uv_stat_t status;
    uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
    file_close(file);
    return file >= 0 || error_prefix(error, "%s", name);
}

/* A file that the VM has had keeps its format, whatever its guest has written to it since. */
static const char *format_known(json_t *disk, json_t *earlier_disks)
{
    const char *format = text_member(disk, "format", NULL);
    for (size_t i = 0; !format && i < json_array_size(earlier_disks); i++) {
        json_t *earlier = json_array_get(earlier_disks, i);
        if (json_equal(json_object_get(earlier, "file"), json_object_get(disk, "file")))
            format = text_member(earlier, "format", NULL);
    }
    return format;
}

/* An ISO file is a CD-ROM unless the user says not, and that decides the other defaults. */
static bool disk_complete(json_t *disk, enum profile profile, struct error *error)
{
    const char *file = text_member(disk, "file", ""), *extension = strrchr(file, '.');
    bool cdrom = json_object_get(disk, "cdrom") ? member_is_on(disk, "cdrom")
                                                : extension && strcasecmp(extension, ".iso") == 0;
    json_object_update_missing_new(disk,
                                   json_pack("{sb ss}", "cdrom", cdrom, "controller",
                                             cdrom || profile == PROFILE_MACOS ? "sata" : "nvme"));
    if (!cdrom)
        return true;
    json_object_set_new(disk, "readonly", json_true());
    return strcmp(text_member(disk, "controller", ""), "nvme") != 0 ||
           error_set(error, ERR_INVALID_FIELD,
                     "%s: NVMe has no CD-ROM; use controller=sata or scsi, or cdrom=off", file);
}

static bool disks_inspect(json_t *settings, json_t *record, struct error *error)
{
    json_t *earlier_disks = json_object_get(record_settings(record), "disks");
    json_t *disks = json_object_get(settings, "disks");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(disks); i++) {
        json_t *disk = json_array_get(disks, i);
        if (!disk_complete(disk, profile_of(settings), error))
            return false;
        const char *frozen_format = drive_base_format(record, text_member(disk, "file", ""));
        if (frozen_format) {
            json_object_set_new(disk, "format", json_string(frozen_format));
            continue;
        }
        struct chain_source source = {text_member(disk, "file", ""),
                                      format_known(disk, earlier_disks),
                                      text_member(settings, "allow_backing", NULL),
                                      .writable = !member_is_on(disk, "readonly")};
        struct chain chain = {0};
        ok = chain_open(&chain, &source, error);
        if (ok)
            json_object_set_new(disk, "format",
                                json_string(block_format_name(chain.layers[0].format)));
        chain_close(&chain);
    }
    return ok;
}

/* Checks the settings against the host and its files, and records each disk's format in them. */
static bool settings_inspect(struct service *service, json_t *settings, json_t *record,
                             struct error *error)
{
    struct machine_config config;
    struct host_files folders = {0};
    machine_config_init(&config);
    bool has_backends = backends_configure(service, settings, &config.backends, &folders, error);
    host_files_close(&folders);
    if (!has_backends || !settings_configure(settings, &config, error) ||
        !seed_check(settings, error))
        return false;
    if (!input_check(settings, "kernel", record, error) ||
        !input_check(settings, "initrd", record, error))
        return false;
    return disks_inspect(settings, record, error);
}

static bool boot_source_check(json_t *settings, json_t *record, struct error *error)
{
    if (json_object_get(settings, "kernel") || json_object_get(settings, "firmware") ||
        record_has_boot_disk(record) || json_array_size(json_object_get(settings, "disks")))
        return true;
    return error_set(error, ERR_MISSING_FIELD,
                     "the VM has nothing to boot: give --image, --disk or --kernel");
}

static bool overlay_create(json_t *record, const char *folder, struct error *error)
{
    const char *below = drive_base_file(record, DRIVE_BOOT);
    if (strlen(below) > BLOCK_BACKING_NAME_MAX)
        below = NULL;
    struct chain chain = {0};
    uint64_t size;
    bool ok = chain_reopen(&chain, drive_base(record, DRIVE_BOOT), folder, false, error) &&
              boot_disk_size(record_settings(record), chain.size, &size, error);
    if (ok)
        ok = seed_check_reader(record_settings(record), &chain, record_has_image_kernel(record),
                               error);
    uv_file file = ok ? layer_create(folder, LAYER_FIRST_OVERLAY, error) : -1;
    ok = file >= 0 && block_overlay_create(file, size, below, chain.layers[0].format, error);
    file_close(file);
    chain_close(&chain);
    return ok;
}

static json_t *base_create(struct service *service, const char *folder, json_t *settings,
                           struct error *error)
{
    const char *image = text_member(settings, "image", NULL);
    if (!image)
        return json_object();
    if (!path_is_absolute(image))
        return image_link(service, image, folder, settings, error);
    struct chain chain = {0};
    struct chain_source source = {.path = image,
                                  .allow_backing = text_member(settings, "allow_backing", NULL)};
    json_t *base = chain_open(&chain, &source, error) ? base_of_chain(&chain, error) : NULL;
    chain_close(&chain);
    return base;
}

static bool folder_fill(struct service *service, const char *folder, json_t *record,
                        struct error *error)
{
    json_t *settings = record_settings(record);
    json_t *base = base_create(service, folder, settings, error);
    if (!base)
        return false;
    record_set_base(record, base);
    json_decref(base);
    record_set_flag(record, RECORD_UNUSED, true);
    profile_add_keyboard(settings, record_has_image_kernel(record));
    if (!boot_source_check(settings, record, error))
        return false;
    return !record_has_boot_disk(record) || overlay_create(record, folder, error);
}

static struct vm *vm_create_with(struct service *service, const char *name, json_t *settings,
                                 const char *idempotency_key, struct error *error)
{
    struct path folder;
    if (!settings_inspect(service, settings, NULL, error) ||
        !service_scratch(service, &folder, error))
        return NULL;
    json_t *record = record_create(settings, service->boot_id);
    if (idempotency_key)
        record_set_idempotency_key(record, idempotency_key);
    struct vm *vm = NULL;
    if (folder_fill(service, folder.text, record, error))
        vm = vm_install(service, name, folder.text, record, error);
    json_decref(record);
    if (vm)
        vm_unlock(vm);
    else
        store_discard_scratch(folder.text);
    return vm;
}

struct vm *vm_create(struct service *service, json_t *definition, const char *idempotency_key,
                     struct error *error)
{
    const char *name = text_member(definition, "name", NULL);
    if (!name) {
        error_set(error, ERR_MISSING_FIELD, "name is required, and must be a string");
        return NULL;
    }
    if (!name_check("VM name", name, error))
        return NULL;
    json_t *given = json_copy(definition);
    json_object_del(given, "name");
    json_t *settings = settings_create(given, error);
    struct vm *vm =
        settings ? vm_create_with(service, name, settings, idempotency_key, error) : NULL;
    json_decref(settings);
    json_decref(given);
    return vm;
}

static bool growth_check(struct vm *vm, json_t *settings, struct error *error)
{
    struct path top = vm_path(vm, item_text(checkpoint_chain(vm->record, DRIVE_BOOT), 0));
    struct chain_source source = {.path = top.text, .format = "qcow2", .is_own = true};
    struct chain chain = {0};
    uint64_t size;
    bool ok = chain_open_alone(&chain, &source, error) &&
              boot_disk_size(settings, chain.size, &size, error);
    chain_close(&chain);
    return ok;
}

static json_t *draft_with(struct vm *vm, json_t *settings, json_t *changes)
{
    json_t *draft = vm_draft(vm);
    record_set_settings(draft, settings);
    record_prune_addresses(draft);
    if (json_object_get(changes, "disk_size"))
        record_set_flag(draft, RECORD_UNUSED, false);
    if (json_object_get(changes, "ttl")) {
        record_renew_expiry(draft, vm->service->boot_id);
        if (record_reason_is(draft, REASON_EXPIRED))
            record_set_reason(draft, NULL);
    }
    return draft;
}

/* The disk grows after the commit, because growing cannot be undone. After a crash in between, the
 * next boot grows it. */
static bool settings_commit(struct vm *vm, json_t *settings, json_t *changes, struct error *error)
{
    bool grows = json_object_get(changes, "disk_size") && member_number(settings, "disk_size");
    if (grows && !growth_check(vm, settings, error))
        return false;
    json_t *before = vm_record(vm);
    bool ok = vm_commit(vm, draft_with(vm, settings, changes), error);
    if (ok && grows && !vm_grow_boot_disk(vm, error)) {
        vm_commit_anyway(vm, json_incref(before));
        ok = false;
    }
    json_decref(before);
    return ok;
}

static bool has_backend_changes(json_t *changes)
{
    static const char *const names[] = {"publish",   "allow_host", "allow_net", "join",
                                        "idle_save", "shares",     "volumes"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (json_object_get(changes, names[i]))
            return true;
    return false;
}

static bool settings_apply(struct vm *vm, json_t *settings, json_t *changes, struct error *error)
{
    if (settings_need_stopped(changes) &&
        !(settings_inspect(vm->service, settings, vm->record, error) &&
          boot_source_check(settings, vm->record, error)))
        return false;
    /* A full disk must not end a VM whose owner keeps renewing its time to live. */
    if (json_equal(settings, record_settings(vm->record)) && json_object_size(changes) == 1 &&
        json_object_get(changes, "ttl")) {
        vm_commit_anyway(vm, draft_with(vm, settings, changes));
        return true;
    }
    if (json_object_get(changes, "join") && !vm_assign_addresses(vm, settings, error))
        return false;
    bool has_backends = has_backend_changes(changes);
    if (has_backends && !vm_set_backends(vm, settings, error))
        return false;
    if (settings_commit(vm, settings, changes, error))
        return true;
    struct error again;
    if (has_backends && !vm_set_backends(vm, record_settings(vm->record), &again))
        error_log(&again, "cannot give VM %s its earlier ports and shares", vm->name);
    return false;
}

static void pending_settings_set(struct vm *vm, json_t *settings)
{
    service_lock(vm->service);
    vm->pending_settings = settings;
    service_unlock(vm->service);
}

static void renewals_add(struct vm *vm, int count)
{
    service_lock(vm->service);
    vm->renewals += count;
    service_unlock(vm->service);
}

static bool change_locked(struct vm *vm, json_t *changes, struct error *error)
{
    json_t *before = json_incref(record_settings(vm->record));
    json_t *settings = settings_change(before, changes, error);
    pending_settings_set(vm, settings);
    bool ok = settings && settings_apply(vm, settings, changes, error);
    pending_settings_set(vm, NULL);
    if (json_object_get(changes, "idle_save"))
        vm_note_awake(vm, false);
    if (json_object_get(changes, "join")) {
        networks_connect(vm->service, before);
        networks_connect(vm->service, record_settings(vm->record));
    }
    json_decref(settings);
    json_decref(before);
    return ok;
}

bool vm_change(struct vm *vm, json_t *changes, struct error *error)
{
    /* Only a worker can change published ports, so a sleeping VM is woken first. */
    bool wakes = json_object_get(changes, "publish") || json_object_get(changes, "idle_save");
    if (wakes && !vm_keep_awake(vm, error))
        return false;
    /* The VM must not expire while its renewal waits for the lock. */
    int renews = json_object_get(changes, "ttl") != NULL;
    renewals_add(vm, renews);
    unsigned allowed = settings_need_stopped(changes) ? VM_STOPPED : VM_USABLE;
    if (json_object_size(changes) == 1 && json_object_get(changes, "engine"))
        allowed |= VM_SAVED; /* a saved state suits every engine */
    bool ok = vm_lock(vm, allowed, "change", error);
    if (ok) {
        ok = change_locked(vm, changes, error);
        vm_unlock(vm);
    }
    renewals_add(vm, -renews);
    if (wakes)
        vm_let_sleep(vm);
    return ok;
}

bool vm_set_idempotency_key(struct vm *vm, const char *key, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "change", error))
        return false;
    json_t *draft = vm_draft(vm);
    record_set_idempotency_key(draft, key);
    bool ok = vm_commit(vm, draft, error);
    vm_unlock(vm);
    return ok;
}

bool vm_has_idempotency_key(struct vm *vm, const char *key)
{
    json_t *record = vm_record(vm);
    bool is_same = strcmp(record_idempotency_key(record), key) == 0;
    json_decref(record);
    return is_same;
}
