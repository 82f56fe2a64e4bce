/* Reads all that a record names. Each file is read once, and its damage is told with the snapshots
 * that it spoils. */

#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/internal.h"

struct check {
    json_t *record;
    const char *folder;
    json_t *checkpoint; /* the one being checked */
    json_t *verdicts;   /* by file: true, or its entry in `damage` */
    json_t *damage;
    uint64_t size;
};

static void blame(struct check *check, json_t *entry)
{
    json_t *name = json_object_get(check->checkpoint, "name");
    json_t *snapshots = json_object_get(entry, "snapshots");
    if (!name)
        json_object_set_new(entry, "present", json_true());
    else if (!json_equal(json_array_get(snapshots, json_array_size(snapshots) - 1), name))
        json_array_append(snapshots, name);
}

static bool is_known(struct check *check, const char *name)
{
    json_t *verdict = json_object_get(check->verdicts, name);
    if (json_is_object(verdict))
        blame(check, verdict);
    return verdict != NULL;
}

static void conclude(struct check *check, const char *name, bool is_intact,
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
        blame(check, verdict);
    }
}

static bool sum_check(struct check *check, const char *name, struct error *error)
{
    return layer_check(check->folder, name,
                       json_object_get(json_object_get(check->record, "checksums"), name), error);
}

static void plain_check(struct check *check, const char *name)
{
    struct error error;
    if (name && *name && !is_known(check, name))
        conclude(check, name, sum_check(check, name, &error), &error);
}

/* `identity` is as for chain_reopen(). */
static void disk_check(struct check *check, json_t *identity, bool is_in_use)
{
    const char *name = text_member(identity, "file", "");
    if (is_known(check, name))
        return;
    struct error error;
    struct chain chain = {.is_in_use = is_in_use};
    json_t *list = json_pack("[O]", identity);
    bool ok = (path_is_absolute(name) || sum_check(check, name, &error)) &&
              chain_reopen(&chain, list, check->folder, false, &error);
    json_decref(list);
    chain_close(&chain);
    conclude(check, name, ok, &error);
}

static void drive_check(struct check *check, const char *drive, bool is_live)
{
    json_t *names = checkpoint_chain(check->checkpoint, drive);
    json_t *base = record_drive_base(check->record, drive);
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *identity = json_pack("{ss ss}", "file", item_text(names, i), "format", "qcow2");
        disk_check(check, identity, is_live && i == 0);
        json_decref(identity);
    }
    for (size_t i = 0; i < json_array_size(base); i++)
        disk_check(check, json_array_get(base, i), false);
}

static void state_check_through(struct check *check, json_t *state)
{
    struct error error;
    struct saved_description description;
    const char *name = text_member(state, "file", "");
    json_t *memory = json_object_get(state, "memory");
    bool is_readable = state_describe(check->folder, name, &description, &error);
    if (!is_known(check, name))
        conclude(check, name,
                 is_readable && (description.layer_count == json_array_size(memory) ||
                                 state_check_files(check->folder, state, &error)),
                 &error);
    uv_file file = is_readable ? layer_open(check->folder, name, &error) : -1;
    for (size_t i = 0; file >= 0 && i < json_array_size(memory); i++) {
        if (is_known(check, item_text(memory, i)))
            continue;
        uv_file layer = layer_open(check->folder, item_text(memory, i), &error);
        conclude(check, item_text(memory, i), layer >= 0 && saved_verify_layer(file, layer, &error),
                 &error);
        file_close(layer);
    }
    file_close(file);
}

static void checkpoint_check(struct check *check, bool is_live)
{
    json_t *overlays = json_object_get(check->checkpoint, "overlays"), *base = json_object();
    for (void *at = json_object_iter(overlays); at; at = json_object_iter_next(overlays, at))
        drive_check(check, json_object_iter_key(at), is_live);
    if (json_object_get(check->checkpoint, "state"))
        state_check_through(check, json_object_get(check->checkpoint, "state"));
    plain_check(check, text_member(check->checkpoint, "seed", NULL));
    plain_check(check, text_member(check->checkpoint, "variables", NULL));
    record_base_files(check->record, base);
    for (void *at = json_object_iter(base); at; at = json_object_iter_next(base, at))
        plain_check(check, json_object_iter_key(at));
    json_decref(base);
}

static json_t *record_verify(json_t *record, const char *folder, bool is_live)
{
    struct check check = {record, folder, .verdicts = json_object(), .damage = json_array()};
    for (size_t m = 0; (check.checkpoint = record_checkpoint(record, m)); m++)
        checkpoint_check(&check, is_live && m == 0);
    json_t *report = json_pack("{sI sI so}", "files", (json_int_t)json_object_size(check.verdicts),
                               "size", (json_int_t)check.size, "damage", check.damage);
    json_decref(check.verdicts);
    return report;
}

bool record_check(json_t *record, const char *folder, struct error *error)
{
    json_t *report = record_verify(record, folder, false);
    json_t *first = json_array_get(json_object_get(report, "damage"), 0);
    bool ok =
        !first || error_set(error, error_code_named(text_member(first, "code", ""), ERR_INTERNAL),
                            "%s", text_member(first, "message", ""));
    json_decref(report);
    return ok;
}

json_t *vm_verify(struct vm *vm, struct error *error)
{
    if (!vm_lock(vm, VM_USABLE, "verify", error))
        return NULL;
    json_t *report = record_verify(vm->record, vm->folder.text, vm_phase(vm) == PHASE_STARTED);
    vm_unlock(vm);
    return report;
}
