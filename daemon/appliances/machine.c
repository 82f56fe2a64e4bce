/* Finds Berth's counterparts for the parts of another program's machine. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/appliances/internal.h"
#include "vmm/engine.h"

enum { NOTES_MAX = 100, NOTE_SIZE = 512, MEBIBYTE = 1 << 20, MAC_DIGITS = 12 };

bool text_contains(const char *text, const char *word)
{
    for (; *text; text++)
        if (strncasecmp(text, word, strlen(word)) == 0)
            return true;
    return false;
}

void appliance_note(struct appliance *appliance, const char *format, ...)
{
    char note[NOTE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    for (char *at = note; *at; at++) /* it goes to a terminal */
        if (iscntrl((unsigned char)*at))
            *at = ' ';
    size_t count = json_array_size(appliance->notes);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(item_text(appliance->notes, i), note))
            return;
    if (count <= NOTES_MAX)
        json_array_append_new(appliance->notes,
                              text_from(count < NOTES_MAX ? note : "more was left out"));
}

void appliance_set(struct appliance *appliance, const char *setting, json_t *value)
{
    json_object_set_new(appliance->settings, setting, value);
}

static bool is_plain(char letter)
{
    return letter > 0 && isalnum(letter);
}

void appliance_set_name(struct appliance *appliance, const char *text)
{
    char name[NAME_LIMIT + 1];
    size_t length = 0;
    for (; *text && length < NAME_LIMIT; text++) {
        if (is_plain(*text))
            name[length++] = *text;
        else if (length && is_plain(name[length - 1]))
            name[length++] = strchr("._", *text) ? *text : '-';
    }
    length -= length && !is_plain(name[length - 1]);
    if (length)
        snprintf(appliance->name, sizeof appliance->name, "%.*s", (int)length, name);
}

static bool has_profile(const struct appliance *appliance, const char *profile)
{
    return strcmp(text_member(appliance->settings, "profile", "linux"), profile) == 0;
}

/* VMware's names are like "winXPProGuest" and "darwin19_64Guest". */
void appliance_set_system(struct appliance *appliance, const char *system)
{
    if (text_contains(system, "macos") || text_contains(system, "darwin")) {
        appliance_set(appliance, "profile", json_string("macos"));
        appliance_note(appliance, "macOS: it needs a boot loader and a PS/2 driver of your own");
    } else if (text_contains(system, "windows") || !strncasecmp(system, "win", 3)) {
        appliance_set(appliance, "profile", json_string("windows"));
    }
}

void appliance_set_size(struct appliance *appliance, int64_t cpus, int64_t memory)
{
    if (cpus > ENGINE_MAX_CPUS)
        appliance_note(appliance, "%lld CPUs: it has %d", (long long)cpus, ENGINE_MAX_CPUS);
    if (memory > (int64_t)MACHINE_MAX_MEMORY)
        appliance_note(appliance, "%lld GiB of memory: it has %d", (long long)(memory >> 30),
                       (int)(MACHINE_MAX_MEMORY >> 30));
    cpus = cpus < ENGINE_MAX_CPUS ? cpus : ENGINE_MAX_CPUS;
    memory = memory < (int64_t)MACHINE_MAX_MEMORY ? memory : (int64_t)MACHINE_MAX_MEMORY;
    if (cpus > 0)
        appliance_set(appliance, "cpus", json_integer(cpus));
    if (memory > 0)
        appliance_set(appliance, "memory",
                      json_integer((memory + MEBIBYTE - 1) / MEBIBYTE * MEBIBYTE));
}

static void mac_set(struct appliance *appliance, const char *given)
{
    char text[MAC_DIGITS / 2 * 3];
    size_t length = 0;
    for (const char *at = given; *at && length < sizeof text - 1; at++) {
        if (!isxdigit((unsigned char)*at))
            continue;
        if (length % 3 == 2)
            text[length++] = ':';
        text[length++] = (char)tolower(*at);
    }
    text[length] = '\0';
    uint8_t mac[MAC_DIGITS / 2];
    if (machine_mac_parse(text, mac))
        appliance_set(appliance, "mac", json_string(text));
    else if (*given)
        appliance_note(appliance, "the MAC address %.40s: it is invalid, so the card has a new one",
                       given);
}

void appliance_set_card(struct appliance *appliance, const char *model, const char *mac)
{
    bool is_virtio = text_contains(model, "virtio") && has_profile(appliance, "linux");
    bool is_intel = !*model || !strcasecmp(model, "e1000") || !strncmp(model, "8254", 4);
    if (!is_virtio && !is_intel)
        appliance_note(appliance, "the network card %.40s: it is an Intel e1000", model);
    appliance_set(appliance, "network", json_string("nat"));
    appliance_set(appliance, "nic", json_string(is_virtio ? "virtio" : "e1000"));
    mac_set(appliance, mac);
}

void appliance_add_port(struct appliance *appliance, const char *protocol, int64_t host_port,
                        int64_t guest_port)
{
    json_array_append_new(member_array(appliance->settings, "publish"),
                          json_pack("{ss sI sI}", "protocol", protocol, "host_port",
                                    (json_int_t)host_port, "guest_port", (json_int_t)guest_port));
}

/* Whatever a guest was installed on, it is most likely to have a driver for SATA. */
static const char *controller_for(struct appliance *appliance, struct disk_place place)
{
    static const char *const names[] = {
        [BUS_IDE] = "IDE", [BUS_SCSI] = "SCSI", [BUS_VIRTIO] = "virtio", [BUS_USB] = "USB"};
    if (place.bus == BUS_SATA || place.is_cdrom)
        return "sata";
    if (place.bus == BUS_NVME)
        return "nvme";
    if (place.bus == BUS_VIRTIO && has_profile(appliance, "linux"))
        return "scsi";
    appliance_note(appliance, "the %s controller: its disks are on SATA%s", names[place.bus],
                   has_profile(appliance, "windows")
                       ? ", and Windows may have to start in safe mode once"
                       : "");
    return "sata";
}

struct appliance_disk *appliance_add_disk(struct appliance *appliance, struct disk_place place,
                                          struct error *error)
{
    if (appliance->disk_count == APPLIANCE_MAX_DISKS) {
        error_set(error, ERR_TOO_LARGE, "it has more than %d disks", APPLIANCE_MAX_DISKS);
        return NULL;
    }
    struct appliance_disk *disk = &appliance->disks[appliance->disk_count];
    uint64_t order = (uint64_t)place.is_cdrom << 9 | place.is_unbootable << 8 | place.bus;
    order = (order << 16 | place.controller) << 16 | place.port;
    *disk = (struct appliance_disk){.controller = controller_for(appliance, place),
                                    .is_cdrom = place.is_cdrom,
                                    .order = order << 8 | appliance->disk_count};
    appliance->disk_count++;
    return disk;
}
