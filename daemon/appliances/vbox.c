/* VirtualBox's settings. It leaves out what has its default. */
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/appliances/internal.h"

enum { DEFAULT_MEBIBYTES = 128, PROTOCOL_UDP = 0 };
enum { STORAGE_ELEMENTS_MAX = 512, NETWORK_ELEMENTS_MAX = 2 * MACHINE_MAX_FORWARDS };

/* Each version of the format has moved some parts. */
static const struct xml *part_of(const struct xml *machine, const char *path)
{
    const struct xml *hardware = xml_find(machine, "Hardware");
    return xml_find(hardware, path) ?: xml_find(xml_find(hardware, "Platform"), path)
        ?: xml_find(xml_find(machine, "Platform"), path) ?: xml_find(machine, path);
}

static bool is_on(const struct xml *element, const char *attribute)
{
    return xml_has(element, attribute, "true") || xml_has(element, attribute, "1");
}

static int64_t number_of(const struct xml *element, const char *attribute, int64_t fallback)
{
    int64_t number = xml_number(xml_attribute(element, attribute), fallback);
    return number < UINT32_MAX ? number : UINT32_MAX;
}

static void forward_read(struct appliance *appliance, const struct xml *rule)
{
    const char *protocol = number_of(rule, "proto", 1) == PROTOCOL_UDP ? "udp" : "tcp";
    const char *address = xml_attribute(rule, "hostip");
    int64_t port = number_of(rule, "hostport", 0);
    appliance_add_port(appliance, protocol, port, number_of(rule, "guestport", 0));
    if (strcmp(address, "127.0.0.1") != 0)
        appliance_note(appliance,
                       "the port %d/%s on %.40s: it is on 127.0.0.1 only; `berth set "
                       "--publish` changes that",
                       (int)port, protocol, *address ? address : "all addresses");
}

/* The higher, the better the adapter suits Berth's one card. A VM that VirtualBox kept from the
 * outside world must not get the NAT. */
static int adapter_rank(const struct xml *adapter)
{
    if (!is_on(adapter, "enabled") || xml_has(adapter, "cable", "false"))
        return 0;
    return xml_find(adapter, "NAT")
               ? 2
               : xml_find(adapter, "NATNetwork") || xml_find(adapter, "BridgedInterface");
}

static void card_read(struct appliance *appliance, const struct xml *adapter)
{
    /* Linux names a card after its PCI slot, and these are VirtualBox's. */
    static const int slots[] = {3, 8, 9, 10, 16, 17, 18, 19};
    int64_t index = number_of(adapter, "slot", 0);
    const char *model = xml_attribute(adapter, "type");
    appliance_set_card(appliance, *model ? model : "Am79C973",
                       xml_attribute(adapter, "MACAddress"));
    if (index < (int64_t)(sizeof slots / sizeof *slots))
        appliance_set(appliance, "nic_slot", json_integer(slots[index]));
    if (!xml_find(adapter, "NAT"))
        appliance_note(appliance,
                       "adapter %d, on a %s: it is behind the NAT; `berth set --publish` "
                       "opens its ports",
                       (int)index + 1, xml_find(adapter, "NATNetwork") ? "NAT network" : "bridge");
    if (is_on(xml_find(adapter, "NAT"), "localhost-reachable"))
        appliance_note(appliance,
                       "the host's loopback: closed; `berth set --allow-host` opens a port");
    xml_foreach (rule, adapter, "NAT/Forwarding")
        forward_read(appliance, rule);
}

static void network_read(struct appliance *appliance, const struct xml *network)
{
    const struct xml *best = NULL;
    xml_foreach (adapter, network, "Adapter")
        if (adapter_rank(adapter) > (best ? adapter_rank(best) : 0))
            best = adapter;
    if (best)
        card_read(appliance, best);
    xml_foreach (adapter, network, "Adapter")
        if (adapter != best && is_on(adapter, "enabled"))
            appliance_note(appliance,
                           "adapter %d: left out; `berth set --join` connects VMs, and "
                           "`--publish` the host",
                           (int)number_of(adapter, "slot", 0) + 1);
}

static enum disk_bus bus_of(const struct xml *controller)
{
    const char *type = xml_attribute(controller, "type");
    return !strcasecmp(type, "AHCI")                                   ? BUS_SATA
           : !strcasecmp(type, "NVMe")                                 ? BUS_NVME
           : !strcasecmp(type, "VirtioSCSI")                           ? BUS_VIRTIO
           : !strcasecmp(type, "USB")                                  ? BUS_USB
           : text_contains(type, "PIIX") || text_contains(type, "ICH") ? BUS_IDE
                                                                       : BUS_SCSI;
}

static bool device_read(struct appliance *appliance, const struct xml *device, struct media *media,
                        struct error *error)
{
    const char *uuid = xml_attribute(xml_find(device, "Image"), "uuid");
    struct disk_place place = {
        bus_of(device->parent), 0,
        (uint16_t)(2 * number_of(device, "port", 0) + number_of(device, "device", 0)),
        xml_has(device, "type", "DVD"), xml_has(device->parent, "Bootable", "false")};
    if (xml_find(device, "HostDrive"))
        appliance_note(appliance, "a drive of the host: left out");
    if (!*uuid)
        return true;
    if (xml_has(device, "type", "Floppy")) {
        appliance_note(appliance, "the floppy disk: left out");
        return true;
    }
    struct appliance_disk *disk = appliance_add_disk(appliance, place, error);
    if (!disk || media->find(media, block_id_of_text(uuid).text, disk, error))
        return disk;
    if (!place.is_cdrom || error->code == ERR_CHECKSUM_MISMATCH || error->code == ERR_TIMED_OUT)
        return false;
    appliance->disk_count--;
    appliance_note(appliance, "a CD-ROM whose file is not in the VM's folder: left out");
    return true;
}

static void extras_note(struct appliance *appliance, const struct xml *machine)
{
    static const struct {
        const char *path, *attribute, *note;
    } extras[] = {
        {"AudioAdapter", "enabled", "sound: left out"},
        {"USB/Controllers/Controller", "type", "USB: left out; it has a PS/2 keyboard and mouse"},
        {"USBController", "enabled", "USB: left out; it has a PS/2 keyboard and mouse"},
        {"TrustedPlatformModule", "type",
         "the TPM and Secure Boot: left out, so BitLocker asks for its recovery key"},
        {"Display", "accelerate3D", "3D acceleration: left out"},
        {"RemoteDisplay", "enabled", "the remote display: use `berth screenshot` and `berth keys`"},
        {"Clipboard", "mode", "the shared clipboard: left out"},
        {"UART/Port", "enabled", "serial ports: the first is `berth logs` and `berth console`"},
        {"LPT/Port", "enabled", "parallel ports: left out"},
        {"CPU/NestedHWVirt", "enabled", "nested virtualization: left out"},
        {"CPU", "executionCap", "the cap on its CPU time: left out"},
        {"HostPci/Devices/Device", "host", "PCI devices of the host: left out"},
        {"Autostart", "enabled", "autostart: off; `berth set --autostart on` turns it on"},
        {"Snapshot", "uuid", "snapshots: only the present state was imported"},
        {"", "stateFile", "the saved state: left out, so the guest boots as after a power cut"},
    };
    for (size_t i = 0; i < sizeof extras / sizeof *extras; i++) {
        const struct xml *part = *extras[i].path ? part_of(machine, extras[i].path) : machine;
        const char *attribute = extras[i].attribute;
        if (*xml_attribute(part, attribute) && !xml_has(part, attribute, "false") &&
            !xml_has(part, attribute, "None") && !xml_has(part, attribute, "Disabled"))
            appliance_note(appliance, "%s", extras[i].note);
    }
    xml_foreach (folder, part_of(machine, "SharedFolders"), "SharedFolder")
        appliance_note(appliance,
                       "the shared folder %.200s: left out; `berth set --share` mounts one "
                       "in a guest that has Berth's agent",
                       xml_attribute(folder, "hostPath"));
}

bool vbox_read_machine(struct appliance *appliance, const struct xml *machine, struct media *media,
                       struct error *error)
{
    const char *firmware = xml_attribute(part_of(machine, "Firmware"), "type");
    if (xml_has(part_of(machine, "Platform"), "architecture", "ARM"))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it is a VM for ARM, and Berth runs x86");
    if (xml_count(part_of(machine, "StorageControllers")) > STORAGE_ELEMENTS_MAX ||
        xml_count(part_of(machine, "Network")) > NETWORK_ELEMENTS_MAX)
        return error_set(error, ERR_TOO_LARGE,
                         "it has hundreds of drives, or thousands of network settings");
    appliance->id = block_id_of_text(xml_attribute(machine, "uuid"));
    appliance_set_name(appliance, xml_attribute(machine, "name"));
    appliance_set_system(appliance, xml_attribute(machine, "OSType"));
    appliance_set_size(appliance, number_of(part_of(machine, "CPU"), "count", 1),
                       number_of(part_of(machine, "Memory"), "RAMSize", DEFAULT_MEBIBYTES) << 20);
    appliance_set(appliance, "firmware",
                  json_string(text_contains(firmware, "EFI") ? "uefi" : "bios"));
    if (!strcasecmp(firmware, "EFI32"))
        appliance_note(appliance,
                       "32-bit UEFI: it has the 64-bit one, which needs another boot loader");
    bool is_utc = xml_has(part_of(machine, "RTC"), "localOrUTC", "UTC");
    appliance_set(appliance, "rtc", json_string(is_utc ? "utc" : "local"));
    network_read(appliance, part_of(machine, "Network"));
    xml_foreach (controller, part_of(machine, "StorageControllers"), "StorageController")
        xml_foreach (device, controller, "AttachedDevice")
            if (!device_read(appliance, device, media, error))
                return false;
    extras_note(appliance, machine);
    return true;
}

struct registry {
    struct media media;
    struct appliance *appliance;
    const struct xml *root;
};

static const struct xml *entry_find(const struct xml *root, const char *uuid)
{
    for (const struct xml *entry = root; entry; entry = xml_walk(entry, root))
        if (*uuid && !strcmp(block_id_of_text(xml_attribute(entry, "uuid")).text, uuid))
            return entry;
    return NULL;
}

/* Two disks of a VM may have the same name in different folders. */
static bool id_check(const char *path, const char *uuid, struct error *error)
{
    struct disk_file file;
    bool ok = disk_file_open(&file, path, NULL, error);
    disk_file_close(&file);
    const char *id = file.description.id.text;
    return ok && (!*id || !strcmp(id, uuid) ||
                  error_set(error, ERR_BACKING_NOT_ALLOWED,
                            "%s is not the disk with the id %s; give the folder that has it with "
                            "--allow-backing",
                            path, uuid));
}

/* A linked clone's disks are listed in its parent's settings, so only their ids find them. */
static bool entry_locate(struct appliance *appliance, const struct xml *entry, const char *uuid,
                         struct path *path, struct error *error)
{
    xml_foreach (property, entry, "Property")
        if (xml_has(property, "name", "CRYPT/KeyStore"))
            return error_set(error, ERR_UNSUPPORTED_IMAGE,
                             "a disk is encrypted; decrypt it with `VBoxManage encryptmedium`");
    if (!entry)
        return disk_folders_find_id(&appliance->folders, uuid, path, error);
    bool is_found = appliance_find_file(appliance, xml_attribute(entry, "location"), path, error);
    if (strcmp(entry->name, "HardDisk") != 0)
        return is_found;
    struct error also;
    if (!(is_found && id_check(path->text, uuid, error)) &&
        !disk_folders_find_id(&appliance->folders, uuid, path, &also))
        return false;
    json_object_set_new(appliance->folders.known, uuid, json_string_nocheck(path->text));
    return true;
}

/* A snapshot's disk is nested in the one that it was made on. */
static bool medium_find(struct media *media, const char *uuid, struct appliance_disk *disk,
                        struct error *error)
{
    const struct registry *registry = (struct registry *)media;
    const struct xml *entry = entry_find(registry->root, uuid);
    if (!entry && disk->is_cdrom)
        return error_set(error, ERR_FILE_NOT_FOUND, "it does not list a CD-ROM's file");
    bool ok = entry_locate(registry->appliance, entry, uuid, &disk->file, error);
    while (ok && entry && !strcmp((entry = entry->parent)->name, "HardDisk")) {
        struct path parent;
        ok = entry_locate(registry->appliance, entry,
                          block_id_of_text(xml_attribute(entry, "uuid")).text, &parent, error);
    }
    return ok;
}

/* By default the file is named like the settings. */
static void variables_find(struct appliance *appliance, const struct xml *machine)
{
    const struct xml *element = part_of(machine, "NVRAM") ?: part_of(machine, "BIOS/NVRAM");
    struct path name = path_of(xml_attribute(element, "path")), path;
    const char *leaf = path_leaf(appliance->description.text);
    struct error missing; /* the variables are then noted as missing */
    if (!*name.text && strrchr(leaf, '.'))
        snprintf(name.text, sizeof name.text, "%.*s.nvram", (int)(strrchr(leaf, '.') - leaf), leaf);
    if (appliance_find_file(appliance, name.text, &path, &missing))
        appliance_set_variables(appliance, path.text);
}

bool vbox_read(struct appliance *appliance, const struct xml *root, struct error *error)
{
    const struct xml *machine = xml_find(root, "Machine");
    if (xml_find(root, "MachineEncrypted"))
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "it is encrypted; decrypt it with `VBoxManage encryptvm`");
    if (!machine)
        return error_set(error, ERR_INVALID_FILE,
                         "it describes no machine; give a VM's .vbox file");
    struct registry registry = {{medium_find}, appliance, xml_find(machine, "MediaRegistry")};
    if (!vbox_read_machine(appliance, machine, &registry.media, error))
        return false;
    if (!strcmp(text_member(appliance->settings, "firmware", ""), "uefi"))
        variables_find(appliance, machine);
    return true;
}
