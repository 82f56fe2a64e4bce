/* The Open Virtualization Format, versions 0.9 to 2. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/appliances/internal.h"
#include "daemon/appliances/ovf.h"
#include "daemon/images/download.h"

enum { ITEMS_MAX = 1024 };

struct ovf {
    struct media media;
    struct appliance *appliance;
    const struct xml *root, *disks, *system, *hardware;
    const char *configuration; /* the one to take, if it offers several */
};

/* Version 0.9 has <Section> and <Content>, with a type. */
static bool is_kind(const struct xml *element, const char *kind)
{
    char type[64];
    snprintf(type, sizeof type, "ovf:%s_Type", kind);
    return !strcmp(element->name, kind) || xml_has(element, "type", type);
}

static const struct xml *section_of(const struct xml *parent, const char *kind)
{
    const struct xml *element = parent->first;
    while (element && !is_kind(element, kind))
        element = element->next;
    return element;
}

static const struct xml *child_with(const struct xml *parent, const char *name,
                                    const char *attribute, const char *value)
{
    xml_foreach (child, parent, name)
        if (*value && !strcmp(xml_attribute(child, attribute), value))
            return child;
    return NULL;
}

/* Units are like "byte * 2^20" or "MegaBytes". Returns 0 if they are unknown. */
static int64_t bytes_of(int64_t count, const char *units, unsigned shift)
{
    static const char *const prefixes[] = {"byte", "k", "m", "g", "t"};
    bool is_known = !*units;
    for (unsigned i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        if (!strncasecmp(units, prefixes[i], strlen(prefixes[i]))) {
            shift = 10 * i;
            is_known = true;
        }
    }
    const char *power = strstr(units, "2^");
    if (power)
        shift += (unsigned)strtoul(power + 2, NULL, 10);
    if (!is_known || (!power && strchr(units, '*')) || shift > 50 || count > INT64_MAX >> shift)
        return 0;
    return count << shift;
}

/* A reference should be a URI, but VirtualBox writes the name as it is. */
static bool file_find(struct ovf *ovf, const char *id, struct path *path, struct error *error)
{
    const struct xml *file = child_with(xml_find(ovf->root, "References"), "File", "id", id);
    const char *name = xml_attribute(file, "href");
    if (!*name)
        return error_set(error, ERR_INVALID_FILE, "it lists no file with the id \"%.100s\"", id);
    if (strstr(name, "://"))
        return error_set(error, ERR_BACKING_NOT_ALLOWED,
                         "it names %.300s; put that file beside it, and shorten the name", name);
    if (*xml_attribute(file, "chunkSize"))
        return error_set(error, ERR_UNSUPPORTED_IMAGE,
                         "%.200s is in chunks; join them, and remove chunkSize from the OVF", name);
    struct path plain = url_unescape(name);
    return appliance_find_file(ovf->appliance, name, path, error) ||
           (strcmp(name, plain.text) != 0 &&
            appliance_find_file(ovf->appliance, plain.text, path, error));
}

static bool disk_find(struct ovf *ovf, const struct xml *entry, struct appliance_disk *disk,
                      struct error *error)
{
    if (!entry)
        return error_set(error, ERR_INVALID_FILE, "the VM has a disk that is not listed");
    if (*xml_attribute(entry, "parentRef"))
        return error_set(error, ERR_UNSUPPORTED_IMAGE, "it has a delta disk; export the VM whole");
    if (*xml_attribute(entry, "fileRef"))
        return file_find(ovf, xml_attribute(entry, "fileRef"), &disk->file, error);
    disk->blank_size = (uint64_t)bytes_of(xml_number(xml_attribute(entry, "capacity"), 0),
                                          xml_attribute(entry, "capacityAllocationUnits"), 0);
    return (disk->blank_size && disk->blank_size <= BLOCK_SIZE_MAX) ||
           error_set(error, ERR_INVALID_FILE, "a blank disk has no size up to 64 TiB");
}

static const struct xml *disk_with_uuid(const struct ovf *ovf, const char *uuid)
{
    xml_foreach (entry, ovf->disks, "Disk")
        if (*uuid && !strcmp(block_id_of_text(xml_attribute(entry, "uuid")).text, uuid))
            return entry;
    return NULL;
}

static bool medium_find(struct media *media, const char *uuid, struct appliance_disk *disk,
                        struct error *error)
{
    struct ovf *ovf = (struct ovf *)media;
    return disk_find(ovf, disk_with_uuid(ovf, uuid), disk, error);
}

static enum ovf_resource resource_of(const struct xml *item)
{
    return (enum ovf_resource)(uint16_t)xml_number(xml_text(item, "ResourceType"), 0);
}

/* An item with a bound only gives the range of another. */
static bool is_item(const struct ovf *ovf, const struct xml *item)
{
    const char *list = xml_attribute(item, "configuration");
    bool is_chosen = !*list;
    for (size_t length; *(list += strspn(list, " ")); list += length) {
        length = strcspn(list, " ");
        is_chosen |= !strncmp(list, ovf->configuration, length) && !ovf->configuration[length];
    }
    return resource_of(item) && is_chosen && !xml_has(item, "bound", "min") &&
           !xml_has(item, "bound", "max");
}

static struct disk_place place_of(const struct ovf *ovf, const struct xml *item)
{
    const char *parent = xml_text(item, "Parent");
    struct disk_place place = {BUS_SATA, 0,
                               (uint16_t)xml_number(xml_text(item, "AddressOnParent"), 0),
                               .is_cdrom = resource_of(item) != OVF_DISK};
    const struct xml *controller = *parent ? ovf->hardware->first : NULL;
    for (; controller && strcmp(xml_text(controller, "InstanceID"), parent) != 0 &&
           strcmp(xml_text(controller, "InstanceId"), parent) != 0;
         controller = controller->next)
        place.controller++;
    const char *kind = xml_text(controller, "ResourceSubType");
    if (text_contains(kind, "nvme"))
        place.bus = BUS_NVME;
    else if (text_contains(kind, "virtio"))
        place.bus = BUS_VIRTIO;
    else if (resource_of(controller) == OVF_IDE)
        place.bus = BUS_IDE;
    else if (resource_of(controller) == OVF_SCSI)
        place.bus = BUS_SCSI;
    return place;
}

/* It is like "ovf:/disk/ID" or "ovf:/file/ID". Gives "" for another kind. */
static const char *resource_id(const struct xml *item, const char *kind)
{
    const char *at = strstr(xml_text(item, "HostResource"), kind);
    return at ? at + strlen(kind) : "";
}

static bool drive_read(struct ovf *ovf, const struct xml *item, struct error *error)
{
    const char *file_id = resource_id(item, "file/"), *disk_id = resource_id(item, "disk/");
    if (resource_of(item) != OVF_DISK && !*file_id && !*disk_id)
        return true;
    struct appliance_disk *disk = appliance_add_disk(ovf->appliance, place_of(ovf, item), error);
    if (!disk)
        return false;
    return *file_id
               ? file_find(ovf, file_id, &disk->file, error)
               : disk_find(ovf, child_with(ovf->disks, "Disk", "diskId", disk_id), disk, error);
}

static void card_read(struct appliance *appliance, const struct xml *item)
{
    const char *network = xml_text(item, "Connection");
    bool is_closed = text_contains(network, "internal") || text_contains(network, "hostonly");
    if (is_closed || json_object_get(appliance->settings, "nic")) {
        appliance_note(appliance,
                       "the card on %.100s: left out; `berth set --join` connects VMs, and "
                       "`--publish` the host",
                       network);
        return;
    }
    appliance_set_card(appliance, xml_text(item, "ResourceSubType"), xml_text(item, "Address"));
    if (strcasecmp(network, "NAT") != 0)
        appliance_note(appliance,
                       "the card on %.100s: it is behind the NAT; `berth set --publish` "
                       "opens its ports",
                       network);
}

static bool item_read(struct ovf *ovf, const struct xml *item, struct error *error)
{
    int64_t quantity = xml_number(xml_text(item, "VirtualQuantity"), 0), bytes;
    switch (resource_of(item)) {
    case OVF_CPU: appliance_set_size(ovf->appliance, quantity, 0); return true;
    case OVF_MEMORY:
        bytes = bytes_of(quantity, xml_text(item, "AllocationUnits"), 20);
        appliance_set_size(ovf->appliance, 0, bytes);
        return bytes || error_set(error, ERR_INVALID_FILE, "the size of its memory cannot be read");
    case OVF_ETHERNET: card_read(ovf->appliance, item); return true;
    case OVF_CD:
    case OVF_DVD:
    case OVF_DISK: return drive_read(ovf, item, error);
    case OVF_IDE:
    case OVF_SCSI:
    case OVF_OTHER_STORAGE:
    case OVF_GRAPHICS:
    case OVF_NVRAM: return true;
    default:
        appliance_note(ovf->appliance, "the device \"%.100s\": left out",
                       xml_text(item, xml_find(item, "ElementName") ? "ElementName" : "Caption"));
        return true;
    }
}

static bool items_read(struct ovf *ovf, struct error *error)
{
    struct appliance *appliance = ovf->appliance;
    const struct xml *system = section_of(ovf->system, "OperatingSystemSection");
    appliance_set_name(appliance, xml_attribute(ovf->system, "id"));
    appliance_set_name(appliance, xml_text(ovf->system, "Name"));
    appliance_set_system(appliance, *xml_attribute(system, "osType")
                                        ? xml_attribute(system, "osType")
                                        : xml_text(system, "Description"));
    /* VMware states the firmware. Without that, the first start picks it from the disk, but the
     * windows profile would pick UEFI, which VMware would have stated. */
    const struct xml *firmware = child_with(ovf->hardware, "Config", "key", "firmware");
    if (firmware || !strcmp(text_member(appliance->settings, "profile", ""), "windows"))
        appliance_set(appliance, "firmware",
                      json_string(xml_has(firmware, "value", "efi") ? "uefi" : "bios"));
    unsigned count = 0;
    for (const struct xml *item = ovf->hardware->first; item; item = item->next) {
        if (++count > ITEMS_MAX)
            return error_set(error, ERR_TOO_LARGE, "it has more than %d devices", ITEMS_MAX);
        if (is_item(ovf, item) && !item_read(ovf, item, error))
            return false;
    }
    return true;
}

static bool variables_find(struct ovf *ovf, struct error *error)
{
    struct path path;
    const struct xml *item = xml_find(ovf->hardware, "Item");
    while (item && resource_of(item) != OVF_NVRAM)
        item = xml_next(item);
    if (!*resource_id(item, "file/"))
        return true;
    if (!file_find(ovf, resource_id(item, "file/"), &path, error))
        return false;
    appliance_set_variables(ovf->appliance, path.text);
    return true;
}

static void sections_note(const struct ovf *ovf)
{
    if (section_of(ovf->system, "EulaSection"))
        appliance_note(ovf->appliance, "its licence: not shown; the .ovf file has the text");
    const struct xml *product = section_of(ovf->system, "ProductSection");
    if (xml_find(product, "Property"))
        appliance_note(ovf->appliance, "its OVF properties: the guest does not get them");
    if (*ovf->configuration)
        appliance_note(ovf->appliance, "its other configurations: it has \"%.100s\"",
                       ovf->configuration);
}

static const struct xml *system_find(const struct xml *root, struct error *error)
{
    const struct xml *system = NULL;
    unsigned count = 0;
    for (const struct xml *element = root; element; element = xml_walk(element, root)) {
        if (is_kind(element, "VirtualSystem")) {
            system = element;
            count++;
        }
    }
    if (count == 1)
        return system;
    error_set(error, ERR_INVALID_FILE, "it describes %u VMs, and Berth takes one", count);
    return NULL;
}

/* VirtualBox adds its own settings, which say more. They know a disk by its UUID. */
bool ovf_read(struct appliance *appliance, const struct xml *root, struct error *error)
{
    const struct xml *options = section_of(root, "DeploymentOptionSection");
    const struct xml *option = child_with(options, "Configuration", "default", "true")
                                   ?: xml_find(options, "Configuration");
    struct ovf ovf = {{medium_find},
                      appliance,
                      root,
                      section_of(root, "DiskSection"),
                      .configuration = xml_attribute(option, "id")};
    if (!(ovf.system = system_find(root, error)))
        return false;
    if (!(ovf.hardware = section_of(ovf.system, "VirtualHardwareSection")))
        return error_set(error, ERR_INVALID_FILE, "it describes no hardware");
    const struct xml *machine = xml_find(ovf.system, "Machine");
    bool ok = machine && *xml_attribute(xml_find(ovf.disks, "Disk"), "uuid")
                  ? vbox_read_machine(appliance, machine, &ovf.media, error)
                  : items_read(&ovf, error);
    sections_note(&ovf);
    return ok && variables_find(&ovf, error);
}
