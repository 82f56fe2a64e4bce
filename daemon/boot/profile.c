#include "daemon/boot/profile.h"

#include <stdio.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/settings.h"

enum profile profile_of(const json_t *settings)
{
    return profile_named(text_member(settings, "profile", ""));
}

void profile_add_defaults(json_t *given)
{
    enum profile profile = profile_of(given);

    if (profile == PROFILE_WINDOWS || profile == PROFILE_MACOS)
        json_object_update_missing_new(given, json_pack("{si ss}", "cpus", 2, "memory", "4G"));
    if (profile == PROFILE_MACOS)
        json_object_update_missing_new(given, json_pack("{ss}", "controller", "sata"));
}

void profile_add_keyboard(json_t *settings, bool image_has_kernel)
{
    if (json_object_get(settings, "firmware") ||
        (!image_has_kernel && !json_object_get(settings, "kernel")))
        json_object_update_missing_new(settings, json_pack("{sb}", "keyboard", true));
}

static bool uses_scsi(const json_t *disk)
{
    return strcmp(text_member(disk, "controller", ""), "scsi") == 0;
}

static bool drivers_check(json_t *settings, const char *profile, struct error *error)
{
    json_t *disks = json_object_get(settings, "disks");
    bool gpu = settings_have_gpu(settings);
    bool scsi = uses_scsi(settings);

    for (size_t i = 0; i < json_array_size(disks); i++)
        scsi |= uses_scsi(json_array_get(disks, i));
    const char *what = scsi ? "the scsi controller; use nvme or sata" : gpu ? "gpu" : NULL;
    return !what ||
           error_set(error, ERR_INVALID_FIELD,
                     "the %s profile has no virtio devices, and so cannot have %s", profile, what);
}

static bool macos_check(json_t *settings, struct error *error)
{
    const char *key = text_member(settings, "smc_key", NULL);
    bool is_macos = profile_of(settings) == PROFILE_MACOS;

    if (key && !is_macos)
        return error_set(error, ERR_INVALID_FIELD, "smc_key is for the macos profile");
    if (key && strlen(key) != MACHINE_SMC_KEY_SIZE)
        return error_set(error, ERR_INVALID_FIELD, "smc_key must have %d bytes, not %u",
                         MACHINE_SMC_KEY_SIZE, (unsigned)strlen(key));
    return !is_macos || strcmp(text_member(settings, "firmware", ""), "bios") != 0 ||
           error_set(error, ERR_INVALID_FIELD, "the macos profile boots through uefi, not bios");
}

static bool names_configure(json_t *given, struct smbios_names *names, struct error *error)
{
    for (void *at = json_object_iter(given); at; at = json_object_iter_next(given, at)) {
        const char *key = json_object_iter_key(at);
        char *name = strcmp(key, "manufacturer") == 0 ? names->manufacturer
                     : strcmp(key, "product") == 0    ? names->product
                     : strcmp(key, "serial") == 0     ? names->serial
                     : strcmp(key, "board") == 0      ? names->board
                                                      : NULL;
        if (!name)
            return error_set(error, ERR_INVALID_FIELD,
                             "smbios takes manufacturer, product, serial or board, not \"%s\"",
                             key);
        snprintf(name, SMBIOS_NAME_SIZE, "%s", text_member(given, key, ""));
    }
    return true;
}

static bool card_configure(json_t *settings, struct machine_config *config, struct error *error)
{
    uint8_t mac[MACHINE_MAC_SIZE];

    snprintf(config->nic, sizeof config->nic, "%s", text_member(settings, "nic", ""));
    snprintf(config->mac, sizeof config->mac, "%s", text_member(settings, "mac", ""));
    config->nic_slot = (unsigned)member_number(settings, "nic_slot");
    return !*config->mac || machine_mac_parse(config->mac, mac) ||
           error_set(error, ERR_INVALID_FIELD,
                     "mac must be like 08:00:27:12:34:56, with an even first number");
}

bool profile_configure(json_t *settings, struct machine_config *config, struct error *error)
{
    bool is_linux = profile_of(settings) == PROFILE_LINUX;
    json_t *keyboard = json_object_get(settings, "keyboard");

    config->keyboard = keyboard ? json_is_true(keyboard) : !is_linux;
    snprintf(config->profile, sizeof config->profile, "%s", text_member(settings, "profile", ""));
    snprintf(config->smc_key, sizeof config->smc_key, "%s", text_member(settings, "smc_key", ""));
    snprintf(config->rtc, sizeof config->rtc, "%s", text_member(settings, "rtc", ""));
    if (!card_configure(settings, config, error))
        return false;
    if (!names_configure(json_object_get(settings, "smbios"), &config->smbios, error))
        return false;
    if (!is_linux && !drivers_check(settings, config->profile, error))
        return false;
    return macos_check(settings, error);
}
