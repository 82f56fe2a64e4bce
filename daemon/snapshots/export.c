/* Sends a VM as an archive. It holds the VM's lock, so it gives way rather than let a slow reader
 * hold up other calls. */
#include "common/members.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/archive.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/manifest.h"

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

/* A running VM is in the archive as a saved one. */
static bool export_locked(struct vm *vm, struct caller *reader, struct error *error)
{
    json_t *current = vm_phase(vm) == PHASE_STARTED ? vm_capture(vm, NULL, true, error)
                                                    : checkpoint_copy(vm->record);
    if (!current)
        return false;
    struct manifest_export export = {0};
    bool ok =
        manifest_export_open(&export, vm->name, vm->record, current, vm->folder.text, error) &&
        archive_send(vm, &export, reader, error);
    manifest_export_close(&export);
    json_decref(current);
    return ok;
}

bool vm_export(struct vm *vm, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "export", error))
        return false;
    bool ok = export_locked(vm, caller, error);
    vm_compact(vm, true);
    vm_unlock(vm);
    return ok || error_prefix(error, "cannot export VM %s", vm->name);
}
