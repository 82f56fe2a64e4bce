/* Keeps a VM's open disks, and the size of its boot disk, in step with its record. */
#include "common/members.h"
#include "daemon/store/drives.h"
#include "daemon/store/user_files.h"
#include "daemon/vm/internal.h"
#include "host/lock.h"
#include "vmm/worker/worker.h"

bool vm_reopen_disks(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    struct machine_config config;
    struct chain chains[MACHINE_MAX_DISKS];
    machine_config_init(&config);
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        chains[i] = (struct chain){.is_in_use = true};
    /* Files are opened by their paths, which must still lead to the files that the guest knows. */
    bool ok = checkpoint_check_user_files(vm->record, error) &&
              drives_open(chains, &config, vm->record, vm->folder.text, error);
    if (ok)
        ok = supervisor_take_reply(vm, worker_reopen_disks(vm->socket.text, &config, error), error);

    /* The new locks can be taken only now, as the worker's old ones were in the way. They last as
     * long as the worker's copies of these descriptors. */
    for (unsigned i = 0; i < config.disk_count; i++) {
        struct error refusal;
        if (ok && host_locks_pass_with_files &&
            !chain_lock(&chains[i], !config.disks[i].read_only, &refusal))
            error_log(&refusal, "VM %s cannot lock a disk", vm->name);
        chain_close(&chains[i]);
    }
    return ok;
}

bool vm_refresh_disks(struct vm *vm, struct error *error)
{
    if (!record_has_flag(vm->record, RECORD_DISKS_STALE))
        return true;
    if (vm_phase(vm) == PHASE_STARTED && !vm_reopen_disks(vm, error))
        return false;
    json_t *draft = vm_draft(vm);
    record_set_flag(draft, RECORD_DISKS_STALE, false);
    vm_commit_anyway(vm, draft);
    return true;
}

bool boot_disk_size(json_t *settings, uint64_t present, uint64_t *size, struct error *error)
{
    uint64_t wanted = (uint64_t)member_number(settings, "disk_size");
    *size =
        wanted ? (wanted + BLOCK_SECTOR_SIZE - 1) & ~(BLOCK_SECTOR_SIZE - UINT64_C(1)) : present;
    return *size >= present ||
           error_set(error, ERR_INVALID_FIELD,
                     "disk_size can only grow the boot disk, which has %llu MiB",
                     (unsigned long long)((present + 0xfffff) >> 20));
}

bool vm_grow_boot_disk(struct vm *vm, struct error *error)
{
    vm_assert_locked(vm);
    json_t *settings = record_settings(vm->record);
    if (!member_number(settings, "disk_size"))
        return true;
    struct path top = vm_path(vm, item_text(checkpoint_chain(vm->record, DRIVE_BOOT), 0));
    struct block_layer layer = {file_open(top.text, UV_FS_O_RDWR, error), BLOCK_QCOW2};
    if (layer.file < 0)
        return false;
    struct block_description description;
    uint64_t size;
    bool ok =
        block_layer_glance(layer, &description, error) && boot_disk_size(settings, 0, &size, error);
    if (ok && size > description.size)
        ok = block_layer_grow(layer, size, error);
    file_close(layer.file);
    return ok;
}
