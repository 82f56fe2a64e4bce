#include "daemon/store/verify.h"

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checksums.h"
#include "daemon/store/drives.h"
#include "daemon/store/identity.h"
#include "daemon/store/record.h"
#include "daemon/store/states.h"
#include "daemon/store/verified.h"

struct check {
    json_t *record;
    const char *folder;
    bool trusts_list;   /* of verified files */
    json_t *checkpoint; /* the one being checked */
    json_t *verdicts;   /* by file: true, or its entry in `damage` */
    json_t *damage;
    uint64_t size;
};

/* Notes that the checkpoint being checked needs a damaged file. */
static void damage_attribute(struct check *check, json_t *entry)
{
    json_t *name = json_object_get(check->checkpoint, "name");
    json_t *snapshots = json_object_get(entry, "snapshots");
    if (!name)
        json_object_set_new(entry, "present", json_true());
    else if (!json_equal(json_array_get(snapshots, json_array_size(snapshots) - 1), name))
        json_array_append(snapshots, name);
}

static bool was_checked(struct check *check, const char *name)
{
    json_t *verdict = json_object_get(check->verdicts, name);
    if (json_is_object(verdict))
        damage_attribute(check, verdict);
    return verdict != NULL;
}

static void verdict_add(struct check *check, const char *name, bool is_intact,
                        const struct error *error)
{
    struct path path = path_is_absolute(name) ? path_of(name) : path_join(check->folder, name);
    check->size += layer_space(path_parent(path.text).text, path_leaf(path.text));
    json_t *verdict = is_intact
                          ? json_true()
                          : json_pack("{so ss so sb s[]}", "file", text_from(path.text), "code",
                                      error_code_name(error->code), "message",
                                      text_from(error->message), "present", false, "snapshots");
    json_object_set_new(check->verdicts, name, verdict);
    if (!is_intact) {
        json_array_append(check->damage, verdict);
        damage_attribute(check, verdict);
    }
}

static bool is_trusted(const struct check *check, const char *name)
{
    return check->trusts_list && verified_has(path_join(check->folder, name).text);
}

static bool contents_check(const struct check *check, const char *name, struct error *error)
{
    return is_trusted(check, name) ||
           record_check_layer(check->record, check->folder, name, NULL, error);
}

static void plain_file_check(struct check *check, const char *name)
{
    struct error error;
    if (name && *name && !was_checked(check, name))
        verdict_add(check, name, contents_check(check, name, &error), &error);
}

/* `identity` is as for chain_reopen(). */
static void disk_check(struct check *check, json_t *identity, bool is_in_use)
{
    const char *name = identity_file(identity);
    if (was_checked(check, name))
        return;
    struct error error;
    struct chain chain = {.is_in_use = is_in_use};
    json_t *list = json_pack("[O]", identity);
    bool ok = (path_is_absolute(name) || contents_check(check, name, &error)) &&
              chain_reopen(&chain, list, check->folder, false, &error);
    json_decref(list);
    chain_close(&chain);
    verdict_add(check, name, ok, &error);
}

static void drive_check(struct check *check, const char *drive, bool is_live)
{
    json_t *names = checkpoint_chain(check->checkpoint, drive);
    json_t *base = drive_base(check->record, drive);
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *identity = json_pack("{ss ss}", "file", item_text(names, i), "format", "qcow2");
        disk_check(check, identity, is_live && i == 0);
        json_decref(identity);
    }
    for (size_t i = 0; i < json_array_size(base); i++)
        disk_check(check, json_array_get(base, i), false);
}

static void state_verify(struct check *check, json_t *state)
{
    struct error error;
    struct saved_description description;
    const char *name = state_file(state);
    json_t *memory = state_layers(state);
    bool is_readable = state_describe(check->folder, name, &description, &error);
    if (!was_checked(check, name)) {
        bool is_whole = is_readable && (description.layer_count == json_array_size(memory) ||
                                        state_check_files(check->folder, state, &error));
        verdict_add(check, name, is_whole, &error);
    }
    for (size_t i = 0; is_readable && i < json_array_size(memory); i++) {
        const char *layer = item_text(memory, i);
        if (was_checked(check, layer))
            continue;
        bool is_intact =
            is_trusted(check, layer) || state_check_layer(check->folder, state, layer, &error);
        verdict_add(check, layer, is_intact, &error);
    }
}

/* Each checkpoint has its own identity for a user's file, so no verdict is shared. */
static void user_files_check(struct check *check)
{
    const char *drive;
    json_t *identities;
    json_object_foreach (json_object_get(check->checkpoint, "files"), drive, identities) {
        for (size_t i = 0; i < json_array_size(identities); i++) {
            struct error error;
            json_t *identity = json_array_get(identities, i);
            if (!identity_check(identity, &error))
                verdict_add(check, identity_file(identity), false, &error);
        }
    }
}

static void checkpoint_check(struct check *check, bool is_live)
{
    const char *name;
    json_t *base = json_object(), *value;
    json_object_foreach (checkpoint_chains(check->checkpoint), name, value)
        drive_check(check, name, is_live);
    if (checkpoint_state(check->checkpoint))
        state_verify(check, checkpoint_state(check->checkpoint));
    user_files_check(check);
    plain_file_check(check, text_member(check->checkpoint, "seed", NULL));
    plain_file_check(check, text_member(check->checkpoint, "variables", NULL));
    record_base_files(check->record, base);
    json_object_foreach (base, name, value)
        plain_file_check(check, name);
    json_decref(base);
}

static json_t *report_make(json_t *record, const char *folder, bool is_live, bool trusts_list)
{
    struct check check = {record, folder, trusts_list, .verdicts = json_object(),
                          .damage = json_array()};
    for (size_t c = 0; (check.checkpoint = record_checkpoint(record, c)); c++)
        checkpoint_check(&check, is_live && c == 0);
    json_t *report = json_pack("{sI sI so}", "files", (json_int_t)json_object_size(check.verdicts),
                               "size", (json_int_t)check.size, "damage", check.damage);
    json_decref(check.verdicts);
    return report;
}

json_t *record_verify(json_t *record, const char *folder, bool is_live)
{
    return report_make(record, folder, is_live, false);
}

/* Consumes the report. */
static bool report_is_clean(json_t *report, struct error *error)
{
    json_t *first = json_array_get(json_object_get(report, "damage"), 0);
    bool ok =
        !first || error_set(error, error_code_named(text_member(first, "code", ""), ERR_INTERNAL),
                            "%s", text_member(first, "message", ""));
    json_decref(report);
    return ok;
}

bool record_check(json_t *record, const char *folder, struct error *error)
{
    return report_is_clean(record_verify(record, folder, false), error);
}

bool record_check_arrived(json_t *record, const char *folder, struct error *error)
{
    return report_is_clean(report_make(record, folder, false, true), error);
}

bool record_check_current(json_t *record, const char *folder, struct error *error)
{
    json_t *set = json_object(), *names = json_array(), *value;
    const char *name;
    record_base_files(record, set);
    checkpoint_files(record, set);
    json_object_foreach (set, name, value)
        json_array_append_new(names, json_string(name));
    bool ok = record_check_changed_layers(record, folder, names, error);
    json_decref(names);
    json_decref(set);
    if (!ok && error->code == ERR_DAMAGED_IMAGE)
        return error_append(
            error, "; put a good copy back, or see `berth verify` for a snapshot that is whole");
    return ok && (record_phase(record) != PHASE_SAVED ||
                  state_check_changed_layers(folder, checkpoint_state(record), error));
}
