/* An archive needs nothing from the host that made it: every file of the user's that the VM stands
 * on goes along, as one of its own. */

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"
#include "daemon/store/archive.h"

struct outgoing {
    struct caller caller; /* the real one's, until the VM is killed */
    struct caller *real;
    struct vm *vm;
    json_t *record;
    json_t *sources;                        /* for each copy's name, the path of the user's file */
    struct chain chains[MACHINE_MAX_DISKS]; /* hold the locks on disks that are written in place */
    unsigned chain_count;
};

static void layers_take_along(struct outgoing *outgoing, json_t *holder)
{
    json_t *layers = json_object_get(holder, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_t *layer = json_array_get(layers, i);
        if (!path_is_absolute(text_member(layer, "file", "")))
            continue;
        struct layer_name name = layer_name_new("copy");
        json_object_set(outgoing->sources, name.text, json_object_get(layer, "file"));
        json_array_set_new(
            layers, i,
            json_pack("{ss sO}", "file", name.text, "format", json_object_get(layer, "format")));
    }
}

static void frozen_add(struct outgoing *outgoing, const char *path, json_t *layers)
{
    json_object_set_new(member_object(outgoing->record, "frozen"), path,
                        json_pack("{so}", "layers", layers));
}

static bool disk_take_along(struct outgoing *outgoing, json_t *checkpoint, json_t *disk,
                            struct error *error)
{
    struct chain_source source = {
        text_member(disk, "file", ""), text_member(disk, "format", "raw"),
        .allow_backing =
            text_member(json_object_get(checkpoint, "settings"), "allow_backing", NULL)};
    member_array(member_object(checkpoint, "overlays"), source.path);
    member_array(member_object(outgoing->record, "overlays"), source.path);
    if (record_drive_base(outgoing->record, source.path))
        return true;
    struct chain passing = {0};
    struct chain *chain =
        checkpoint == outgoing->record && outgoing->chain_count < MACHINE_MAX_DISKS
            ? &outgoing->chains[outgoing->chain_count++]
            : &passing;
    bool ok = chain_open(chain, &source, error) && chain_lock(chain, false, error);
    if (ok)
        frozen_add(outgoing, source.path, json_deep_copy(chain->identities));
    chain_close(&passing);
    return ok;
}

static bool checkpoint_take_along(struct outgoing *outgoing, json_t *checkpoint,
                                  struct error *error)
{
    static const char *const boot_files[] = {"kernel", "initrd"};
    json_t *settings = json_object_get(checkpoint, "settings");
    json_t *disks = json_object_get(settings, "disks");
    for (size_t i = 0; i < json_array_size(disks); i++)
        if (!disk_take_along(outgoing, checkpoint, json_array_get(disks, i), error))
            return false;
    for (size_t i = 0; i < sizeof boot_files / sizeof *boot_files; i++) {
        const char *path = text_member(settings, boot_files[i], NULL);
        uv_stat_t status;
        if (!path || record_drive_base(outgoing->record, path))
            continue;
        uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
        file_close(file);
        if (file < 0)
            return false;
        frozen_add(outgoing, path, json_pack("[{ss ss}]", "file", path, "format", "raw"));
    }
    return true;
}

/* The record as it will be in the archive, with a running VM as a saved one. */
static bool record_prepare(struct outgoing *outgoing, struct error *error)
{
    static const char *const kept[] = {"id",       "base",      "frozen",
                                       "snapshot", "snapshots", "checksums"};
    struct vm *vm = outgoing->vm;
    const char *folder = vm->folder.text;
    bool is_live = vm_phase(vm) == PHASE_STARTED;
    json_t *record = outgoing->record =
        is_live ? vm_capture(vm, NULL, true, error) : checkpoint_copy(vm->record);
    if (!record)
        return false;
    const char *seed = json_object_get(record, "state") ? checkpoint_seed(record, folder) : NULL;
    const char *variables = checkpoint_variables(record, folder);
    json_object_update_new(record, json_pack("{ss ss}", "seed", seed ? seed : "", "variables",
                                             variables ? variables : ""));
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        member_copy(record, vm->record, kept[i]);
    if (!record_check(record, folder, error))
        return false;
    json_t *checkpoint;
    for (size_t m = 0; (checkpoint = record_checkpoint(record, m)); m++)
        if (!checkpoint_take_along(outgoing, checkpoint, error))
            return false;
    json_t *frozen = json_object_get(record, "frozen");
    layers_take_along(outgoing, json_object_get(record, "base"));
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at))
        layers_take_along(outgoing, json_object_iter_value(at));
    return true;
}

/* A client that has stopped reading must not keep the turn from a kill. */
static bool export_write(struct caller *caller, const void *data, size_t size)
{
    struct outgoing *outgoing = (struct outgoing *)caller;
    bool is_killed;
    do {
        service_lock(outgoing->vm->service);
        is_killed = outgoing->vm->kill_deadline;
        service_unlock(outgoing->vm->service);
    } while (!is_killed && !outgoing->real->is_ready(outgoing->real));
    return !is_killed && outgoing->real->write(outgoing->real, data, size);
}

static bool archive_send(struct outgoing *outgoing, struct error *error)
{
    struct vm *vm = outgoing->vm;
    json_t *set = record_files(outgoing->record, vm->folder.text), *files = json_array();
    for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at))
        json_array_append_new(files, json_string(json_object_iter_key(at)));
    json_decref(set);
    json_t *manifest =
        json_pack("{ss sO so}", "name", vm->name, "record", outgoing->record, "files", files);
    struct archive_writer *writer = archive_writer_open(&outgoing->caller, manifest, error);
    bool ok = writer != NULL;
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        struct path own = vm_path(vm, item_text(files, i));
        ok = archive_write_file(
            writer, text_member(outgoing->sources, item_text(files, i), own.text), error);
    }
    ok = ok && archive_writer_finish(writer, error);
    archive_writer_close(writer);
    json_decref(manifest);
    return ok;
}

bool vm_export(struct vm *vm, struct caller *caller, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "export", error))
        return false;
    struct outgoing outgoing = {{.write = export_write}, caller, vm, .sources = json_object()};
    bool ok = (record_prepare(&outgoing, error) && archive_send(&outgoing, error)) ||
              error_prefix(error, "cannot export VM %s", vm->name);
    for (unsigned i = 0; i < outgoing.chain_count; i++)
        chain_close(&outgoing.chains[i]);
    json_decref(outgoing.sources);
    json_decref(outgoing.record);
    vm_compact(vm, true);
    vm_unlock(vm);
    return ok;
}
