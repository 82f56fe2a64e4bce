#include "daemon/store/checksums.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/drives.h"
#include "daemon/store/verified.h"

static json_t *checksum_of(json_t *record, const char *name)
{
    return json_object_get(json_object_get(record, "checksums"), name);
}

static json_t *frozen_layers(json_t *record)
{
    json_t *set = json_object(), *checkpoint, *names;
    const char *drive;
    for (size_t i = 0; (checkpoint = record_checkpoint(record, i)); i++) {
        bool is_current = i == 0;
        json_object_foreach (checkpoint_chains(checkpoint), drive, names)
            layers_add_all(set, names, is_current ? 1 : 0);
        layers_add(set, text_member(checkpoint, "seed", NULL));
        if (!is_current)
            layers_add(set, text_member(checkpoint, "variables", NULL));
    }
    json_object_del(set, LAYER_SEED); /* each boot writes that one anew */
    return set;
}

/* Adds the checksum of each file in the set to `sums`, and reads those that the record lacks. */
static bool sums_collect(json_t *record, const char *folder, json_t *set, json_t *sums,
                         yield_count *waiters, struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (set, name, value) {
        json_t *sum = json_incref(checksum_of(record, name));
        if (!sum)
            sum = layer_checksum(folder, name, waiters, error);
        if (!sum)
            return false;
        json_object_set_new(sums, name, sum);
    }
    return true;
}

bool record_seal(json_t *record, const char *folder, yield_count *waiters, struct error *error)
{
    json_t *frozen = frozen_layers(record), *base = json_object(), *sums = json_object(), *value;
    const char *name;
    record_base_files(record, base);
    json_object_foreach (base, name, value)
        member_copy(sums, json_object_get(record, "checksums"), name);
    bool ok = sums_collect(record, folder, frozen, sums, waiters, error);
    if (ok)
        json_object_set(record, "checksums", sums);
    json_decref(sums);
    json_decref(base);
    json_decref(frozen);
    return ok && drives_pin_frozen_files(record, error);
}

bool record_lacks_checksums(json_t *record)
{
    json_t *frozen = frozen_layers(record), *value;
    const char *name;
    bool lacks = false;
    json_object_foreach (frozen, name, value)
        lacks |= !checksum_of(record, name);
    json_decref(frozen);
    return lacks;
}

static bool is_same_file(const char *folder, const char *other_folder, const char *name)
{
    struct error missing;
    uv_stat_t one, other;
    return file_stat(path_join(folder, name).text, &one, &missing) &&
           file_stat(path_join(other_folder, name).text, &other, &missing) && one.st_nlink > 1 &&
           one.st_ino == other.st_ino && one.st_dev == other.st_dev;
}

json_t *record_find_checksums(json_t *record, const char *folder, json_t *other,
                              const char *other_folder)
{
    json_t *frozen = frozen_layers(record), *sums = json_object(), *value;
    const char *name;
    json_object_foreach (frozen, name, value) {
        if (!checksum_of(record, name) && checksum_of(other, name) &&
            is_same_file(folder, other_folder, name))
            member_copy(sums, json_object_get(other, "checksums"), name);
    }
    json_decref(frozen);
    return sums;
}

void record_add_checksums(json_t *record, json_t *sums)
{
    json_object_update(member_object(record, "checksums"), sums);
}

bool record_seal_base(json_t *record, const char *folder, struct error *error)
{
    json_t *files = json_object();
    record_base_files(record, files);
    bool ok = sums_collect(record, folder, files, member_object(record, "checksums"), NULL, error);
    json_decref(files);
    return ok;
}

void record_unseal(json_t *record, const char *name)
{
    json_object_del(json_object_get(record, "checksums"), name);
}

bool record_check_layer(json_t *record, const char *folder, const char *name, yield_count *waiters,
                        struct error *error)
{
    return layer_check(folder, name, checksum_of(record, name), waiters, error);
}

bool record_check_changed_layers(json_t *record, const char *folder, json_t *names,
                                 struct error *error)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = item_text(names, i);
        if (!checksum_of(record, name) || verified_has(path_join(folder, name).text))
            continue;
        if (!record_check_layer(record, folder, name, NULL, error))
            return false;
    }
    return true;
}

static bool has_frozen_overlay(json_t *record, const char *name)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(record), drive, names) {
        for (size_t i = 1; i < json_array_size(names); i++)
            if (strcmp(item_text(names, i), name) == 0)
                return true;
    }
    return false;
}

static bool layer_may_be_shared(json_t *one, json_t *other, const char *name)
{
    json_t *ours = checksum_of(one, name), *theirs = checksum_of(other, name);
    if (ours && theirs)
        return json_equal(ours, theirs);
    return theirs || has_frozen_overlay(other, name);
}

bool records_share_layers(json_t *one, json_t *other)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(one, "checksums"), key, value) {
        if (layer_name_is_valid(key) && layer_may_be_shared(one, other, key))
            return true;
    }
    json_object_foreach (checkpoint_chains(one), key, value) {
        for (size_t i = 1; i < json_array_size(value); i++)
            if (layer_may_be_shared(one, other, item_text(value, i)))
                return true;
    }
    return false;
}

bool record_may_write(json_t *record, const char *name)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(record), drive, names)
        if (!strcmp(item_text(names, 0), name))
            return true;
    return !strcmp(name, LAYER_SEED) ||
           !strcmp(name, text_member(record, "variables", LAYER_VARIABLES));
}
