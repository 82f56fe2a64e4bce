#include "daemon/images/sysprep.h"

#include <string.h>

#include "daemon/boot/seed.h"
#include "devices/block/fs/ext.h"
#include "host/files.h"

#define KEYS_UNIT "berth-host-keys.service"

/* Berth's agent and cloud-init make missing host keys, and so does sshd's own unit everywhere but
 * on Debian and Ubuntu. A guest that has none of these gets this unit. */
static const char keys_unit[] = "[Unit]\n"
                                "Description=Make the SSH host keys that are missing\n"
                                "Before=ssh.service\n"
                                "\n"
                                "[Service]\n"
                                "Type=oneshot\n"
                                "ExecStart=/usr/bin/ssh-keygen -A\n";

/* What a guest makes again when it is missing. These are below /var, which may be a volume of its
 * own. */
static const char *const state_files[] = {
    "lib/dbus/machine-id",
    "lib/systemd/random-seed",
    "lib/systemd/credential.secret",
    "lib/urandom/random-seed",
    "lib/random-seed",
    "lib/misc/random-seed",
    "lib/seedrng/seed.credit",
    "lib/seedrng/seed.no-credit",
};

static bool key_note(void *keys, const char *name, struct error *error)
{
    (void)error;
    if (strncmp(name, "ssh_host_", strlen("ssh_host_")) == 0 && strstr(name, "_key"))
        json_array_append_new(keys, json_string_nocheck(name));
    return true;
}

static bool needs_keys_unit(const struct ext *ext, bool *is_needed, struct error *error)
{
    struct ext_inode unit, old_unit, agent;
    bool has_cloud_init = false;
    if (!ext_find(ext, "usr/lib/systemd/system/ssh.service", &unit, error))
        return false;
    if (!ext_find(ext, "lib/systemd/system/ssh.service", &old_unit, error))
        return false;
    if (!ext_find(ext, "etc/systemd/system/berth-agent.service", &agent, error))
        return false;
    if (!seed_find_reader(ext, &has_cloud_init, error))
        return false;
    *is_needed = (unit.number || old_unit.number) && !agent.number && !has_cloud_init;
    return true;
}

static bool keys_unit_install(struct ext *ext, json_t *warnings, struct error *error)
{
    bool is_needed = false;
    if (!needs_keys_unit(ext, &is_needed, error))
        return false;
    if (!is_needed)
        return true;
    bool ok =
        ext_create(ext, "etc/systemd/system/" KEYS_UNIT, EXT_REGULAR | 0644, keys_unit, error);
    if (ok)
        ok = ext_create(ext, "etc/systemd/system/multi-user.target.wants/" KEYS_UNIT,
                        EXT_SYMLINK | 0777, "../" KEYS_UNIT, error);
    if (ok || error->code != ERR_UNSUPPORTED_IMAGE)
        return ok;
    json_array_append_new(warnings, json_sprintf("the image's sshd needs `ssh-keygen -A` before it "
                                                 "starts, as no unit could be added for that: %s",
                                                 error->message));
    return true;
}

static bool host_keys_remove(struct ext *ext, json_t *warnings, struct error *error)
{
    json_t *keys = json_array();
    bool ok = ext_list(ext, "etc/ssh", key_note, keys, error);
    for (size_t i = 0; ok && i < json_array_size(keys); i++) {
        struct path key = path_of("etc/ssh/");
        strncat(key.text, json_string_value(json_array_get(keys, i)), EXT_NAME_MAX);
        ok = ext_remove(ext, key.text, error);
    }
    if (ok && json_array_size(keys))
        ok = keys_unit_install(ext, warnings, error);
    json_decref(keys);
    return ok;
}

static bool identity_remove(struct ext *ext, json_t *warnings, struct error *error)
{
    for (size_t i = 0; i < sizeof state_files / sizeof *state_files; i++) {
        struct path below_var = path_of("var/");
        strncat(below_var.text, state_files[i], EXT_NAME_MAX);
        if (!ext_remove(ext, below_var.text, error))
            return false;
        if (!ext_remove(ext, state_files[i], error))
            return false;
    }
    /* systemd fills in an empty file, but takes a missing one for the start of an installation. */
    if (!ext_truncate(ext, "etc/machine-id", error))
        return false;
    return host_keys_remove(ext, warnings, error);
}

static bool warn(json_t *warnings, const struct volume *volume, const char *why)
{
    json_array_append_new(warnings,
                          json_sprintf("%s is copied as it is, with any deleted files and "
                                       "host keys in it: %s",
                                       volume->name, why));
    return true;
}

static bool ext_prepare(const struct volume *volume, json_t *warnings, struct error *error)
{
    struct ext ext;
    if (!ext_open(&ext, volume, error))
        return error->code == ERR_UNSUPPORTED_IMAGE && warn(warnings, volume, error->message);
    if (!ext_recover(&ext, error))
        return false;
    if (!identity_remove(&ext, warnings, error))
        return false;
    return ext_erase_unused(&ext, error);
}

/* For a file system whose free space is understood, but not its files. */
static bool space_prepare(const struct volume *volume, const char *kind,
                          bool (*erase)(const struct volume *volume, struct error *error),
                          json_t *warnings, struct error *error)
{
    if (!erase(volume, error))
        return error->code == ERR_UNSUPPORTED_IMAGE && warn(warnings, volume, error->message);
    json_array_append_new(warnings, json_sprintf("%s keeps any host keys and machine id that were "
                                                 "left in it, as Berth does not edit %s",
                                                 volume->name, kind));
    return true;
}

static bool volume_prepare(void *warnings, const struct volume *volume, enum volume_kind kind,
                           struct error *error)
{
    switch (kind) {
    case VOLUME_BLANK: return true;
    case VOLUME_EXT: return ext_prepare(volume, warnings, error);
    case VOLUME_FAT: return fat_erase_unused(volume, error);
    case VOLUME_SWAP: return swap_erase_unused(volume, error);
    case VOLUME_XFS: return space_prepare(volume, "XFS", xfs_erase_unused, warnings, error);
    case VOLUME_BTRFS: return space_prepare(volume, "btrfs", btrfs_erase_unused, warnings, error);
    default: return warn(warnings, volume, volume_kind_text(kind));
    }
}

bool sysprep_run(struct block_layer disk, json_t *warnings, struct error *error)
{
    struct block_image *image = block_chain_open(&disk, 1, true, error);
    if (!image)
        return false;
    bool ok = volumes_visit(image, volume_prepare, warnings, error);
    block_image_close(image);
    if (!ok && error->code == ERR_DAMAGED_IMAGE)
        error_append(error, "; check the disk in the guest, stop the VM and try again");
    return ok;
}
