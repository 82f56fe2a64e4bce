/* Vagrant boxes. One for VirtualBox is an OVF with a few more files. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/internal.h"
#include "daemon/images/packed.h"

enum { METADATA_LIMIT = 1 << 20, SSH_PORT = 22 };

static json_t *metadata_load(const char *path, struct error *error)
{
    size_t size;
    char *text = file_load(path, METADATA_LIMIT, &size, error);
    if (!text)
        return NULL;
    json_error_t fault;
    json_t *metadata = json_loads(text + strspn(text, "\xef\xbb\xbf"), 0, &fault);
    free(text);
    if (!metadata)
        error_set(error, ERR_INVALID_FILE, "%s, line %d: %s", path, fault.line, fault.text);
    return metadata;
}

static bool disks_read(struct appliance *appliance, json_t *metadata, struct error *error)
{
    const char *provider = text_member(metadata, "provider", "");
    const char *architecture = text_member(metadata, "architecture", "");
    bool has_virtio = !strcmp(provider, "libvirt") || !strcmp(provider, "qemu");
    json_t *disks = json_object_get(metadata, "disks");
    if (text_contains(architecture, "arm") || text_contains(architecture, "aarch"))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it is a box for ARM, and Berth runs x86");
    appliance_note(appliance, "a box for %.40s describes no machine: it has Berth's default one",
                   provider);
    appliance_set_card(appliance, has_virtio ? "virtio" : "", "");
    for (size_t i = 0; i < (json_array_size(disks) ?: 1); i++) {
        struct disk_place place = {has_virtio ? BUS_VIRTIO : BUS_SATA, .port = (uint16_t)i};
        struct appliance_disk *disk = appliance_add_disk(appliance, place, error);
        const char *name = text_member(json_array_get(disks, i), "path", NULL);
        if (!disk || !(name ? appliance_find_file(appliance, name, &disk->file, error)
                            : packed_find_disk(appliance->folder.text, &disk->file, error)))
            return false;
    }
    return true;
}

bool vagrant_read_disks(struct appliance *appliance, const char *path, struct error *error)
{
    appliance->description = path_of(path);
    json_t *metadata = metadata_load(path, error);
    bool ok = metadata && disks_read(appliance, metadata, error);
    json_decref(metadata);
    return ok;
}

/* Vagrant would forward a free port to SSH. */
void vagrant_complete(struct appliance *appliance)
{
    json_t *ports = json_object_get(appliance->settings, "publish");
    bool has_ssh = false;
    for (size_t i = 0; i < json_array_size(ports); i++)
        has_ssh |= member_number(json_array_get(ports, i), "guest_port") == SSH_PORT;
    if (!has_ssh && json_object_get(appliance->settings, "nic"))
        appliance_add_port(appliance, "tcp", 0, SSH_PORT);
    appliance_note(
        appliance,
        "the Vagrantfile: not run; log in as vagrant, on the port that `berth ls` shows");
}
