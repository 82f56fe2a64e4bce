#include "daemon/store/checkpoint.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/base.h"
#include "daemon/store/drives.h"
#include "daemon/store/identity.h"
#include "daemon/store/record.h"
#include "daemon/store/verified.h"

static const char *const checkpoint_keys[] = {"settings", "detected_firmware", "overlays", "state",
                                              "seed",     "variables",         "identity", "files"};

json_t *record_checkpoint(json_t *record, size_t index)
{
    return index ? json_array_get(json_object_get(record, "snapshots"), index - 1) : record;
}

json_t *checkpoint_chains(json_t *checkpoint)
{
    return json_object_get(checkpoint, "overlays");
}

json_t *checkpoint_chain(json_t *checkpoint, const char *drive)
{
    return json_object_get(checkpoint_chains(checkpoint), drive);
}

json_t *checkpoint_state(json_t *checkpoint)
{
    return json_object_get(checkpoint, "state");
}

void checkpoint_set_state(json_t *checkpoint, json_t *state)
{
    json_object_set_new(checkpoint, "state", state);
}

static void checkpoint_assign(json_t *to, json_t *from)
{
    for (size_t i = 0; i < sizeof checkpoint_keys / sizeof *checkpoint_keys; i++)
        member_copy(to, from, checkpoint_keys[i]);
}

json_t *checkpoint_copy(json_t *checkpoint)
{
    json_t *copy = json_object();
    checkpoint_assign(copy, checkpoint);
    return copy;
}

/* If the checkpoint lacks `key`, the file has its usual name if it exists. An empty name means that
 * there is no file. */
static const char *optional_file(json_t *checkpoint, const char *key, const char *folder,
                                 const char *usual)
{
    const char *name = text_member(checkpoint, key, NULL);
    if (name)
        return *name ? name : NULL;
    return file_exists(path_join(folder, usual).text) ? usual : NULL;
}

const char *checkpoint_seed(json_t *checkpoint, const char *folder)
{
    return optional_file(checkpoint, "seed", folder, LAYER_SEED);
}

const char *checkpoint_variables(json_t *checkpoint, const char *folder)
{
    return optional_file(checkpoint, "variables", folder, LAYER_VARIABLES);
}

bool checkpoint_freeze_small_files(json_t *checkpoint, const char *folder, struct error *error)
{
    const char *seed = checkpoint_state(checkpoint) ? checkpoint_seed(checkpoint, folder) : NULL;
    struct layer_name link = layer_name_new("iso");
    if (seed && !strcmp(seed, LAYER_SEED)) {
        if (!verified_link(path_join(folder, seed).text, path_join(folder, link.text).text, error))
            return false;
        seed = link.text;
    }
    json_object_set_new(checkpoint, "seed", json_string(seed ? seed : ""));

    const char *variables = checkpoint_variables(checkpoint, folder);
    json_t *copy =
        variables ? layer_copy(folder, variables, folder, "vars", error) : json_string("");
    if (!copy)
        return false;
    json_object_set_new(checkpoint, "variables", copy);
    return true;
}

void record_build_on(json_t *record, json_t *checkpoint)
{
    member_copy(record, checkpoint, "state");
    if (checkpoint_state(checkpoint))
        member_copy(record, checkpoint, "seed");
}

void checkpoint_files(json_t *checkpoint, json_t *set)
{
    const char *drive;
    json_t *names, *state = checkpoint_state(checkpoint);
    json_object_foreach (checkpoint_chains(checkpoint), drive, names)
        layers_add_all(set, names, 0);
    layers_add(set, text_member(state, "file", NULL));
    layers_add_all(set, json_object_get(state, "memory"), 0);
    layers_add(set, text_member(checkpoint, "seed", NULL));
}

static void own_layers_add(json_t *set, json_t *identities)
{
    for (size_t i = 0; i < json_array_size(identities); i++) {
        const char *name = identity_file(json_array_get(identities, i));
        if (!path_is_absolute(name))
            layers_add(set, name);
    }
}

void record_base_files(json_t *record, json_t *set)
{
    const char *drive;
    json_t *entry;
    own_layers_add(set, drive_base(record, DRIVE_BOOT));
    if (record_has_image_kernel(record))
        layers_add(set, IMAGE_KERNEL);
    if (member_is_on(record_base(record), "initrd"))
        layers_add(set, IMAGE_INITRD);
    json_object_foreach (json_object_get(record, "frozen"), drive, entry)
        own_layers_add(set, drive_base(record, drive));
}

json_t *record_files(json_t *record, const char *folder)
{
    json_t *set = json_object(), *checkpoint;
    record_base_files(record, set);
    layers_add(set, checkpoint_variables(record, folder));
    for (size_t i = 0; (checkpoint = record_checkpoint(record, i)); i++) {
        checkpoint_files(checkpoint, set);
        layers_add(set, text_member(checkpoint, "variables", NULL));
    }
    return set;
}

bool record_continue(json_t *record, const char *folder, json_t *checkpoint,
                     const char *from_folder, json_t *settings, struct error *error)
{
    /* A disk that was added after the checkpoint keeps the overlays that it has. */
    json_t *chains = json_incref(member_object(record, "overlays"));
    checkpoint_assign(record, checkpoint);
    json_object_update(chains, checkpoint_chains(record));
    json_object_set_new(record, "overlays", chains);
    record_set_settings(record, settings);
    record_set_flag(record, RECORD_DISKS_STALE, false);
    record_set_flag(record, RECORD_WARMING, false);
    json_t *state = checkpoint_state(record);
    json_object_set_new(state, "is_copy", json_true());
    record_set_phase(record, state ? PHASE_SAVED : PHASE_STOPPED, NULL);

    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(checkpoint), drive, names) {
        if (!drive_push_overlay(record, folder, drive, error))
            return false;
    }
    const char *variables = text_member(checkpoint, "variables", "");
    if (!*variables)
        return true;
    json_t *copy = layer_copy(from_folder, variables, folder, "vars", error);
    if (!copy)
        return false;
    json_object_set_new(record, "variables", copy);
    return true;
}

/* A fork lists the frozen files that it stands on, but only the parent may write back to them. */
static void frozen_inherit(json_t *record, const struct fork_origin *origin)
{
    const char *drive;
    json_t *entry;
    json_object_foreach (json_object_get(origin->record, "frozen"), drive, entry) {
        if (checkpoint_chain(origin->checkpoint, drive) || !checkpoint_chain(origin->record, drive))
            json_object_set_new(
                member_object(record, "frozen"), drive,
                json_pack("{so}", "layers", json_deep_copy(drive_base(origin->record, drive))));
    }
}

bool record_fork(json_t *record, const char *folder, const struct fork_origin *origin,
                 struct error *error)
{
    json_object_set_new(record, "forked_from",
                        json_pack("{ss ss*}", "vm", origin->vm, "snapshot", origin->snapshot));
    member_copy(record, origin->record, "base");
    frozen_inherit(record, origin);

    const char *name;
    json_t *files = json_object(), *value;
    record_base_files(record, files);
    checkpoint_files(origin->checkpoint, files);
    json_object_foreach (files, name, value)
        member_copy(member_object(record, "checksums"),
                    json_object_get(origin->record, "checksums"), name);
    bool ok = layers_link(origin->folder, folder, files, error);
    json_decref(files);

    json_t *settings = json_incref(record_settings(record));
    ok = ok && record_continue(record, folder, origin->checkpoint, origin->folder, settings, error);
    json_decref(settings);
    record_set_needs_identity(record, true);
    record_set_flag(record, RECORD_INCOMPLETE, true);
    record_set_flag(record, RECORD_NEW_COPY, true);
    return ok;
}
