#include "daemon/store/drives.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/base.h"
#include "daemon/store/identity.h"
#include "daemon/store/record.h"
#include "host/disk.h"
#include "host/identity.h"

unsigned drives_attached(json_t *checkpoint, struct attached_drive drives[static MACHINE_MAX_DISKS])
{
    json_t *settings = record_settings(checkpoint), *disks = json_object_get(settings, "disks");
    unsigned count = 0;
    if (checkpoint_chain(checkpoint, DRIVE_BOOT))
        drives[count++] = (struct attached_drive){DRIVE_BOOT, settings};
    for (size_t i = 0; i < json_array_size(disks) && count < MACHINE_MAX_DISKS; i++) {
        json_t *disk = json_array_get(disks, i);
        drives[count++] = (struct attached_drive){text_member(disk, "file", ""), disk};
    }
    return count;
}

static json_t *frozen_entry(json_t *record, const char *drive)
{
    return json_object_get(json_object_get(record, "frozen"), drive);
}

json_t *drive_base(json_t *record, const char *drive)
{
    bool is_boot = strcmp(drive, DRIVE_BOOT) == 0;
    return json_object_get(is_boot ? record_base(record) : frozen_entry(record, drive), "layers");
}

static json_t *base_top(json_t *record, const char *drive)
{
    return json_array_get(drive_base(record, drive), 0);
}

const char *drive_base_file(json_t *record, const char *drive)
{
    return identity_file(base_top(record, drive));
}

const char *drive_base_format(json_t *record, const char *drive)
{
    return text_member(base_top(record, drive), "format", NULL);
}

bool drive_open(struct chain *chain, json_t *record, const char *folder, const char *drive,
                json_t *names, size_t first, int written, struct error *error)
{
    for (size_t i = first; i < json_array_size(names); i++) {
        struct path path = path_join(folder, item_text(names, i));
        struct chain_source source = {
            .path = path.text, .format = "qcow2", .writable = (int)i == written, .is_own = true};
        if (!chain_open_alone(chain, &source, error))
            return false;
    }
    json_t *base = drive_base(record, drive);
    if (!json_array_size(base))
        return error_set(error, ERR_DAMAGED_RECORD, "the record has nothing under the disk %s",
                         drive);
    if (chain_reopen(chain, base, folder, (int)json_array_size(names) == written, error))
        return true;
    if (error->code == ERR_IMAGE_CHANGED)
        error_append(error, ", or create the VM again");
    return false;
}

bool drive_open_in_place(struct chain *chain, json_t *checkpoint, json_t *disk, bool writable,
                         struct error *error)
{
    struct chain_source source = {
        .path = text_member(disk, "file", ""),
        .format = text_member(disk, "format", "raw"),
        .allow_backing = text_member(record_settings(checkpoint), "allow_backing", NULL),
        .writable = writable};
    return chain_open(chain, &source, error);
}

void drive_configure(struct machine_disk *disk, const struct chain *chain, json_t *options)
{
    snprintf(disk->controller, sizeof disk->controller, "%s",
             text_member(options, "controller", ""));
    disk->cache = member_is_on(options, "cache");
    disk->read_only = member_is_on(options, "readonly");
    disk->cdrom = member_is_on(options, "cdrom");
    disk->layer_count = chain->count;
    for (unsigned i = 0; i < chain->count; i++) {
        disk->layers[i].file = chain->layers[i].file;
        snprintf(disk->layers[i].format, sizeof disk->layers[i].format, "%s",
                 block_format_name(chain->layers[i].format));
    }
}

static bool drive_prepare(const struct chain *chain, json_t *options, struct error *error)
{
    for (unsigned i = 0; i < chain->count; i++) {
        uv_file file = chain->layers[i].file;
        struct error refusal;
        if (!host_identity_delegate(file, i == 0 && !member_is_on(options, "readonly"), &refusal))
            error_log(&refusal, "a VM with %s cannot continue by itself at boot",
                      chain_path(chain, i));
        if (!file_check(host_disk_prepare(file, !member_is_on(options, "cache")), "open",
                        chain_path(chain, i), error))
            return false;
    }
    return true;
}

bool drives_open(struct chain *chains, struct machine_config *config, json_t *record,
                 const char *folder, struct error *error)
{
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = drives_attached(record, drives);
    for (unsigned i = 0; i < count; i++) {
        json_t *names = checkpoint_chain(record, drives[i].name), *options = drives[i].options;
        bool writable = !member_is_on(options, "readonly");
        config->disk_count++;
        bool is_open = names ? drive_open(&chains[i], record, folder, drives[i].name, names, 0,
                                          writable ? 0 : DRIVE_READ_ONLY, error)
                             : drive_open_in_place(&chains[i], record, options, writable, error);
        if (!is_open || !drive_prepare(&chains[i], options, error))
            return false;
        drive_configure(&config->disks[i], &chains[i], options);
    }
    return true;
}

static bool overlay_create(const struct chain *chain, const char *folder, const char *name,
                           const char *below, struct error *error)
{
    if (chain->count == CHAIN_LIMIT)
        return error_set(error, ERR_TOO_MANY_LAYERS,
                         "a disk has %d layers that could not be merged; make room on the host's "
                         "disk, or remove snapshots",
                         CHAIN_LIMIT);
    uv_file file = layer_create(folder, name, error);
    if (strlen(below) > BLOCK_BACKING_NAME_MAX)
        below = NULL;
    bool ok =
        file >= 0 && block_overlay_create(file, chain->size, below, chain->layers[0].format, error);
    file_close(file);
    return ok;
}

bool drive_push_overlay(json_t *record, const char *folder, const char *drive, struct error *error)
{
    json_t *names = checkpoint_chain(record, drive);
    const char *below =
        json_array_size(names) ? item_text(names, 0) : drive_base_file(record, drive);
    struct layer_name name = layer_name_new("qcow2");
    struct chain chain = {.is_in_use = true};
    bool ok = drive_open(&chain, record, folder, drive, names, 0, DRIVE_READ_ONLY, error) &&
              overlay_create(&chain, folder, name.text, below, error);
    chain_close(&chain);
    if (ok)
        json_array_insert_new(names, 0, json_string(name.text));
    return ok;
}

void drive_forget(json_t *record, const char *drive)
{
    json_object_del(checkpoint_chains(record), drive);
    json_object_del(json_object_get(record, "frozen"), drive);
}

void drive_drop_overlay(json_t *record, const char *drive, const char *name)
{
    json_t *checkpoint;
    for (size_t c = 0; (checkpoint = record_checkpoint(record, c)); c++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = json_array_size(names); i-- > 0;)
            if (!strcmp(item_text(names, i), name))
                json_array_remove(names, i);
    }
    if (json_array_size(checkpoint_chain(record, drive)) == 0)
        drive_forget(record, drive);
}

/* Only `first` is looked up, because every chain that has it also has the others below it. */
void drive_replace_overlays(json_t *record, const char *drive, const char *first, size_t count,
                            const char *copy)
{
    json_t *checkpoint;
    for (size_t c = 0; (checkpoint = record_checkpoint(record, c)); c++) {
        json_t *names = checkpoint_chain(checkpoint, drive);
        for (size_t i = 0; i < json_array_size(names); i++) {
            if (strcmp(item_text(names, i), first) != 0)
                continue;
            json_array_set_new(names, i, json_string(copy));
            for (size_t removed = 1; removed < count; removed++)
                json_array_remove(names, i + 1);
        }
    }
}

static bool drive_freeze(json_t *record, const struct attached_drive *drive, bool is_live,
                         struct error *error)
{
    struct chain chain = {.is_in_use = is_live};
    bool ok = drive_open_in_place(&chain, record, drive->options, false, error) &&
              (is_live || chain_lock(&chain, false, error));
    for (unsigned backing = 1; ok && backing < chain.count; backing++)
        ok = identity_pin(json_array_get(chain.identities, backing), error);
    if (ok) {
        json_object_set_new(member_object(record, "frozen"), drive->name,
                            json_pack("{sO sb}", "layers", chain.identities, "is_owner", true));
        member_array(member_object(record, "overlays"), drive->name);
        json_object_del(json_object_get(record, "files"), drive->name);
        drive_unpin(record, drive->name); /* the guest may still be writing */
    }
    chain_close(&chain);
    return ok;
}

bool drives_freeze(json_t *record, bool is_live, struct error *error)
{
    struct attached_drive drives[MACHINE_MAX_DISKS];
    unsigned count = drives_attached(record, drives);
    for (unsigned i = 0; i < count; i++) {
        if (member_is_on(drives[i].options, "readonly") || checkpoint_chain(record, drives[i].name))
            continue;
        if (!drive_freeze(record, &drives[i], is_live, error))
            return false;
    }
    return true;
}

size_t record_frozen_count(json_t *record)
{
    return json_object_size(json_object_get(record, "frozen"));
}

bool record_owns_file(json_t *record, const char *drive)
{
    return member_is_on(frozen_entry(record, drive), "is_owner");
}

bool record_owns_any_file(json_t *record)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(record), drive, names) {
        if (record_owns_file(record, drive))
            return true;
    }
    return false;
}

bool drives_pin_frozen_files(json_t *record, struct error *error)
{
    const char *drive;
    json_t *names;
    json_object_foreach (checkpoint_chains(record), drive, names) {
        json_t *identity = base_top(record, drive);
        if (!record_owns_file(record, drive) || identity_is_pinned(identity))
            continue;
        if (!identity_pin(identity, error))
            return false;
    }
    return true;
}

void drive_unpin(json_t *record, const char *drive)
{
    identity_unpin(base_top(record, drive));
}
