/* Creates VMs and changes their settings. */
#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/profile.h"
#include "daemon/boot/seed.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"
#include "daemon/service/json_file.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/chain.h"
#include "daemon/vm/backends.h"

static json_t *uuid_create(void)
{
    uint8_t bytes[16];
    if (uv_random(NULL, NULL, bytes, sizeof bytes, 0, NULL) < 0)
        return NULL;
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    char text[37], *at = text;
    for (unsigned i = 0; i < sizeof bytes; i++)
        at += sprintf(at, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", bytes[i]);
    return json_string(text);
}

static bool input_check(json_t *settings, const char *name, json_t *record, struct error *error)
{
    const char *path = text_member(settings, name, NULL);
    if (path && record_drive_base(record, path))
        return true;
    uv_stat_t status;
    uv_file file = path ? input_open(path, UV_FS_O_RDONLY, &status, error) : -1;
    file_close(file);
    return !path || file >= 0 || error_prefix(error, "%s", name);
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
    json_t *earlier_disks = json_object_get(json_object_get(record, "settings"), "disks");
    json_t *disks = json_object_get(settings, "disks");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(disks); i++) {
        json_t *disk = json_array_get(disks, i);
        if (!disk_complete(disk, profile_of(settings), error))
            return false;
        json_t *frozen =
            json_array_get(record_drive_base(record, text_member(disk, "file", "")), 0);
        if (frozen) {
            member_copy(disk, frozen, "format");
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
static bool settings_inspect(json_t *settings, json_t *record, struct error *error)
{
    struct machine_config config;
    struct host_files folders = {0};
    machine_config_init(&config);
    bool has_links = backends_configure(settings, &config.links, &folders, error);
    host_files_close(&folders);
    return has_links && settings_configure(settings, &config, error) &&
           seed_check(settings, error) && input_check(settings, "kernel", record, error) &&
           input_check(settings, "initrd", record, error) && disks_inspect(settings, record, error);
}

static bool boot_source_check(json_t *settings, json_t *base, struct error *error)
{
    if (json_object_get(settings, "kernel") || json_object_get(settings, "firmware") ||
        json_object_get(base, "layers") || json_array_size(json_object_get(settings, "disks")))
        return true;
    return error_set(error, ERR_MISSING_FIELD,
                     "the VM has nothing to boot: give --image, --disk or --kernel");
}

static bool disk_size_choose(json_t *settings, uint64_t present, uint64_t *size,
                             struct error *error)
{
    uint64_t wanted = (uint64_t)member_number(settings, "disk_size");
    *size =
        wanted ? (wanted + BLOCK_SECTOR_SIZE - 1) & ~(BLOCK_SECTOR_SIZE - UINT64_C(1)) : present;
    return *size >= present ||
           error_set(error, ERR_INVALID_FIELD,
                     "disk_size can only grow the boot disk, which has %llu MiB",
                     (unsigned long long)((present + 0xfffff) >> 20));
}

static bool overlay_create(const char *folder, json_t *settings, json_t *base, struct error *error)
{
    json_t *layers = json_object_get(base, "layers");
    struct chain chain = {0};
    uint64_t size;
    uv_file file = -1;
    bool ok = chain_reopen(&chain, layers, folder, false, error) &&
              disk_size_choose(settings, chain.size, &size, error);
    if (ok) {
        const char *below = text_member(json_array_get(layers, 0), "file", "");
        file = layer_create(folder, LAYER_FIRST_OVERLAY, error);
        ok = file >= 0 && block_overlay_create(
                              file, size, strlen(below) <= BLOCK_BACKING_NAME_MAX ? below : NULL,
                              chain.layers[0].format, error);
    }
    file_close(file);
    chain_close(&chain);
    return ok;
}

static bool overlay_grow(struct vm *vm, json_t *settings, struct error *error)
{
    struct path top = vm_path(vm, item_text(checkpoint_chain(vm->record, DRIVE_BOOT), 0));
    struct block_layer layer = {file_open(top.text, UV_FS_O_RDWR, error), BLOCK_QCOW2};
    struct block_description description;
    uint64_t size;
    bool ok = layer.file >= 0 && block_layer_describe(layer, &description, error) &&
              disk_size_choose(settings, description.size, &size, error) &&
              block_layer_grow(layer, size, error);
    file_close(layer.file);
    return ok;
}

/* What lies under the boot disk: {layers, and for a stored image kernel, initrd and append}. */
static json_t *base_create(struct service *service, const char *folder, json_t *settings,
                           struct error *error)
{
    const char *image = text_member(settings, "image", NULL);
    if (!image)
        return json_object();
    if (!path_is_absolute(image))
        return image_link(service, image, folder, error);
    struct chain chain = {0};
    struct chain_source source = {.path = image,
                                  .allow_backing = text_member(settings, "allow_backing", NULL)};
    json_t *base =
        chain_open(&chain, &source, error) ? json_pack("{sO}", "layers", chain.identities) : NULL;
    chain_close(&chain);
    return base;
}

static json_t *expiry_of(json_t *settings)
{
    int64_t ttl = member_number(settings, "ttl");
    return ttl ? json_integer(wall_clock_now() + ttl + 1)
               : NULL; /* the present second is part gone */
}

json_t *vm_record_begin(json_t *settings)
{
    return json_pack("{si so* sI so* ss sO}", "version", RECORD_VERSION, "id", uuid_create(),
                     "created", (json_int_t)wall_clock_now(), "expires", expiry_of(settings),
                     "phase", vm_phase_name(PHASE_STOPPED), "settings", settings);
}

static json_t *record_create(struct service *service, const char *folder, json_t *settings,
                             struct error *error)
{
    json_t *base = base_create(service, folder, settings, error), *record = NULL;
    profile_add_keyboard(settings, member_is_on(base, "kernel"));
    bool has_disk = json_object_get(base, "layers");
    if (base && boot_source_check(settings, base, error) &&
        (!has_disk || overlay_create(folder, settings, base, error))) {
        record = vm_record_begin(settings);
        member_copy(record, base, "checksums");
        json_object_del(base, "checksums");
        json_object_set(record, "base", base);
        if (has_disk)
            json_object_set_new(record, "overlays",
                                json_pack("{s[s]}", DRIVE_BOOT, LAYER_FIRST_OVERLAY));
    }
    json_decref(base);
    return record;
}

struct vm *vm_enter(struct service *service, const char *name, const char *folder, json_t *record,
                    struct error *error)
{
    struct vm *vm = json_file_write(path_join(folder, VM_RECORD).text, record, error)
                        ? vm_register(service, name, json_incref(record), error)
                        : NULL;
    if (!vm || file_rename(folder, vm->folder.text, error))
        return vm;
    vm_unregister(vm);
    vm_unlock(vm);
    vm_release(vm);
    return NULL;
}

struct vm *vm_create(struct service *service, json_t *definition, struct error *error)
{
    const char *name = text_member(definition, "name", NULL);
    if (!name) {
        error_set(error, ERR_MISSING_FIELD, "name is required, and must be a string");
        return NULL;
    }
    json_t *given = json_copy(definition);
    json_object_del(given, "name");
    json_t *settings = name_check("VM name", name, error) ? settings_create(given, error) : NULL;
    struct path folder;
    struct vm *vm = NULL;
    if (settings && settings_inspect(settings, NULL, error) &&
        service_scratch(service, &folder, error)) {
        json_t *record = record_create(service, folder.text, settings, error);
        vm = record ? vm_enter(service, name, folder.text, record, error) : NULL;
        json_decref(record);
        if (vm)
            vm_unlock(vm);
        else
            file_remove(folder.text, &(struct error){0});
    }
    json_decref(settings);
    json_decref(given);
    return vm;
}

bool vm_change(struct vm *vm, json_t *changes, struct error *error)
{
    bool is_deep = settings_need_stopped(changes);
    if (!vm_lock(vm, is_deep ? VM_STOPPED : VM_USABLE, "change", error))
        return false;
    json_t *earlier = json_object_get(vm->record, "settings");
    json_t *settings = settings_change(earlier, changes, error);
    bool ok = settings != NULL;
    if (ok && is_deep)
        ok = settings_inspect(settings, vm->record, error) &&
             boot_source_check(settings, json_object_get(vm->record, "base"), error);
    if (ok && member_number(settings, "disk_size") && json_object_get(changes, "disk_size"))
        ok = overlay_grow(vm, settings, error);
    if (ok && (ok = vm_change_backends(vm, settings, changes, error))) {
        json_t *expires = json_object_get(changes, "ttl")
                              ? expiry_of(settings)
                              : json_incref(json_object_get(vm->record, "expires"));
        ok = vm_commit(vm, json_pack("{sO so?}", "settings", settings, "expires", expires), error);
        if (!ok)
            vm_change_backends(vm, earlier, changes, &(struct error){0});
    }
    json_decref(settings);
    vm_unlock(vm);
    return ok;
}
