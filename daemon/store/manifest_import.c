#include "daemon/store/manifest.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/fields.h"
#include "daemon/store/archive.h"
#include "daemon/store/drives.h"
#include "daemon/store/record.h"
#include "daemon/store/tree.h"

enum { FILE_LIMIT = 64 * SNAPSHOT_LIMIT, PATH_COUNT_LIMIT = 1024 };

struct translation {
    json_t *theirs, *ours;
    json_t *files; /* a set */
    const struct manifest_import *import;
    struct error *error;
};

static bool malformed(struct translation *translation, const char *what)
{
    struct error fault;
    error_set(&fault, ERR_INTERNAL, "its manifest has %s", what);
    return archive_damaged(fault.message, translation->error);
}

static bool files_list(struct translation *translation, json_t *files)
{
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = item_text(files, i);
        bool is_fit = layer_name_is_valid(name) || !strcmp(name, LAYER_SEED) ||
                      !strcmp(name, IMAGE_DISK) || !strcmp(name, IMAGE_KERNEL) ||
                      !strcmp(name, IMAGE_INITRD);
        if (!is_fit || i == FILE_LIMIT || json_object_get(translation->files, name))
            return malformed(translation, "a bad list of files");
        layers_add(translation->files, name);
    }
    return true;
}

static bool is_listed(struct translation *translation, const char *name)
{
    return json_object_get(translation->files, name) ||
           malformed(translation, "a file that it does not hold");
}

static bool are_listed(struct translation *translation, json_t *names, size_t limit)
{
    bool ok = (json_is_array(names) && json_array_size(names) <= limit) ||
              malformed(translation, "a bad list of layers");
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = is_listed(translation, item_text(names, i));
    return ok;
}

static bool layers_translate(struct translation *translation, json_t *from, json_t *to)
{
    json_t *layers = json_object_get(from, "layers");
    if (!json_array_size(layers) || json_array_size(layers) > CHAIN_LIMIT)
        return malformed(translation, "a bad list of layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_t *layer = json_array_get(layers, i);
        if (!is_listed(translation, text_member(layer, "file", "")))
            return false;
        json_array_append_new(member_array(to, "layers"),
                              json_pack("{ss ss}", "file", text_member(layer, "file", ""), "format",
                                        text_member(layer, "format", "")));
    }
    return true;
}

/* Replaces a path of the other host by the path of its copy here. NULL if there is no copy. */
static json_t *path_translate(struct translation *translation, const char *path)
{
    json_t *frozen = json_object_get(json_object_get(translation->theirs, "frozen"), path);
    const char *copy =
        text_member(json_array_get(json_object_get(frozen, "layers"), 0), "file", "");
    if (!is_listed(translation, copy))
        return NULL;
    json_t *label = text_from(path_join(translation->import->folder, copy).text);
    json_t *entry =
        member_object(member_object(translation->ours, "frozen"), json_string_value(label));
    if (json_object_size(entry) || layers_translate(translation, frozen, entry))
        return label;
    json_decref(label);
    return NULL;
}

static bool member_translate(struct translation *translation, json_t *holder, const char *key)
{
    if (!json_object_get(holder, key))
        return true;
    json_t *path = path_translate(translation, text_member(holder, key, ""));
    return path && json_object_set_new(holder, key, path) == 0;
}

static json_t *settings_translate(struct translation *translation, json_t *theirs)
{
    json_t *given = json_is_object(theirs) ? json_deep_copy(theirs) : json_object();
    json_t *disks = json_object_get(given, "disks");
    bool ok = member_translate(translation, given, "kernel") &&
              member_translate(translation, given, "initrd");
    for (size_t i = 0; ok && i < json_array_size(disks); i++)
        ok = member_translate(translation, json_array_get(disks, i), "file");
    const struct manifest_import *import = translation->import;
    json_t *settings = ok ? import->check(import->context, given, translation->error) : NULL;
    json_decref(given);
    return settings;
}

static bool overlays_translate(struct translation *translation, json_t *from, json_t *to)
{
    json_t *overlays = json_object_get(from, "overlays");
    bool ok = true;
    for (void *at = json_object_iter(overlays); ok && at;
         at = json_object_iter_next(overlays, at)) {
        const char *theirs = json_object_iter_key(at);
        json_t *drive =
            strcmp(theirs, DRIVE_BOOT) ? path_translate(translation, theirs) : json_string(theirs);
        ok = drive && are_listed(translation, json_object_iter_value(at), CHAIN_LIMIT);
        if (ok) {
            json_object_set_new(member_object(to, "overlays"), json_string_value(drive),
                                json_deep_copy(json_object_iter_value(at)));
            member_array(member_object(translation->ours, "overlays"), json_string_value(drive));
        }
        json_decref(drive);
    }
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = drives_attached(to, drives);
    for (unsigned i = 0; ok && i < count; i++)
        ok =
            checkpoint_chain(to, drives[i].name) || malformed(translation, "a disk without layers");
    return ok;
}

static void choice_translate(json_t *from, json_t *to, const char *key, const char *one,
                             const char *other)
{
    if (!strcmp(text_member(from, key, ""), one) || !strcmp(text_member(from, key, ""), other))
        member_copy(to, from, key);
}

static bool checkpoint_translate(struct translation *translation, json_t *from, json_t *to)
{
    json_t *state = json_object_get(from, "state"), *memory = json_object_get(state, "memory");
    const char *seed = text_member(from, "seed", ""),
               *variables = text_member(from, "variables", "");
    json_t *settings = settings_translate(translation, record_settings(from));
    if (!settings)
        return false;
    json_object_set_new(to, "settings", settings);
    if (!overlays_translate(translation, from, to))
        return false;
    if ((*seed && !is_listed(translation, seed)) ||
        (*variables && !is_listed(translation, variables)))
        return false;
    if (state && !(is_listed(translation, text_member(state, "file", "")) &&
                   are_listed(translation, memory, MACHINE_MAX_MEMORY_LAYERS)))
        return false;
    json_object_update_new(to, json_pack("{ss ss}", "seed", seed, "variables", variables));
    if (state)
        json_object_set_new(to, "state",
                            json_pack("{ss so}", "file", text_member(state, "file", ""), "memory",
                                      json_deep_copy(memory)));
    choice_translate(from, to, "detected_firmware", "bios", "uefi");
    choice_translate(from, to, "identity", "host_name", "all");
    return true;
}

/* A reference must name a snapshot that has been translated already, which rules out cycles. */
static bool reference_translate(struct translation *translation, json_t *from, json_t *to,
                                const char *key)
{
    if (json_object_get(from, key) && !tree_find(translation->ours, text_member(from, key, "")))
        return malformed(translation, "a snapshot that descends from none");
    member_copy(to, from, key);
    return true;
}

static bool snapshot_translate(struct translation *translation, json_t *from)
{
    const char *name = text_member(from, "name", "");
    if (!name_check("", name, translation->error) || tree_find(translation->ours, name) ||
        record_checkpoint(translation->ours, SNAPSHOT_LIMIT))
        return malformed(translation, "a bad list of snapshots");
    json_t *to = json_pack("{ss sI}", "name", name, "created",
                           (json_int_t)(uint32_t)member_number(from, "created"));
    bool ok = reference_translate(translation, from, to, "parent") &&
              checkpoint_translate(translation, from, to);
    json_object_set_new(to, "settings",
                        translation->import->of_snapshot(json_object_get(to, "settings")));
    json_array_append_new(member_array(translation->ours, "snapshots"), to);
    return ok;
}

static bool base_translate(struct translation *translation)
{
    json_t *from = json_object_get(translation->theirs, "base");
    json_t *to = member_object(translation->ours, "base");
    bool has_kernel = member_is_on(from, "kernel"), has_initrd = member_is_on(from, "initrd");
    json_object_update_new(to, json_pack("{sb sb ss*}", "kernel", has_kernel, "initrd", has_initrd,
                                         "append", text_member(from, "append", NULL)));
    if (json_object_get(from, "layers") && !layers_translate(translation, from, to))
        return false;
    return (!has_kernel || is_listed(translation, IMAGE_KERNEL)) &&
           (!has_initrd || is_listed(translation, IMAGE_INITRD));
}

static bool record_translate(struct translation *translation, json_t *files)
{
    json_t *theirs = translation->theirs, *ours = translation->ours, *snapshot;
    if (!json_is_object(theirs))
        return malformed(translation, "no record");
    if (json_object_size(json_object_get(theirs, "frozen")) > PATH_COUNT_LIMIT)
        return malformed(translation, "too many disks");
    if (!files_list(translation, files))
        return false;
    if (!base_translate(translation))
        return false;
    if (!checkpoint_translate(translation, theirs, ours))
        return false;
    for (size_t c = 1; (snapshot = record_checkpoint(theirs, c)); c++)
        if (!snapshot_translate(translation, snapshot))
            return false;
    return reference_translate(translation, theirs, ours, "snapshot");
}

const char *manifest_name(json_t *manifest)
{
    return text_member(manifest, "name", "");
}

json_t *manifest_files(json_t *manifest)
{
    return json_object_get(manifest, "files");
}

const char *manifest_id(json_t *manifest)
{
    return record_id(json_object_get(manifest, "record"));
}

json_t *manifest_to_record(json_t *manifest, const struct manifest_import *import,
                           struct error *error)
{
    json_t *theirs = json_object_get(manifest, "record"), *ours = json_object();
    struct translation translation = {theirs, ours, json_object(), import, error};
    bool ok = record_translate(&translation, manifest_files(manifest));
    json_decref(translation.files);
    if (!ok)
        json_decref(ours);
    return ok ? ours : NULL;
}
