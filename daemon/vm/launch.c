/* Turns a VM's record into open files and a machine configuration, for a new worker. */
#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/firmware.h"
#include "daemon/boot/profile.h"
#include "daemon/boot/seed.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"
#include "daemon/service/engines.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/chain.h"
#include "daemon/vm/backends.h"
#include "host/identity.h"
#include "vmm/worker/worker.h"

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
    if (*file < 0)
        return false;
    launch->files.files[launch->files.count++] = *file;
    host_identity_delegate(*file, false, &(struct error){0});
    return true;
}

static bool disks_add(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    struct machine_config *config = &launch->config;
    bool ok = vm_drives_check(vm, error) &&
              drives_open(launch->chains, config, vm->record, vm->folder.text, error);
    for (unsigned i = 0; ok && i < config->disk_count; i++)
        ok = chain_lock(&launch->chains[i], !config->disks[i].read_only, error);
    return ok;
}

/* The user's kernel replaces the image's, and its initrd with it. */
bool vm_direct_boot(const struct vm *vm, struct direct_boot *boot)
{
    json_t *settings = json_object_get(vm->record, "settings");
    json_t *base = json_object_get(vm->record, "base");
    *boot = (struct direct_boot){
        record_resolve(vm->record, vm->folder.text, text_member(settings, "kernel", "")),
        record_resolve(vm->record, vm->folder.text, text_member(settings, "initrd", "")),
        text_member(settings, "append", text_member(base, "append", ""))};
    if (!*boot->kernel.text && member_is_on(base, "kernel")) {
        boot->kernel = vm_path(vm, IMAGE_KERNEL);
        if (!*boot->initrd.text && member_is_on(base, "initrd"))
            boot->initrd = vm_path(vm, IMAGE_INITRD);
    }
    return *boot->kernel.text && !json_object_get(settings, "firmware");
}

/* The choice is made once, so that nothing a guest writes to its disk can change its machine. */
static bool firmware_add(struct launch *launch, bool restore, struct error *error)
{
    struct vm *vm = launch->vm;
    bool is_linux = profile_of(launch->settings) == PROFILE_LINUX;
    const char *kind = text_member(launch->settings, "firmware",
                                   is_linux ? text_member(vm->record, VM_FIRMWARE, NULL) : "uefi");
    for (unsigned i = 0; !kind && i < launch->config.disk_count; i++) {
        if (!firmware_detect(&launch->chains[i], &kind, error))
            return false;
        launch->detected_firmware = kind;
    }
    if (!kind)
        return error_set(
            error, ERR_NOT_BOOTABLE,
            "no disk of the VM has boot code or an EFI system partition; set --kernel, "
            "or --firmware to try anyway");
    const char *variables = text_member(vm->record, "variables", "");
    return settings_suit_firmware(launch->settings, kind, error) &&
           firmware_open(&launch->config.firmware, vm->service, kind,
                         vm_path(vm, *variables ? variables : LAYER_VARIABLES).text, restore,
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
    struct machine_config *config = &launch->config;
    const char *name = restore ? checkpoint_seed(vm->record, vm->folder.text) : LAYER_SEED;
    bool is_linux = profile_of(launch->settings) == PROFILE_LINUX;
    bool boots_from_disk =
        is_linux && config->kernel == MACHINE_NO_FILE && json_object_get(launch->base, "layers");
    if (!restore && !file_remove(vm_path(vm, name).text, error))
        return false;
    if (restore ? !name : !seed_is_wanted(launch->settings, boots_from_disk))
        return true;
    if (config->disk_count == MACHINE_MAX_DISKS)
        return error_set(error, ERR_INVALID_FIELD, "the VM has too many disks");
    struct path path = vm_path(vm, name);
    struct chain *chain = &launch->chains[config->disk_count++];
    struct chain_source source = {.path = path.text, .format = "raw", .is_own = true};
    json_t *options = json_pack("{ss sb sb sb}", "controller", is_linux ? "scsi" : "sata", "cache",
                                true, "cdrom", true, "readonly", true);
    bool ok = (restore || seed_write(vm->service, path.text, vm->name, config->uuid,
                                     launch->settings, error)) &&
              chain_open_alone(chain, &source, error);
    drive_configure(&config->disks[config->disk_count - 1], chain, options);
    json_decref(options);
    return ok;
}

/* A machine that boots for the cache gets its shares afterwards. */
static bool links_add(struct launch *launch, struct error *error)
{
    bool ok = backends_configure(launch->settings, &launch->config.links, &launch->files, error);
    if (member_is_on(launch->vm->record, "is_warming"))
        launch->config.links.share_count = 0;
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

/* A fork gets its ports after its state, or it would take back those of a parent that is away. */
static bool machine_load(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    struct machine_links *links = &launch->config.links;
    unsigned deferred = member_is_on(vm->record, "is_unborn") ? links->forward_count : 0;
    engines_resolve(vm->service, launch->config.engine, sizeof launch->config.engine);
    links->forward_count -= deferred;
    bool ok = supervisor_catch_up(vm, worker_start(vm->socket.text, &launch->config, error));
    links->forward_count += deferred;
    return ok && (!deferred || vm_send_backends(vm, links, error));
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
    bool ok = settings_configure(launch.settings, config, error) && links_add(&launch, error) &&
              disks_add(&launch, error) && boot_add(&launch, restore, error) &&
              seed_add(&launch, restore, error) &&
              (!restore || state_open(vm->folder.text, json_object_get(vm->record, "state"),
                                      &config->saved, &launch.files, error)) &&
              log_add(&launch, restore, error) &&
              supervisor_spawn(vm, config->gpu.enabled, error) &&
              vm_proxy_shares(vm, &config->links, error) && machine_load(&launch, error) &&
              firmware_record(&launch, error) && (restore || log_rotate(vm, error));
    for (unsigned i = 0; i < config->disk_count; i++)
        chain_close(&launch.chains[i]);
    host_files_close(&launch.files);
    return ok;
}
