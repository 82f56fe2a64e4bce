/* Turns a VM's record into open files and a machine configuration, for a new worker. */
#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/backends.h"
#include "daemon/boot/firmware.h"
#include "daemon/boot/network.h"
#include "daemon/boot/profile.h"
#include "daemon/boot/seed.h"
#include "daemon/boot/settings.h"
#include "daemon/images/container/container.h"
#include "daemon/store/base.h"
#include "daemon/store/drives.h"
#include "daemon/store/states.h"
#include "daemon/store/user_files.h"
#include "daemon/store/verify.h"
#include "daemon/trial/engines.h"
#include "daemon/vm/gpu_sharing.h"
#include "daemon/vm/internal.h"
#include "host/identity.h"
#include "vmm/worker/worker.h"

#define VM_NEW_LOG "serial.new.log"

struct launch {
    struct vm *vm;
    json_t *draft, *settings;
    bool restore;
    struct spare_kind spare_kind; /* all zeros if no spare worker suits */
    uv_file tether;               /* of the spare worker that it took, or -1 */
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
    struct error refusal;
    if (!host_identity_delegate(*file, false, &refusal))
        error_log(&refusal, "a VM with %s cannot continue by itself at boot", path);
    return true;
}

static bool chain_claim(struct vm *vm, const struct chain *chain, bool writable,
                        struct error *error)
{
    for (unsigned i = 0; i < chain->count; i++)
        if (!chain->is_own[i] &&
            !vm_may_use_file(vm, chain_path(chain, i), writable && i == 0, error))
            return false;
    return chain_lock(chain, writable, error);
}

static bool disks_add(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    struct machine_config *config = &launch->config;
    if (launch->restore ? !checkpoint_check_user_files(vm->record, error)
                        : !vm_grow_boot_disk(vm, error))
        return false;
    if (!record_check_current(vm->record, vm->folder.text, error))
        return false;
    if (!drives_open(launch->chains, config, vm->record, vm->folder.text, error))
        return false;
    for (unsigned i = 0; i < config->disk_count; i++)
        if (!chain_claim(vm, &launch->chains[i], !config->disks[i].read_only, error))
            return false;
    return record_note_user_files(launch->draft, true, error);
}

/* The firmware is detected only once, so that nothing a guest writes to its disk can change its
 * machine. */
static bool firmware_add(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    bool is_linux = profile_of(launch->settings) == PROFILE_LINUX;
    const char *kind =
        text_member(launch->settings, "firmware", is_linux ? record_firmware(vm->record) : "uefi");
    for (unsigned i = 0; !kind && i < launch->config.disk_count; i++) {
        if (!firmware_detect(&launch->chains[i], &kind, error))
            return false;
        record_set_firmware(launch->draft, kind);
    }
    if (!kind)
        return error_set(
            error, ERR_NOT_BOOTABLE,
            "no disk of the VM has boot code or an EFI system partition; set --kernel, "
            "or --firmware to try anyway");
    /* A GPU brings a display of its own, which the guest's console is to use. */
    launch->config.firmware.has_vga = !strcmp(kind, "bios") && !settings_have_gpu(launch->settings);
    const char *variables = checkpoint_variables(vm->record, vm->folder.text);
    return settings_suit_firmware(launch->settings, kind, error) &&
           firmware_open(&launch->config.firmware, vm->service, kind,
                         vm_path(vm, variables ? variables : LAYER_VARIABLES).text, launch->restore,
                         &launch->files, error);
}

static bool boot_add(struct launch *launch, struct error *error)
{
    struct machine_config *config = &launch->config;
    struct direct_boot boot;
    if (!record_direct_boot(launch->vm->record, launch->vm->folder.text, &boot))
        return firmware_add(launch, error);
    snprintf(config->append, sizeof config->append, "%s", boot.append);
    return file_add(launch, boot.kernel.text, &config->kernel, error) &&
           (!*boot.initrd.text || file_add(launch, boot.initrd.text, &config->initrd, error));
}

/* The driver is added at each start, so that only a guest with a GPU holds it. */
static bool gpu_driver_add(struct launch *launch, struct error *error)
{
    struct machine_config *config = &launch->config;
    if (!config->gpu.enabled || config->initrd == MACHINE_NO_FILE ||
        !initramfs_is_of_container(config->initrd))
        return true;
    config->extra_initrd = initramfs_open_gpu_driver(launch->vm->service, error);
    if (config->extra_initrd >= 0)
        launch->files.files[launch->files.count++] = config->extra_initrd;
    return config->extra_initrd >= 0;
}

/* The seed is a CD-ROM, as one more disk could take the boot disk's name in the guest. A restored
 * guest gets the very seed that it booted with. */
static bool seed_add(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    struct machine_config *config = &launch->config;
    const char *name = launch->restore ? checkpoint_seed(vm->record, vm->folder.text) : LAYER_SEED;
    bool is_linux = profile_of(launch->settings) == PROFILE_LINUX;
    bool boots_from_disk =
        is_linux && config->kernel == MACHINE_NO_FILE && record_has_boot_disk(vm->record);
    if (!launch->restore && !file_remove(vm_path(vm, name).text, error))
        return false;
    if (launch->restore ? !name : !seed_is_wanted(launch->settings, boots_from_disk))
        return true;
    if (config->disk_count == MACHINE_MAX_DISKS)
        return error_set(error, ERR_INVALID_FIELD, "the VM has too many disks");
    struct path path = vm_path(vm, name);
    struct chain *chain = &launch->chains[config->disk_count++];
    struct chain_source source = {.path = path.text, .format = "raw", .is_own = true};
    json_t *options = json_pack("{ss sb sb sb}", "controller", is_linux ? "scsi" : "sata", "cache",
                                true, "cdrom", true, "readonly", true);
    bool ok = launch->restore || seed_write(vm->service, path.text, vm->name, config->uuid,
                                            launch->settings, config->gpu.enabled, error);
    ok = ok && chain_open_alone(chain, &source, error);
    drive_configure(&config->disks[config->disk_count - 1], chain, options);
    json_decref(options);
    return ok;
}

/* A boot begins a new log, which takes the old one's place only if the machine gets going. */
static bool log_add(struct launch *launch, struct error *error)
{
    int flags =
        UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_APPEND | (launch->restore ? 0 : UV_FS_O_TRUNC);
    uv_file file =
        file_open(vm_path(launch->vm, launch->restore ? VM_LOG : VM_NEW_LOG).text, flags, error);
    if (file >= 0)
        launch->config.serial_log = launch->files.files[launch->files.count++] = file;
    return file >= 0;
}

static bool log_rotate(struct vm *vm, struct error *error)
{
    struct path log = vm_path(vm, VM_LOG);
    if (file_exists(log.text) && !file_rename(log.text, vm_path(vm, VM_PREVIOUS_LOG).text, error))
        return false;
    return file_rename(vm_path(vm, VM_NEW_LOG).text, log.text, error);
}

/* A machine that boots for the warm cache is kept apart from the host until it has been cached. */
static bool backends_add(struct launch *launch, struct error *error)
{
    struct machine_backends *backends = &launch->config.backends;
    if (!backends_configure(launch->vm->service, launch->settings, backends, &launch->files, error))
        return false;
    if (record_has_flag(launch->vm->record, RECORD_WARMING))
        backends->share_count = backends->forward_count = backends->host_port_count = 0;
    else
        network_configure_addresses(launch->settings, launch->vm->record, backends);
    return vm_return_ports(launch->vm, backends, &launch->files, error);
}

static bool state_add(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    launch->config.saved.check_later_ms = vm->check_later_ms;
    return !launch->restore || state_open(vm->folder.text, checkpoint_state(vm->record),
                                          &launch->config.saved, &launch->files, error);
}

static bool gpu_shares_add(struct launch *launch, struct error *error)
{
    return !launch->vm->shares_gpu_memory || gpu_sharing_begin(launch->vm, &launch->config, error);
}

static bool engine_add(struct launch *launch, struct error *error)
{
    return engines_configure(launch->vm->service, json_object_get(launch->settings, "cpu_features"),
                             &launch->config, error);
}

/* A copy of a saved machine is likely to be followed by another. A worker with a GPU is confined
 * by its VM's folder, so it cannot be started ahead. */
static void spare_take_if_copy(struct launch *launch)
{
    struct vm *vm = launch->vm;
    struct spare_kind *kind = &launch->spare_kind;
    if (!launch->restore || !record_needs_identity(vm->record) || launch->config.gpu.enabled)
        return;
    json_t *layers = state_layers(checkpoint_state(vm->record));
    snprintf(kind->origin, sizeof kind->origin, "%s",
             vm->parent_id ? vm->parent_id : item_text(layers, json_array_size(layers) - 1));
    kind->has_network = launch->config.backends.network;
    kind->disk_count = launch->config.disk_count;
    launch->tether = supervisor_take_spare(vm, &launch->config, kind);
}

static bool worker_add(struct launch *launch, struct error *error)
{
    spare_take_if_copy(launch);
    if (launch->tether < 0 && !supervisor_spawn(launch->vm, &launch->config, error))
        return false;
    return shares_proxy(launch->vm, launch->settings, &launch->config.backends, error);
}

/* A new copy gets its ports only after its state is loaded. Otherwise it would take the host ports
 * saved in that state, which are free while its parent is not running. */
static bool machine_load(struct launch *launch, struct error *error)
{
    struct vm *vm = launch->vm;
    struct machine_backends *backends = &launch->config.backends;
    unsigned deferred = record_has_flag(vm->record, RECORD_NEW_COPY) ? backends->forward_count : 0;
    backends->forward_count -= deferred;
    bool ok =
        supervisor_take_reply(vm, worker_start(vm->socket.text, &launch->config, error), error);
    backends->forward_count += deferred;
    if (!ok)
        supervisor_explain(vm, error);
    return ok && (!deferred || vm_send_backends(vm, backends, error));
}

bool vm_launch(struct vm *vm, json_t *draft, struct error *error)
{
    static bool (*const steps[])(struct launch *, struct error *) = {
        backends_add, disks_add, boot_add,       gpu_driver_add, seed_add,     state_add,
        engine_add,   log_add,   gpu_shares_add, worker_add,     machine_load,
    };
    vm_assert_locked(vm);
    struct launch launch = {.vm = vm,
                            .draft = draft,
                            .tether = -1,
                            .settings = record_settings(vm->record),
                            .restore = vm_phase(vm) == PHASE_SAVED};
    struct machine_config *config = &launch.config;
    machine_config_init(config);
    config->start_paused = true;
    snprintf(config->uuid, sizeof config->uuid, "%s", record_id(vm->record));
    bool ok = settings_configure(launch.settings, config, error);
    for (size_t i = 0; ok && i < sizeof steps / sizeof *steps; i++)
        ok = steps[i](&launch, error);
    gpu_sharing_end(vm, config);
    file_close(launch.tether);
    if (ok && *launch.spare_kind.origin)
        spare_note_start(vm->service->spare, &launch.spare_kind, vm->socket.text,
                         host_worker_pid(vm->process.handle));
    if (ok && !launch.restore)
        ok = log_rotate(vm, error);
    for (unsigned i = 0; i < config->disk_count; i++)
        chain_close(&launch.chains[i]);
    host_files_close(&launch.files);
    return ok;
}
