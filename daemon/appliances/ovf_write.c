/* Describes a VM as OVF 1.0, with VirtualBox's own settings for what that cannot say. No text needs
 * escaping, as names and addresses have been checked. All disks go on SATA, from which every
 * reader's firmware can boot. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/ova.h"
#include "daemon/appliances/ovf.h"
#include "daemon/boot/settings.h"

enum { TEXT_SIZE = (32 << 10) + 192 * MACHINE_MAX_FORWARDS };
enum { CONTROLLER_ID = 3, CARD_ID, NVRAM_ID, FIRST_DISK_ID };
enum { SYSTEM_LINUX_64 = 101, SYSTEM_OTHER_64 = 102 }; /* as CIM numbers them */

#define OVF "http://schemas.dmtf.org/ovf/envelope/1"
#define CIM "http://schemas.dmtf.org/wbem/wscim/1/cim-schema/2/CIM_"

struct text {
    const struct ova *ova;
    struct machine_config machine;
    bool has_card;
    size_t size;
    char bytes[TEXT_SIZE];
};

__attribute__((format(gnu_printf, 2, 3))) static void append(struct text *text, const char *format,
                                                             ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->bytes + text->size, sizeof text->bytes - text->size, format, arguments);
    va_end(arguments);
    text->size += strlen(text->bytes + text->size);
}

/* A disk's UUID is the VM's, with the disk's number at its end. VirtualBox gives the disks new ones
 * when it imports them. */
static struct block_id disk_uuid(const struct ova *ova, unsigned index)
{
    struct block_id id;
    snprintf(id.text, sizeof id.text, "%.28s%08x", ova->id, index + 1);
    return id;
}

static const char *system_name(const struct text *text)
{
    enum profile profile = profile_named(text->machine.profile);
    return profile == PROFILE_WINDOWS ? "Windows10_64"
           : profile == PROFILE_MACOS ? "MacOS_64"
                                      : "Linux26_64";
}

static void files_write(struct text *text, const uint64_t *sizes)
{
    const struct ova *ova = text->ova;
    append(text, "  <References>\n");
    if (ova->variables)
        append(text, "    <File ovf:id=\"nvram\" ovf:href=\"%s.nvram\"/>\n", ova->name);
    for (unsigned i = 0; i < ova->disk_count; i++)
        append(text,
               "    <File ovf:id=\"file%u\" ovf:href=\"%s-disk%u.vmdk\" ovf:size=\"%llu\"/>\n",
               i + 1, ova->name, i + 1, (unsigned long long)sizes[i]);
    append(text, "  </References>\n  <DiskSection>\n    <Info>Disks</Info>\n");
    for (unsigned i = 0; i < ova->disk_count; i++)
        append(text,
               "    <Disk ovf:diskId=\"disk%u\" ovf:fileRef=\"file%u\" ovf:capacity=\"%llu\" "
               "ovf:format=\"http://www.vmware.com/interfaces/specifications/vmdk.html"
               "#streamOptimized\" vbox:uuid=\"%s\"/>\n",
               i + 1, i + 1, (unsigned long long)ova->disks[i].size, disk_uuid(ova, i).text);
    append(text, "  </DiskSection>\n");
}

struct item {
    unsigned id, type;
    const char *name;
    const char *address, *place, *units, *connection, *resource, *parent, *subtype, *quantity;
};

/* The schema wants the elements in the order of the alphabet. */
static void item_write(struct text *text, struct item item)
{
    char id[16], type[16];
    snprintf(id, sizeof id, "%u", item.id);
    snprintf(type, sizeof type, "%u", item.type);
    const char *const elements[][2] = {
        {"Address", item.address},       {"AddressOnParent", item.place},
        {"AllocationUnits", item.units}, {"AutomaticAllocation", item.connection ? "true" : NULL},
        {"Connection", item.connection}, {"ElementName", item.name},
        {"HostResource", item.resource}, {"InstanceID", id},
        {"Parent", item.parent},         {"ResourceSubType", item.subtype},
        {"ResourceType", type},          {"VirtualQuantity", item.quantity},
    };
    append(text, "      <Item%s>\n", item.type == OVF_NVRAM ? " ovf:required=\"false\"" : "");
    for (size_t i = 0; i < sizeof elements / sizeof *elements; i++)
        if (elements[i][1])
            append(text, "        <rasd:%s>%s</rasd:%s>\n", elements[i][0], elements[i][1],
                   elements[i][0]);
    append(text, "      </Item>\n");
}

struct word {
    char text[32];
};

static struct word word_of(const char *prefix, uint64_t number)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%s%llu", prefix, (unsigned long long)number);
    return word;
}

static struct word mac_text(const struct text *text, const char *separator)
{
    uint8_t mac[MACHINE_MAC_SIZE];
    struct word word = {""};
    machine_config_mac(&text->machine, mac);
    for (size_t i = 0, used = 0; i < sizeof mac; i++)
        used += (size_t)snprintf(word.text + used, sizeof word.text - used, "%s%02X",
                                 i ? separator : "", mac[i]);
    return word;
}

static void hardware_write(struct text *text)
{
    const struct ova *ova = text->ova;
    append(text,
           "    <VirtualHardwareSection>\n"
           "      <Info>Hardware</Info>\n"
           "      <System>\n"
           "        <vssd:ElementName>Virtual Hardware Family</vssd:ElementName>\n"
           "        <vssd:InstanceID>0</vssd:InstanceID>\n"
           "        <vssd:VirtualSystemIdentifier>%s</vssd:VirtualSystemIdentifier>\n"
           "        <vssd:VirtualSystemType>vmx-13</vssd:VirtualSystemType>\n"
           "      </System>\n",
           ova->name);
    item_write(text,
               (struct item){1, OVF_CPU, "CPUs", .quantity = word_of("", text->machine.cpus).text});
    item_write(text, (struct item){2, OVF_MEMORY, "Memory", .units = "byte * 2^20",
                                   .quantity = word_of("", text->machine.memory >> 20).text});
    item_write(text, (struct item){CONTROLLER_ID, OVF_OTHER_STORAGE, "SATA", .address = "0",
                                   .subtype = "vmware.sata.ahci"});
    if (text->has_card)
        item_write(text, (struct item){CARD_ID, OVF_ETHERNET, "Ethernet",
                                       .address = mac_text(text, ":").text, .connection = "NAT",
                                       .subtype = "E1000"});
    if (ova->variables)
        item_write(text,
                   (struct item){NVRAM_ID, OVF_NVRAM, "NVRAM", .resource = "ovf:/file/nvram"});
    for (unsigned i = 0; i < ova->disk_count; i++)
        item_write(text, (struct item){FIRST_DISK_ID + i, OVF_DISK, word_of("Disk ", i + 1).text,
                                       .place = word_of("", i).text,
                                       .resource = word_of("ovf:/disk/disk", i + 1).text,
                                       .parent = word_of("", CONTROLLER_ID).text});
    append(text,
           "      <vmw:Config ovf:required=\"false\" vmw:key=\"firmware\" vmw:value=\"%s\"/>\n"
           "    </VirtualHardwareSection>\n",
           ova->has_uefi ? "efi" : "bios");
}

/* VirtualBox cannot choose a free port, so those that Berth would choose are left out. */
static void adapter_write(struct text *text)
{
    append(text,
           "        <Network>\n"
           "          <Adapter slot=\"0\" enabled=\"true\" MACAddress=\"%s\" cable=\"true\" "
           "type=\"%s\">\n"
           "            <NAT localhost-reachable=\"false\">\n",
           mac_text(text, "").text, machine_has_e1000(&text->machine) ? "82545EM" : "virtio");
    json_t *ports = json_object_get(text->ova->settings, "publish");
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_t *port = json_array_get(ports, i);
        if (member_number(port, "host_port"))
            append(text,
                   "              <Forwarding name=\"rule%u\" proto=\"%d\" hostip=\"127.0.0.1\" "
                   "hostport=\"%d\" guestport=\"%d\"/>\n",
                   (unsigned)i + 1, strcmp(text_member(port, "protocol", ""), "udp") != 0,
                   (int)member_number(port, "host_port"), (int)member_number(port, "guest_port"));
    }
    append(text, "            </NAT>\n          </Adapter>\n        </Network>\n");
}

static void virtualbox_write(struct text *text)
{
    const struct ova *ova = text->ova;
    append(text,
           "    <vbox:Machine ovf:required=\"false\" version=\"1.17-linux\" uuid=\"{%s}\" "
           "name=\"%s\" OSType=\"%s\">\n",
           ova->id, ova->name, system_name(text));
    append(text,
           "      <ovf:Info>Settings for VirtualBox</ovf:Info>\n"
           "      <Hardware>\n"
           "        <CPU count=\"%u\"><LongMode enabled=\"true\"/><PAE enabled=\"true\"/></CPU>\n"
           "        <Memory RAMSize=\"%u\"/>\n"
           "        <Firmware type=\"%s\"/>\n"
           "        <BIOS><IOAPIC enabled=\"true\"/></BIOS>\n"
           "        <RTC localOrUTC=\"%s\"/>\n",
           text->machine.cpus, (unsigned)(text->machine.memory >> 20),
           ova->has_uefi ? "EFI" : "BIOS",
           machine_has_local_time(&text->machine) ? "local" : "UTC");
    if (text->has_card)
        adapter_write(text);
    append(text,
           "        <StorageControllers>\n"
           "          <StorageController name=\"SATA\" type=\"AHCI\" PortCount=\"%u\">\n",
           ova->disk_count);
    for (unsigned i = 0; i < ova->disk_count; i++)
        append(text,
               "            <AttachedDevice type=\"HardDisk\" port=\"%u\" device=\"0\">\n"
               "              <Image uuid=\"{%s}\"/>\n"
               "            </AttachedDevice>\n",
               i, disk_uuid(ova, i).text);
    append(text, "          </StorageController>\n"
                 "        </StorageControllers>\n"
                 "      </Hardware>\n"
                 "    </vbox:Machine>\n");
}

static void envelope_write(struct text *text, const uint64_t *sizes)
{
    append(text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                 "<Envelope ovf:version=\"1.0\" xmlns=\"" OVF "\" xmlns:ovf=\"" OVF "\"\n"
                 "    xmlns:rasd=\"" CIM "ResourceAllocationSettingData\"\n"
                 "    xmlns:vssd=\"" CIM "VirtualSystemSettingData\"\n"
                 "    xmlns:vmw=\"http://www.vmware.com/schema/ovf\"\n"
                 "    xmlns:vbox=\"http://www.virtualbox.org/ovf/machine\">\n");
    files_write(text, sizes);
    if (text->has_card)
        append(text, "  <NetworkSection>\n"
                     "    <Info>Networks</Info>\n"
                     "    <Network ovf:name=\"NAT\"/>\n"
                     "  </NetworkSection>\n");
    append(text,
           "  <VirtualSystem ovf:id=\"%s\">\n"
           "    <Info>A virtual machine</Info>\n"
           "    <Name>%s</Name>\n"
           "    <OperatingSystemSection ovf:id=\"%d\">\n"
           "      <Info>The guest's system</Info>\n"
           "      <Description>%s</Description>\n"
           "    </OperatingSystemSection>\n",
           text->ova->name, text->ova->name,
           profile_named(text->machine.profile) == PROFILE_LINUX ? SYSTEM_LINUX_64
                                                                 : SYSTEM_OTHER_64,
           system_name(text));
    hardware_write(text);
    virtualbox_write(text);
    append(text, "  </VirtualSystem>\n</Envelope>\n");
}

bool ovf_write(const struct ova *ova, const uint64_t *file_sizes, const char *path,
               struct error *error)
{
    struct text *text = calloc(1, sizeof *text);
    if (!text)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    text->ova = ova;
    text->has_card = strcmp(text_member(ova->settings, "network", ""), "none") != 0;
    machine_config_init(&text->machine);
    snprintf(text->machine.uuid, sizeof text->machine.uuid, "%s", ova->id);
    bool ok = settings_configure(ova->settings, &text->machine, error);
    if (ok)
        envelope_write(text, file_sizes);
    ok = ok && file_replace(path, text->bytes, text->size, error);
    free(text);
    return ok;
}
