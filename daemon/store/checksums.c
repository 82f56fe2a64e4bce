#include "daemon/store/checksums.h"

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
                         struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (set, name, value) {
        json_t *sum = json_incref(checksum_of(record, name));
        if (!sum)
            sum = layer_checksum(folder, name, error);
        if (!sum)
            return false;
        json_object_set_new(sums, name, sum);
    }
    return true;
}

bool record_seal(json_t *record, const char *folder, struct error *error)
{
    json_t *frozen = frozen_layers(record), *base = json_object(), *sums = json_object(), *value;
    const char *name;
    record_base_files(record, base);
    json_object_foreach (base, name, value)
        member_copy(sums, json_object_get(record, "checksums"), name);
    bool ok = sums_collect(record, folder, frozen, sums, error);
    if (ok)
        json_object_set(record, "checksums", sums);
    json_decref(sums);
    json_decref(base);
    json_decref(frozen);
    return ok && drives_pin_frozen_files(record, error);
}

bool record_seal_base(json_t *record, const char *folder, struct error *error)
{
    json_t *files = json_object();
    record_base_files(record, files);
    bool ok = sums_collect(record, folder, files, member_object(record, "checksums"), error);
    json_decref(files);
    return ok;
}

void record_unseal(json_t *record, const char *name)
{
    json_object_del(json_object_get(record, "checksums"), name);
}

bool record_check_layer(json_t *record, const char *folder, const char *name, struct error *error)
{
    return layer_check(folder, name, checksum_of(record, name), error);
}

bool record_check_changed_layers(json_t *record, const char *folder, json_t *names,
                                 struct error *error)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = item_text(names, i);
        if (!checksum_of(record, name) || verified_has(path_join(folder, name).text))
            continue;
        if (!record_check_layer(record, folder, name, error))
            return false;
    }
    return true;
}

bool records_share_layers(json_t *one, json_t *other)
{
    const char *name;
    json_t *sum;
    json_object_foreach (json_object_get(one, "checksums"), name, sum) {
        if (layer_name_is_valid(name) && json_equal(sum, checksum_of(other, name)))
            return true;
    }
    return false;
}
