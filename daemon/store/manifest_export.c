#include "daemon/store/manifest.h"

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/drives.h"
#include "daemon/store/identity.h"
#include "daemon/store/record.h"
#include "daemon/store/verify.h"

/* Gives each of the user's files under a drive a name in the archive. */
static void layers_include(struct manifest_export *export, json_t *identities)
{
    for (size_t i = 0; i < json_array_size(identities); i++) {
        json_t *identity = json_array_get(identities, i);
        if (!path_is_absolute(identity_file(identity)))
            continue;
        struct layer_name name = layer_name_new("copy");
        json_object_set_new(export->sources, name.text, json_string(identity_file(identity)));
        json_array_set_new(
            identities, i,
            json_pack("{ss sO}", "file", name.text, "format", json_object_get(identity, "format")));
    }
}

static void frozen_add(json_t *record, const char *path, json_t *identities)
{
    json_object_set_new(member_object(record, "frozen"), path,
                        json_pack("{so}", "layers", identities));
}

static bool disk_include(struct manifest_export *export, json_t *record, json_t *checkpoint,
                         json_t *disk, struct error *error)
{
    const char *path = text_member(disk, "file", "");
    member_array(member_object(checkpoint, "overlays"), path);
    member_array(member_object(record, "overlays"), path);
    if (drive_base(record, path))
        return true;
    struct chain temporary = {0};
    bool keeps_lock = checkpoint == record && export->chain_count < MACHINE_MAX_DISKS;
    struct chain *chain = keeps_lock ? &export->chains[export->chain_count++] : &temporary;
    bool ok = drive_open_in_place(chain, checkpoint, disk, false, error) &&
              chain_lock(chain, false, error);
    if (ok)
        frozen_add(record, path, json_deep_copy(chain->identities));
    chain_close(&temporary);
    return ok;
}

static bool checkpoint_include(struct manifest_export *export, json_t *record, json_t *checkpoint,
                               struct error *error)
{
    static const char *const boot_files[] = {"kernel", "initrd"};
    json_t *settings = record_settings(checkpoint), *disks = json_object_get(settings, "disks");
    json_object_del(checkpoint, "files");
    for (size_t i = 0; i < json_array_size(disks); i++)
        if (!disk_include(export, record, checkpoint, json_array_get(disks, i), error))
            return false;
    for (size_t i = 0; i < sizeof boot_files / sizeof *boot_files; i++) {
        const char *path = text_member(settings, boot_files[i], NULL);
        uv_stat_t status;
        if (!path || drive_base(record, path))
            continue;
        uv_file file = input_open(path, UV_FS_O_RDONLY, &status, error);
        if (file < 0)
            return false;
        file_close(file);
        frozen_add(record, path, json_pack("[{ss ss}]", "file", path, "format", "raw"));
    }
    return true;
}

/* Turns the checkpoint of the current state into a record with all the snapshots. */
static void record_assemble(json_t *current, json_t *record, const char *folder)
{
    static const char *const kept[] = {"id",       "base",      "frozen",
                                       "snapshot", "snapshots", "checksums"};
    const char *seed = checkpoint_state(current) ? checkpoint_seed(current, folder) : NULL;
    const char *variables = checkpoint_variables(current, folder);
    json_object_update_new(current, json_pack("{ss ss}", "seed", seed ? seed : "", "variables",
                                              variables ? variables : ""));
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        member_copy(current, record, kept[i]);
}

bool manifest_export_open(struct manifest_export *export, const char *name, json_t *record,
                          json_t *current, const char *folder, struct error *error)
{
    export->sources = json_object();
    record_assemble(current, record, folder);
    if (!record_check(current, folder, error))
        return false;
    json_t *checkpoint, *value;
    for (size_t c = 0; (checkpoint = record_checkpoint(current, c)); c++)
        if (!checkpoint_include(export, current, checkpoint, error))
            return false;
    const char *key;
    layers_include(export, drive_base(current, DRIVE_BOOT));
    json_object_foreach (json_object_get(current, "frozen"), key, value)
        layers_include(export, drive_base(current, key));

    json_t *set = record_files(current, folder), *files = json_array();
    json_object_foreach (set, key, value)
        json_array_append_new(files, json_string(key));
    json_decref(set);
    export->manifest = json_pack("{ss sO so}", "name", name, "record", current, "files", files);
    return true;
}

json_t *manifest_create(const char *name, const char *id, json_t *settings, const char *boot,
                        const char *variables)
{
    json_t *record =
        json_pack("{ss sO ss*}", "id", id, "settings", settings, "variables", variables);
    json_t *files = json_pack("[s* s*]", boot, variables),
           *disks = json_object_get(settings, "disks");
    if (boot) {
        json_object_set_new(record, "base",
                            json_pack("{s[{ss ss}]}", "layers", "file", boot, "format", "raw"));
        member_array(member_object(record, "overlays"), DRIVE_BOOT);
    }
    for (size_t i = 0; i < json_array_size(disks); i++) {
        const char *file = text_member(json_array_get(disks, i), "file", "");
        frozen_add(record, file, json_pack("[{ss ss}]", "file", file, "format", "raw"));
        member_array(member_object(record, "overlays"), file);
        json_array_append_new(files, json_string(file));
    }
    return json_pack("{ss so so}", "name", name, "record", record, "files", files);
}

struct path manifest_export_path(const struct manifest_export *export, const char *folder,
                                 const char *name)
{
    const char *source = text_member(export->sources, name, NULL);
    return source ? path_of(source) : path_join(folder, name);
}

void manifest_export_close(struct manifest_export *export)
{
    for (unsigned i = 0; i < export->chain_count; i++)
        chain_close(&export->chains[i]);
    json_decref(export->sources);
    json_decref(export->manifest);
}
