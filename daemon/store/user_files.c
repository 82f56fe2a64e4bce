#include "daemon/store/user_files.h"

#include "common/members.h"
#include "daemon/store/drives.h"
#include "daemon/store/identity.h"

/* By drive, the identities of its file and of the backing files under that. */
static json_t *files_of(json_t *checkpoint)
{
    return json_object_get(checkpoint, "files");
}

static bool drive_note(json_t *record, const struct attached_drive *drive, struct error *error)
{
    struct chain chain = {.is_in_use = true};
    json_t *identities = json_array();
    bool ok = drive_open_in_place(&chain, record, drive->options, false, error);
    for (unsigned i = 0; ok && i < chain.count; i++) {
        json_t *identity = identity_of_open_file(chain_path(&chain, i), error);
        ok = identity != NULL;
        json_array_append_new(identities, identity);
    }
    if (ok)
        json_object_set(member_object(record, "files"), drive->name, identities);
    json_decref(identities);
    chain_close(&chain);
    return ok;
}

bool record_note_user_files(json_t *record, bool afresh, struct error *error)
{
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = drives_attached(record, drives);
    if (afresh)
        json_object_del(record, "files");
    for (unsigned i = 0; i < count; i++) {
        if (checkpoint_chain(record, drives[i].name) ||
            json_object_get(files_of(record), drives[i].name))
            continue;
        if (!drive_note(record, &drives[i], error))
            return false;
    }
    return true;
}

static void identities_visit(json_t *checkpoint, void (*visit)(json_t *identity))
{
    const char *drive;
    json_t *identities;
    json_object_foreach (files_of(checkpoint), drive, identities) {
        for (size_t i = 0; i < json_array_size(identities); i++)
            visit(json_array_get(identities, i));
    }
}

static void pin(json_t *identity)
{
    struct error error;
    if (identity_is_pinned(identity))
        return;
    if (!identity_check(identity, &error) || !identity_pin(identity, &error))
        error_log(&error, "a saved guest can go on only over the very file that it had open");
}

static void repin(json_t *identity)
{
    struct error error;
    if (!identity_is_pinned(identity) || identity_check(identity, &error))
        return;
    if (!identity_pin(identity, &error))
        error_log(&error, "cannot note the contents of a saved guest's disk");
}

void checkpoint_pin_user_files(json_t *checkpoint)
{
    identities_visit(checkpoint, pin);
}

void checkpoint_repin_user_files(json_t *checkpoint)
{
    identities_visit(checkpoint, repin);
}

bool checkpoint_check_user_files(json_t *checkpoint, struct error *error)
{
    const char *drive;
    json_t *identities;
    json_object_foreach (files_of(checkpoint), drive, identities) {
        for (size_t i = 0; i < json_array_size(identities); i++) {
            if (identity_check(json_array_get(identities, i), error))
                continue;
            if (error->code == ERR_IMAGE_CHANGED)
                error_append(error,
                             ", or give up that guest with `berth kill` or `berth snapshot rm`");
            return false;
        }
    }
    return true;
}

static void uses_visit(json_t *identities, enum file_use use, file_use_visitor *visit,
                       void *context)
{
    for (size_t i = 0; i < json_array_size(identities); i++) {
        const char *path = identity_file(json_array_get(identities, i));
        if (path_is_absolute(path))
            visit(context, path, use);
    }
}

void record_visit_user_files(json_t *record, bool has_guest, file_use_visitor *visit, void *context)
{
    const char *drive;
    json_t *value, *checkpoint;
    json_object_foreach (checkpoint_chains(record), drive, value)
        uses_visit(drive_base(record, drive), FILE_UNDER_OVERLAY, visit, context);
    for (size_t c = has_guest ? 0 : 1; (checkpoint = record_checkpoint(record, c)); c++) {
        json_object_foreach (files_of(checkpoint), drive, value)
            uses_visit(value, FILE_READ, visit, context);
    }
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = has_guest ? drives_attached(record, drives) : 0;
    for (unsigned i = 0; i < count; i++)
        if (!checkpoint_chain(record, drives[i].name))
            visit(context, drives[i].name,
                  member_is_on(drives[i].options, "readonly") ? FILE_READ : FILE_WRITTEN);
}
