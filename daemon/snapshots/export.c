/* Sends a VM as an archive or an OVA, or to a registry. It holds the VM's lock, so it gives way
 * rather than let a slow reader hold up other calls. */
#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/ova.h"
#include "daemon/boot/firmware.h"
#include "daemon/boot/profile.h"
#include "daemon/images/artifact/artifact.h"
#include "daemon/snapshots/internal.h"
#include "daemon/snapshots/needs.h"
#include "daemon/store/archive.h"
#include "daemon/store/base.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"
#include "daemon/store/manifest.h"
#include "daemon/store/verify.h"

/* How long the reader may take nothing: while another call waits, and at all. */
enum { CONTENDED_STALL_S = 10, STALL_S = 600 };

struct sender {
    struct caller caller; /* what the archive is written to */
    struct caller *reader;
    struct vm *vm;
    const char *cut_off; /* why it gave way, or NULL */
};

static const char *reason_to_give_way(struct vm *vm, uint64_t stalled_ns)
{
    service_lock(vm->service);
    bool is_urgent = vm->urgent_waiters, is_wanted = vm->waiters;
    service_unlock(vm->service);
    if (is_urgent)
        return "the VM is being killed, removed, or saved for a shutdown";
    if (stalled_ns >= (is_wanted ? CONTENDED_STALL_S : STALL_S) * NS_PER_S)
        return "its reader has stopped reading";
    return NULL;
}

static bool sender_write(struct caller *caller, const void *data, size_t size)
{
    struct sender *sender = (struct sender *)caller;
    uint64_t start = uv_hrtime();
    do {
        sender->cut_off = reason_to_give_way(sender->vm, uv_hrtime() - start);
        if (sender->cut_off)
            return false;
    } while (!sender->reader->is_ready(sender->reader));
    return sender->reader->write(sender->reader, data, size);
}

static bool archive_send(struct vm *vm, const struct manifest_export *export, struct caller *reader,
                         struct error *error)
{
    struct sender sender = {{.write = sender_write}, reader, vm, NULL};
    struct archive_writer *writer = archive_writer_open(&sender.caller, export->manifest, error);
    json_t *files = manifest_files(export->manifest);
    bool ok = writer != NULL;
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = archive_write_file(
            writer, manifest_export_path(export, vm->folder.text, item_text(files, i)).text, error);
    ok = ok && archive_writer_finish(writer, error);
    archive_writer_close(writer);
    if (sender.cut_off) {
        error_set(error, ERR_TIMED_OUT, "%s", sender.cut_off);
        error_log(error, "the export of VM %s was cut off", vm->name);
    }
    return ok;
}

/* A running VM is in it as a saved one. Returns its present checkpoint, or NULL. */
static json_t *export_open(struct vm *vm, struct manifest_export *export, struct error *error)
{
    json_t *current = vm_phase(vm) == PHASE_STARTED ? vm_capture(vm, NULL, true, error)
                                                    : checkpoint_copy(vm->record);
    if (!current ||
        manifest_export_open(export, vm->name, vm->record, current, vm->folder.text, error))
        return current;
    json_decref(current);
    return NULL;
}

static void export_close(struct vm *vm, struct manifest_export *export, json_t *current)
{
    manifest_export_close(export);
    json_decref(current);
    vm_compact(vm, true);
    vm_unlock(vm);
}

bool vm_export(struct vm *vm, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "export", error))
        return false;
    struct manifest_export export = {0};
    json_t *current = export_open(vm, &export, error);
    bool ok = current && archive_send(vm, &export, caller, error);
    export_close(vm, &export, current);
    return ok || error_prefix(error, "cannot export VM %s", vm->name);
}

static bool sender_is_gone(struct caller *caller)
{
    struct sender *sender = (struct sender *)caller;
    sender->cut_off = reason_to_give_way(sender->vm, 0);
    return sender->cut_off || sender->reader->is_gone(sender->reader);
}

static bool sender_progress(struct caller *caller, json_t *report)
{
    json_decref(report);
    return !sender_is_gone(caller);
}

static bool hard_disks_open(struct vm *vm, struct chain *chains, unsigned *count,
                            struct error *error)
{
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned drive_count = drives_attached(vm->record, drives);
    for (const struct attached_drive *drive = drives; drive < drives + drive_count; drive++) {
        if (member_is_on(drive->options, "cdrom"))
            continue;
        struct chain *chain = &chains[(*count)++];
        json_t *names = checkpoint_chain(vm->record, drive->name);
        bool is_open = names ? drive_open(chain, vm->record, vm->folder.text, drive->name, names, 0,
                                          DRIVE_READ_ONLY, error)
                             : drive_open_in_place(chain, vm->record, drive->options, false, error);
        if (!is_open || !chain_lock(chain, false, error))
            return false;
    }
    return *count || error_set(error, ERR_WRONG_STATE, "it has no disk");
}

static bool ova_describe(struct vm *vm, struct ova *ova, struct error *error)
{
    struct direct_boot boot;
    const char *firmware = text_member(ova->settings, "firmware", record_firmware(vm->record));
    if (record_direct_boot(vm->record, vm->folder.text, &boot))
        return error_set(
            error, ERR_WRONG_STATE,
            "it boots a kernel directly, which an OVA cannot hold; use an image with a "
            "boot loader, such as a pulled one");
    if (!firmware && profile_of(ova->settings) != PROFILE_LINUX)
        firmware = "uefi";
    if (!firmware && !firmware_detect(&ova->disks[0], &firmware, error))
        return false;
    ova->has_uefi = firmware && !strcmp(firmware, "uefi");
    return true;
}

bool vm_export_ova(struct vm *vm, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_STOPPED, "make an OVA of", error))
        return false;
    struct chain chains[MACHINE_MAX_DISKS] = {0};
    struct ova ova = {vm->name, record_id(vm->record), record_settings(vm->record),
                      .disks = chains};
    struct sender sender = {{.write = sender_write, .progress = sender_progress}, caller, vm, NULL};
    const char *name = checkpoint_variables(vm->record, vm->folder.text);
    struct path variables = vm_path(vm, name ?: "");
    bool ok = record_check(vm->record, vm->folder.text, error) &&
              hard_disks_open(vm, chains, &ova.disk_count, error) && ova_describe(vm, &ova, error);
    ova.variables = name && ova.has_uefi ? variables.text : NULL;
    ok = ok && ova_send(vm->service, &ova, &sender.caller, error);
    if (sender.cut_off)
        error_set(error, ERR_TIMED_OUT, "%s", sender.cut_off);
    for (unsigned i = 0; i < ova.disk_count; i++)
        chain_close(&chains[i]);
    vm_unlock(vm);
    return ok || error_prefix(error, "cannot export VM %s", vm->name);
}

static json_t *artifact_send(struct vm *vm, const struct manifest_export *export, json_t *current,
                             struct artifact *artifact, struct error *error)
{
    json_t *files = manifest_files(export->manifest), *pushed = NULL;
    json_t *needs = needs_describe(current, vm->folder.text, error);
    struct sender sender = {{.is_gone = sender_is_gone}, artifact->caller, vm, NULL};
    artifact->registry.options.caller = &sender.caller;
    bool ok = needs;
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const char *name = item_text(files, i);
        bool is_frozen =
            !json_object_get(export->sources, name) && !record_may_write(vm->record, name);
        ok = artifact_push_file(artifact, name,
                                manifest_export_path(export, vm->folder.text, name).text, is_frozen,
                                error);
    }
    if (ok)
        pushed = artifact_push_end(artifact, ARTIFACT_TYPE_VM, export->manifest, needs, error);
    if (!pushed && sender.cut_off)
        error_set(error, ERR_TIMED_OUT, "%s", sender.cut_off);
    artifact->registry.options.caller = artifact->caller;
    json_decref(needs);
    return pushed;
}

static bool has_memory(const struct vm *vm)
{
    json_t *checkpoint;
    for (size_t i = 0; (checkpoint = record_checkpoint(vm->record, i)); i++)
        if (checkpoint_state(checkpoint))
            return true;
    return vm_phase(vm) == PHASE_STARTED;
}

json_t *vm_push(struct vm *vm, struct artifact *artifact, bool with_memory, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "push", error))
        return NULL;
    struct manifest_export export = {0};
    json_t *current = NULL, *pushed = NULL;
    if (!with_memory && has_memory(vm))
        error_set(error, ERR_WRONG_STATE,
                  "VM %s or one of its snapshots has memory, which holds the guest's keys and "
                  "passwords; give --with-memory if all who can pull it may see those",
                  vm->name);
    else if ((current = export_open(vm, &export, error)))
        pushed = artifact_send(vm, &export, current, artifact, error);
    export_close(vm, &export, current);
    return pushed;
}
