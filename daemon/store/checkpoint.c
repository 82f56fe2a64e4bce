#include "daemon/store/checkpoint.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"
#include "daemon/images/image.h"
#include "daemon/service/json_file.h"
#include "daemon/store/drives.h"
#include "daemon/vm/internal.h"

static const char *const checkpoint_members[] = {"settings", VM_FIRMWARE, "overlays", "state",
                                                 "seed",     "variables", "identity"};

void record_upgrade(json_t *record, const char *folder)
{
    if (member_number(record, "version") != 1)
        return;
    json_object_set_new(record, "version", json_integer(RECORD_VERSION));
    if (record_drive_base(record, DRIVE_BOOT))
        json_object_set_new(record, "overlays",
                            json_pack("{s[s]}", DRIVE_BOOT, LAYER_FIRST_OVERLAY));
    const char *phase = text_member(record, "phase", "");
    bool was_restored = !strcmp(phase, vm_phase_name(PHASE_STARTED)) &&
                        file_exists(path_join(folder, LAYER_SAVED_STATE).text);
    if (!was_restored && strcmp(phase, vm_phase_name(PHASE_SAVED)) != 0)
        return;
    json_t *memory = json_array();
    for (unsigned i = 0; i < MACHINE_MAX_MEMORY_LAYERS; i++) {
        struct layer_name name = layer_name_numbered(LAYER_SAVED_MEMORY, i);
        if (i > 0 && !file_exists(path_join(folder, name.text).text))
            break;
        json_array_append_new(memory, json_string(name.text));
    }
    json_object_set_new(record, "state",
                        json_pack("{ss so}", "file", LAYER_SAVED_STATE, "memory", memory));
}

json_t *record_checkpoint(json_t *record, size_t index)
{
    return index ? json_array_get(json_object_get(record, "snapshots"), index - 1) : record;
}

json_t *record_snapshot(json_t *record, const char *name)
{
    json_t *snapshot;
    for (size_t i = 1; (snapshot = record_checkpoint(record, i)); i++)
        if (!strcmp(text_member(snapshot, "name", ""), name))
            break;
    return snapshot;
}

json_t *checkpoint_chain(json_t *checkpoint, const char *drive)
{
    return json_object_get(json_object_get(checkpoint, "overlays"), drive);
}

json_t *record_drive_base(json_t *record, const char *drive)
{
    return json_object_get(strcmp(drive, DRIVE_BOOT) != 0
                               ? json_object_get(json_object_get(record, "frozen"), drive)
                               : json_object_get(record, "base"),
                           "layers");
}

struct path record_resolve(json_t *record, const char *folder, const char *path)
{
    const char *copy = text_member(json_array_get(record_drive_base(record, path), 0), "file", "");
    return *copy && !path_is_absolute(copy) ? path_join(folder, copy) : path_of(path);
}

json_t *checkpoint_copy(json_t *checkpoint)
{
    json_t *copy = json_object();
    for (size_t i = 0; i < sizeof checkpoint_members / sizeof *checkpoint_members; i++)
        member_copy(copy, checkpoint, checkpoint_members[i]);
    return copy;
}

/* The present need not name a file that has the usual name. "" says that there is none. */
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

static void names_add(json_t *set, json_t *names, size_t first)
{
    for (size_t i = first; i < json_array_size(names); i++)
        layers_add(set, item_text(names, i));
}

static void overlays_add(json_t *set, json_t *checkpoint, size_t first)
{
    json_t *overlays = json_object_get(checkpoint, "overlays");
    for (void *at = json_object_iter(overlays); at; at = json_object_iter_next(overlays, at))
        names_add(set, json_object_iter_value(at), first);
}

void checkpoint_files(json_t *checkpoint, json_t *set)
{
    json_t *state = json_object_get(checkpoint, "state");
    overlays_add(set, checkpoint, 0);
    layers_add(set, text_member(state, "file", NULL));
    names_add(set, json_object_get(state, "memory"), 0);
    layers_add(set, text_member(checkpoint, "seed", NULL));
}

static void own_layers_add(json_t *set, json_t *holder)
{
    json_t *layers = json_object_get(holder, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *name = text_member(json_array_get(layers, i), "file", "");
        if (!path_is_absolute(name))
            layers_add(set, name);
    }
}

void record_base_files(json_t *record, json_t *set)
{
    json_t *base = json_object_get(record, "base"), *frozen = json_object_get(record, "frozen");
    own_layers_add(set, base);
    layers_add(set, member_is_on(base, "kernel") ? IMAGE_KERNEL : NULL);
    layers_add(set, member_is_on(base, "initrd") ? IMAGE_INITRD : NULL);
    for (void *at = json_object_iter(frozen); at; at = json_object_iter_next(frozen, at))
        own_layers_add(set, json_object_iter_value(at));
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

/* Saved states are left out, as they have checksums of their own. */
static json_t *frozen_files(json_t *record)
{
    json_t *set = json_object(), *checkpoint;
    for (size_t i = 0; (checkpoint = record_checkpoint(record, i)); i++) {
        overlays_add(set, checkpoint, i == 0);
        layers_add(set, text_member(checkpoint, "seed", NULL));
        layers_add(set, i ? text_member(checkpoint, "variables", NULL) : NULL);
    }
    json_object_del(set, LAYER_SEED); /* each boot writes that one anew */
    return set;
}

bool record_seal(json_t *record, const char *folder, struct error *error)
{
    json_t *known = json_object_get(record, "checksums"), *sums = frozen_files(record);
    bool ok = true;
    for (void *at = json_object_iter(sums); ok && at; at = json_object_iter_next(sums, at)) {
        const char *name = json_object_iter_key(at);
        json_t *sum = json_incref(json_object_get(known, name));
        ok = !json_object_iter_set_new(sums, at, sum ? sum : layer_checksum(folder, name, error));
    }
    json_t *base = json_object();
    record_base_files(record, base);
    for (void *at = json_object_iter(base); at; at = json_object_iter_next(base, at))
        member_copy(sums, known, json_object_iter_key(at));
    json_decref(base);
    if (ok)
        json_object_set(record, "checksums", sums);
    json_decref(sums);
    return ok && drives_identify(record, error);
}

bool record_continue(json_t *record, const char *folder, json_t *checkpoint,
                     const char *from_folder, struct error *error)
{
    json_t *overlays = json_deep_copy(json_object_get(checkpoint, "overlays"));
    /* A disk that was added after the checkpoint keeps what it has. */
    json_t *all = json_incref(member_object(record, "overlays"));
    json_t *settings = settings_revert(json_object_get(record, "settings"),
                                       json_object_get(checkpoint, "settings"));
    for (size_t i = 0; i < sizeof checkpoint_members / sizeof *checkpoint_members; i++)
        member_copy(record, checkpoint, checkpoint_members[i]);
    json_object_update(all, overlays);
    json_object_set_new(record, "overlays", all);
    json_object_set_new(record, "settings", settings);
    bool ok = true;
    for (void *at = json_object_iter(overlays); ok && at; at = json_object_iter_next(overlays, at))
        ok = drive_push_overlay(record, folder, json_object_iter_key(at), error);
    json_decref(overlays);

    json_t *state = json_object_get(record, "state");
    json_object_set_new(state, "is_copy", json_true());
    json_object_set_new(record, "phase",
                        json_string(vm_phase_name(state ? PHASE_SAVED : PHASE_STOPPED)));
    json_object_del(record, "reason");
    json_object_del(record, "pid");
    json_object_del(record, "restack");
    const char *variables = text_member(checkpoint, "variables", "");
    return ok && (!*variables ||
                  !json_object_set_new(record, "variables",
                                       layer_copy(from_folder, variables, folder, "vars", error)));
}

void record_mark_as_copy(json_t *record)
{
    if (!json_object_get(record, "state"))
        json_object_set_new(record, "identity", json_string("all"));
    else if (!json_object_get(record, "identity"))
        json_object_set_new(record, "identity", json_string("host_name"));
}
