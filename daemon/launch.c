/* Turns a VM's record into open files and a machine configuration, for a new worker. */
#include <stdio.h>
#include <string.h>

#include "daemon/chain.h"
#include "daemon/firmware.h"
#include "daemon/image.h"
#include "daemon/links.h"
#include "daemon/seed.h"
#include "daemon/settings.h"
#include "daemon/vm_private.h"
#include "host/text.h"
#include "vmm/worker.h"

#define VM_SEED "seed.iso"
#define VM_NEW_LOG "serial.new.log"

struct launch {
    struct vm *vm;
    json_t *settings, *base;
    const char *detected_firmware; /* set by the first launch that has to choose */
    struct machine_config config;
    struct chain chains[MACHINE_MAX_DISKS];
    struct host_files files; /* all others, to close afterwards */
};

static bool file_add(struct launch *launch, const char *path, uv_file *file, struct error *error)
{
    uv_stat_t status;
    *file = input_open(path, UV_FS_O_RDONLY, &status, error);
    if (*file >= 0)
        launch->files.files[launch->files.count++] = *file;
    return *file >= 0;
}

/* `options` has the controller and the cache policy. */
static bool disk_add(struct launch *launch, const struct chain_source *source, json_t *below,
                     json_t *options, struct error *error)
{
    if (launch->config.disk_count == MACHINE_MAX_DISKS)
        return error_set(error, "invalid_field", "the VM has too many disks");
    struct chain *chain = &launch->chains[launch->config.disk_count];
    struct machine_disk *disk = &launch->config.disks[launch->config.disk_count++];
    bool ok = below ? chain_open_alone(chain, source, error) &&
                          chain_reopen(chain, below, launch->vm->folder.text, error)
                    : chain_open(chain, source, error);
    if (!ok || !chain_lock(chain, source->writable, error))
        return false;
    snprintf(disk->controller, sizeof disk->controller, "%s",
             text_member(options, "controller", ""));
    disk->cache = setting_is_on(options, "cache");
    disk->read_only = !source->writable;
    disk->cdrom = setting_is_on(options, "cdrom");
    disk->layer_count = chain->count;
    for (unsigned i = 0; i < chain->count; i++) {
        disk->layers[i].file = chain->layers[i].file;
        snprintf(disk->layers[i].format, sizeof disk->layers[i].format, "%s",
                 block_format_name(chain->layers[i].format));
    }
    return true;
}

static bool disks_add(struct launch *launch, struct error *error)
{
    json_t *below = json_object_get(launch->base, "layers");
    struct path overlay = vm_path(launch->vm, VM_OVERLAY);
    struct chain_source source = {.path = overlay.text, .format = "qcow2", .writable = true};
    if (below && !disk_add(launch, &source, below, launch->settings, error))
        return false;
    json_t *disks = json_object_get(launch->settings, "disks");
    for (size_t i = 0; i < json_array_size(disks); i++) {
        json_t *disk = json_array_get(disks, i);
        source = (struct chain_source){
            text_member(disk, "file", ""), text_member(disk, "format", "raw"),
            text_member(launch->settings, "allow_backing", NULL), !setting_is_on(disk, "readonly")};
        if (!disk_add(launch, &source, NULL, disk, error))
            return false;
    }
    return true;
}

/* The user's kernel replaces the image's, and its initrd with it. */
bool vm_direct_boot(const struct vm *vm, struct direct_boot *boot)
{
    json_t *settings = json_object_get(vm->record, "settings");
    json_t *base = json_object_get(vm->record, "base");
    *boot = (struct direct_boot){path_of(text_member(settings, "kernel", "")),
                                 path_of(text_member(settings, "initrd", "")),
                                 text_member(settings, "append", text_member(base, "append", ""))};
    if (!*boot->kernel.text && setting_is_on(base, "kernel")) {
        boot->kernel = vm_path(vm, IMAGE_KERNEL);
        if (!*boot->initrd.text && setting_is_on(base, "initrd"))
            boot->initrd = vm_path(vm, IMAGE_INITRD);
    }
    return *boot->kernel.text && !json_object_get(settings, "firmware");
}

/* The choice is made once, so that nothing a guest writes to its disk can change its machine. */
static bool firmware_add(struct launch *launch, bool restore, struct error *error)
{
    struct vm *vm = launch->vm;
    const char *kind =
        text_member(launch->settings, "firmware", text_member(vm->record, VM_FIRMWARE, NULL));
    for (unsigned i = 0; !kind && i < launch->config.disk_count; i++) {
        if (!firmware_detect(&launch->chains[i], &kind, error))
            return false;
        launch->detected_firmware = kind;
    }
    if (!kind)
        return error_set(
            error, "not_bootable",
            "no disk of the VM has boot code or an EFI system partition; set --kernel, "
            "or --firmware to try anyway");
    return settings_suit_firmware(launch->settings, kind, error) &&
           firmware_open(&launch->config.firmware, vm->service, kind, vm->folder.text, restore,
                         &launch->files, error);
}

static bool boot_add(struct launch *launch, bool restore, struct error *error)
{
    struct machine_config *config = &launch->config;
    struct direct_boot boot;
    if (!vm_direct_boot(launch->vm, &boot))
        return firmware_add(launch, restore, error);
    snprintf(config->append, sizeof config->append, "%s", boot.append);
    return file_add(launch, boot.kernel.text, &config->kernel, error) &&
           (!*boot.initrd.text || file_add(launch, boot.initrd.text, &config->initrd, error));
}

static bool firmware_record(struct launch *launch, struct error *error)
{
    return !launch->detected_firmware ||
           vm_commit(launch->vm, json_pack("{ss}", VM_FIRMWARE, launch->detected_firmware), error);
}

/* A CD-ROM, as one more disk could take the boot disk's name in the guest. A restored guest gets
 * the very seed that it booted with. */
static bool seed_add(struct launch *launch, bool restore, struct error *error)
{
    struct vm *vm = launch->vm;
    struct path path = vm_path(vm, VM_SEED);
    bool boots_from_disk =
        launch->config.kernel == MACHINE_NO_FILE && json_object_get(launch->base, "layers");
    if (restore ? !file_exists(path.text) : !seed_is_wanted(launch->settings, boots_from_disk))
        return file_remove(path.text, error);
    struct chain_source source = {.path = path.text, .format = "raw"};
    json_t *options = json_pack("{ss sb sb}", "controller", "scsi", "cache", true, "cdrom", true);
    bool ok = (restore || seed_write(vm->service, path.text, vm->name, launch->config.uuid,
                                     launch->settings, error)) &&
              disk_add(launch, &source, NULL, options, error);
    json_decref(options);
    return ok;
}

/* A boot begins a new log, which takes the old one's place only if the machine gets going. */
static bool log_add(struct launch *launch, bool restore, struct error *error)
{
    int flags = UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_APPEND | (restore ? 0 : UV_FS_O_TRUNC);
    uv_file file = file_open(vm_path(launch->vm, restore ? VM_LOG : VM_NEW_LOG).text, flags, error);
    if (file >= 0)
        launch->config.serial_log = launch->files.files[launch->files.count++] = file;
    return file >= 0;
}

static bool log_rotate(struct vm *vm, struct error *error)
{
    struct path log = vm_path(vm, VM_LOG);
    return (!file_exists(log.text) ||
            file_rename(log.text, vm_path(vm, VM_PREVIOUS_LOG).text, error)) &&
           file_rename(vm_path(vm, VM_NEW_LOG).text, log.text, error);
}

bool vm_launch(struct vm *vm, bool restore, struct error *error)
{
    struct launch launch = {.vm = vm,
                            .settings = json_object_get(vm->record, "settings"),
                            .base = json_object_get(vm->record, "base")};
    struct machine_config *config = &launch.config;
    machine_config_init(config);
    config->start_paused = true;
    snprintf(config->uuid, sizeof config->uuid, "%s", text_member(vm->record, "id", ""));
    bool ok = settings_configure(launch.settings, config, error) &&
              links_configure(launch.settings, &config->links, &launch.files, error) &&
              disks_add(&launch, error) && boot_add(&launch, restore, error) &&
              seed_add(&launch, restore, error) &&
              (!restore || vm_open_saved_files(vm, &config->saved, &launch.files, error)) &&
              log_add(&launch, restore, error) && supervisor_spawn(vm, error) &&
              supervisor_catch_up(vm, worker_start(vm->socket.text, config, error)) &&
              firmware_record(&launch, error) && (restore || log_rotate(vm, error));
    for (unsigned i = 0; i < config->disk_count; i++)
        chain_close(&launch.chains[i]);
    host_files_close(&launch.files);
    return ok;
}
