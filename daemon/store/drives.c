#include "daemon/store/drives.h"

#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "host/disk.h"
#include "host/identity.h"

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
    json_t *base = record_drive_base(record, drive);
    if (!json_array_size(base))
        return error_set(error, ERR_DAMAGED_RECORD, "the record has nothing under the disk %s",
                         drive);
    return chain_reopen(chain, base, folder, (int)json_array_size(names) == written, error);
}

bool drive_push_overlay(json_t *record, const char *folder, const char *drive, struct error *error)
{
    json_t *names = checkpoint_chain(record, drive);
    struct chain chain = {.is_in_use = true};
    bool ok = drive_open(&chain, record, folder, drive, names, 0, DRIVE_READ_ONLY, error) &&
              (chain.count < CHAIN_LIMIT ||
               error_set(error, ERR_TOO_MANY_LAYERS,
                         "a disk has %d layers that could not be merged; make room on the host's "
                         "disk, or remove snapshots",
                         CHAIN_LIMIT));
    struct layer_name name = layer_name_new("qcow2");
    uv_file file = ok ? layer_create(folder, name.text, error) : -1;
    const char *below =
        json_array_size(names)
            ? item_text(names, 0)
            : text_member(json_array_get(record_drive_base(record, drive), 0), "file", NULL);
    ok = file >= 0 && block_overlay_create(file, chain.size, below, chain.layers[0].format, error);
    file_close(file);
    chain_close(&chain);
    return ok && json_array_insert_new(names, 0, json_string(name.text)) == 0;
}

json_t *drives_attached(json_t *checkpoint)
{
    json_t *settings = json_object_get(checkpoint, "settings"), *attached = json_array();
    json_t *disks = json_object_get(settings, "disks");
    if (checkpoint_chain(checkpoint, DRIVE_BOOT))
        json_array_append_new(attached,
                              json_pack("{ss sO}", "drive", DRIVE_BOOT, "options", settings));
    for (size_t i = 0; i < json_array_size(disks); i++) {
        json_t *disk = json_array_get(disks, i);
        json_array_append_new(attached, json_pack("{ss sO}", "drive", text_member(disk, "file", ""),
                                                  "options", disk));
    }
    return attached;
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

static struct chain_source user_source(json_t *record, json_t *disk, bool writable)
{
    return (struct chain_source){
        .path = text_member(disk, "file", ""),
        .format = text_member(disk, "format", "raw"),
        .allow_backing = text_member(json_object_get(record, "settings"), "allow_backing", NULL),
        .writable = writable};
}

/* A file that the caller cannot delegate only keeps the VM from continuing by itself at boot. */
static bool drive_prepare(const struct chain *chain, json_t *options, struct error *error)
{
    for (unsigned i = 0; i < chain->count; i++) {
        uv_file file = chain->layers[i].file;
        host_identity_delegate(file, i == 0 && !member_is_on(options, "readonly"),
                               &(struct error){0});
        if (!file_check(host_disk_prepare(file, !member_is_on(options, "cache")), "open",
                        text_member(json_array_get(chain->identities, i), "file", ""), error))
            return false;
    }
    return true;
}

bool drives_open(struct chain *chains, struct machine_config *config, json_t *record,
                 const char *folder, struct error *error)
{
    json_t *attached = drives_attached(record);
    bool ok = json_array_size(attached) <= MACHINE_MAX_DISKS ||
              error_set(error, ERR_INVALID_FIELD, "the VM has too many disks");
    for (size_t i = 0; ok && i < json_array_size(attached); i++) {
        const char *drive = text_member(json_array_get(attached, i), "drive", "");
        json_t *options = json_object_get(json_array_get(attached, i), "options");
        json_t *names = checkpoint_chain(record, drive);
        struct chain_source source =
            user_source(record, options, !member_is_on(options, "readonly"));
        config->disk_count++;
        ok = names ? drive_open(&chains[i], record, folder, drive, names, 0,
                                source.writable ? 0 : DRIVE_READ_ONLY, error)
                   : chain_open(&chains[i], &source, error);
        ok = ok && drive_prepare(&chains[i], options, error);
        if (ok)
            drive_configure(&config->disks[i], &chains[i], options);
    }
    json_decref(attached);
    return ok;
}

void drive_forget_identity(json_t *record, const char *drive)
{
    json_t *identity = json_array_get(record_drive_base(record, drive), 0);
    json_object_del(identity, "size");
    json_object_del(identity, "modified");
}

bool drives_freeze(json_t *record, bool is_live, struct error *error)
{
    json_t *disks = json_object_get(json_object_get(record, "settings"), "disks");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(disks); i++) {
        struct chain_source source = user_source(record, json_array_get(disks, i), false);
        if (member_is_on(json_array_get(disks, i), "readonly") ||
            checkpoint_chain(record, source.path))
            continue;
        struct chain chain = {.is_in_use = is_live};
        ok = chain_open(&chain, &source, error) && (is_live || chain_lock(&chain, false, error));
        if (ok) {
            json_object_set_new(member_object(record, "frozen"), source.path,
                                json_pack("{sO sb}", "layers", chain.identities, "is_owner", true));
            member_array(member_object(record, "overlays"), source.path);
            drive_forget_identity(record, source.path); /* the guest may still be writing */
        }
        chain_close(&chain);
    }
    return ok;
}

bool drives_identify(json_t *record, struct error *error)
{
    json_t *frozen = json_object_get(record, "frozen");
    bool ok = true;
    for (void *at = json_object_iter(frozen); ok && at; at = json_object_iter_next(frozen, at)) {
        json_t *identity = json_array_get(record_drive_base(record, json_object_iter_key(at)), 0);
        if (json_object_get(identity, "modified") ||
            !member_is_on(json_object_iter_value(at), "is_owner"))
            continue;
        struct chain chain = {.is_in_use = true};
        struct chain_source source = user_source(record, identity, false);
        ok = chain_open_alone(&chain, &source, error);
        if (ok)
            json_object_update(identity, json_array_get(chain.identities, 0));
        chain_close(&chain);
    }
    return ok;
}
