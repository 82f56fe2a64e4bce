#include "daemon/boot/settings.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/backends.h"
#include "daemon/boot/network.h"
#include "daemon/boot/profile.h"
#include "daemon/boot/seed.h"
#include "devices/block/format.h"
#include "devices/net/rules.h"
#include "vmm/engine.h"
#include "vmm/x86/model.h"

/* A setting with none of these traits can change while the VM is stopped. */
enum {
    ANY_TIME = 1 << 0,  /* can change in every state */
    PERMANENT = 1 << 1, /* given when the VM is created, and never again */
    SECRET = 1 << 2,    /* not shown */
};

enum { MEBIBYTE = 1 << 20, MAX_CPU_FEATURES = 64 };

#define CONTROLLER "controller", FIELD_CHOICE, .choices = "nvme, scsi, sata"
#define CACHE "cache", FIELD_BOOLEAN, .fallback = "false"

static const struct field disk_fields[] = {
    {"file", FIELD_PATH, .required = true},
    {CONTROLLER},
    {CACHE},
    {"format", FIELD_CHOICE, .choices = FORMAT_CHOICES},
    {"readonly", FIELD_BOOLEAN, .fallback = "false"},
    {"cdrom", FIELD_BOOLEAN, .traits = 0},
    {0},
};

/* Each setting is declared here. docs/internals/extending.md lists the other steps of adding one,
 * which tests check against this table. */
const struct field settings_fields[] = {
    {"cpus", FIELD_INTEGER, .min = 1, .max = ENGINE_MAX_CPUS, .fallback = "1"},
    {"memory", FIELD_SIZE, .min = MACHINE_MIN_MEMORY, .max = MACHINE_MAX_MEMORY,
     .fallback = "1073741824"},
    {"engine", FIELD_CHOICE, .choices = "auto, whp, kvm, soft", .fallback = "\"auto\""},
    {"cpu_features", FIELD_BOOLEAN, .map = MAX_CPU_FEATURES},
    {"image", FIELD_NAME_OR_PATH, .traits = PERMANENT},
    {CONTROLLER, .fallback = "\"nvme\""},
    {CACHE},
    {"disk_size", FIELD_SIZE, .min = MEBIBYTE, .max = BLOCK_SIZE_MAX},
    {"disks", FIELD_OBJECT, .members = disk_fields, .list = MACHINE_MAX_DISKS - 2},
    {"allow_backing", FIELD_PATH, .traits = 0},
    {"kernel", FIELD_PATH, .traits = 0},
    {"initrd", FIELD_PATH, .traits = 0},
    {"append", FIELD_TEXT, .max = MACHINE_MAX_APPEND - 1},
    {"firmware", FIELD_CHOICE, .choices = "bios, uefi"},
    {"gpu", FIELD_TEXT, .min = 1, .max = sizeof((struct machine_gpu *)0)->choice - 1},
    {"gpu_memory", FIELD_SIZE, .min = 16 * MEBIBYTE, .max = MACHINE_MAX_GPU_MEMORY},
    {"profile", FIELD_CHOICE, .choices = "linux, windows, macos", .fallback = "\"linux\""},
    {"keyboard", FIELD_BOOLEAN, .traits = 0},
    {"rtc", FIELD_CHOICE, .choices = "utc, local"},
    {"nic", FIELD_CHOICE, .choices = "virtio, e1000"},
    {"nic_slot", FIELD_INTEGER, .min = 1, .max = MACHINE_MAX_NIC_SLOT},
    {"mac", FIELD_TEXT, .min = 1, .max = 3 * MACHINE_MAC_SIZE - 1},
    {"smbios", FIELD_TEXT, .min = 1, .max = SMBIOS_NAME_SIZE - 1, .map = 16},
    {"smc_key", FIELD_TEXT, .max = 1024, .traits = SECRET},
    {"on_reboot", FIELD_CHOICE, .choices = "restart, stop", .fallback = "\"restart\""},
    {"user_data", FIELD_TEXT, .max = SEED_MAX_USER_DATA, .traits = PERMANENT | SECRET},
    {"user_data_base64", FIELD_TEXT, .max = SEED_MAX_USER_DATA * 3 / 2,
     .traits = PERMANENT | SECRET},
    {"ssh_keys", FIELD_TEXT, .max = 65536, .list = 64, .traits = PERMANENT},
    {"cloud_init", FIELD_BOOLEAN, .traits = 0},
    {"network", FIELD_CHOICE, .choices = "nat, none", .fallback = "\"nat\""},
    {"publish", FIELD_OBJECT, .members = publish_fields, .list = MACHINE_MAX_FORWARDS,
     .is_privileged = true, .traits = ANY_TIME},
    {"allow_host", FIELD_INTEGER, .min = 1, .max = 65535, .list = MACHINE_MAX_HOST_PORTS,
     .is_privileged = true, .traits = ANY_TIME},
    {"allow_net", FIELD_TEXT, .min = 1, .max = RULE_TEXT_MAX, .list = RULES_MAX,
     .traits = ANY_TIME},
    {"join", FIELD_OBJECT, .members = join_fields, .list = MACHINE_MAX_NETWORKS,
     .traits = ANY_TIME},
    {"idle_save", FIELD_DURATION, .min = 1, .max = TEN_YEARS, .traits = ANY_TIME},
    {"shares", FIELD_OBJECT, .members = share_fields, .list = MACHINE_MAX_SHARES,
     .traits = ANY_TIME},
    {"volumes", FIELD_OBJECT, .members = volume_fields, .list = MACHINE_MAX_SHARES,
     .traits = ANY_TIME},
    {"labels", FIELD_TEXT, .max = 4096, .map = 256, .traits = ANY_TIME},
    {"autostart", FIELD_BOOLEAN, .traits = ANY_TIME},
    {"ttl", FIELD_DURATION, .min = 1, .max = TEN_YEARS, .traits = ANY_TIME},
    {0},
};

json_t *settings_create(json_t *given, struct error *error)
{
    profile_add_defaults(given);
    return fields_apply(settings_fields, NULL, given, error);
}

json_t *settings_change(json_t *settings, json_t *changes, struct error *error)
{
    json_t *changed = fields_apply(settings_fields, settings, changes, error);
    for (const struct field *field = settings_fields; changed && field->name; field++) {
        json_t *before = json_object_get(settings, field->name);
        json_t *after = json_object_get(changed, field->name);
        if (field->traits & PERMANENT && (before || after) && !json_equal(before, after)) {
            error_set(error, ERR_INVALID_FIELD, "%s cannot be changed; create another VM instead",
                      field->name);
            json_decref(changed);
            return NULL;
        }
    }
    return changed;
}

bool settings_need_stopped(json_t *changes)
{
    for (const struct field *field = settings_fields; field->name; field++) {
        if (!(field->traits & ANY_TIME) && json_object_get(changes, field->name))
            return true;
    }
    return false;
}

static json_t *settings_without(json_t *settings, unsigned traits)
{
    json_t *kept = json_object();
    for (const struct field *field = settings_fields; field->name; field++)
        if (!(field->traits & traits) && json_object_get(settings, field->name))
            json_object_set_new(kept, field->name,
                                json_deep_copy(json_object_get(settings, field->name)));
    return kept;
}

json_t *settings_of_machine(json_t *settings)
{
    return settings_without(settings, ANY_TIME | PERMANENT);
}

json_t *settings_of_boot(json_t *settings)
{
    return settings_without(settings, ANY_TIME);
}

json_t *settings_revert(json_t *present, json_t *snapshot)
{
    json_t *settings = json_deep_copy(present);
    for (const struct field *field = settings_fields; field->name; field++)
        if (!(field->traits & (ANY_TIME | PERMANENT)))
            json_object_del(settings, field->name);
    json_object_update_new(settings, settings_of_machine(snapshot));
    if (strcmp(text_member(settings, "network", ""), "none") == 0) {
        json_object_del(settings, "publish");
        json_object_del(settings, "allow_host");
        json_object_del(settings, "allow_net");
    }
    return settings;
}

void settings_describe(json_t *settings, json_t *description)
{
    for (const struct field *field = settings_fields; field->name; field++) {
        json_t *value = json_object_get(settings, field->name);
        if (value && !(field->traits & SECRET))
            json_object_set(description, field->name, value);
    }
}

static bool cpu_features_configure(json_t *features, struct machine_config *config,
                                   struct error *error)
{
    struct x86_switch switches[MAX_CPU_FEATURES];
    size_t count = 0, used = 0;
    for (void *at = json_object_iter(features); at && count < MAX_CPU_FEATURES;
         at = json_object_iter_next(features, at)) {
        struct x86_switch *next = &switches[count++];
        *next =
            (struct x86_switch){json_object_iter_key(at), json_is_true(json_object_iter_value(at))};
        used += (size_t)snprintf(config->cpu_features + used, sizeof config->cpu_features - used,
                                 "%s%s=%s", used ? "," : "", next->name, next->on ? "on" : "off");
        if (used >= sizeof config->cpu_features)
            return error_set(error, ERR_INVALID_FIELD,
                             "cpu_features is too long; start from a level such as x86-64-v3");
    }
    struct x86_model model;
    return x86_model_init(&model, config->cpus, switches, count, error);
}

bool settings_suit_firmware(const json_t *settings, const char *kind, struct error *error)
{
    enum { UEFI_MIN_MEBIBYTES = 128 }; /* with too little, OVMF hangs without a word */
    static const char *const names[] = {"kernel", "initrd", "append"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (json_object_get(settings, names[i]))
            return error_set(error, ERR_INVALID_FIELD,
                             "%s is for booting a kernel directly, and the VM boots through %s",
                             names[i], kind);
    }
    return strcmp(kind, "uefi") != 0 ||
           member_number(settings, "memory") >= UEFI_MIN_MEBIBYTES * MEBIBYTE ||
           error_set(error, ERR_INVALID_FIELD, "memory must be at least %dM for uefi",
                     UEFI_MIN_MEBIBYTES);
}

bool settings_have_gpu(const json_t *settings)
{
    return strcmp(text_member(settings, "gpu", "none"), "none") != 0;
}

static bool gpu_configure(json_t *settings, struct machine_gpu *gpu, struct error *error)
{
    const char *choice = text_member(settings, "gpu", "none");
    gpu->enabled = settings_have_gpu(settings);
    gpu->memory = (uint64_t)member_number(settings, "gpu_memory");
    snprintf(gpu->choice, sizeof gpu->choice, "%s", strcmp(choice, "auto") ? choice : "");
    return !gpu->memory || json_object_get(settings, "gpu") ||
           error_set(error, ERR_INVALID_FIELD, "gpu_memory limits a GPU, so it needs gpu");
}

bool settings_configure(json_t *settings, struct machine_config *config, struct error *error)
{
    config->cpus = (unsigned)member_number(settings, "cpus");
    config->memory = (uint64_t)member_number(settings, "memory");
    config->stop_on_reboot = strcmp(text_member(settings, "on_reboot", ""), "stop") == 0;
    snprintf(config->engine, sizeof config->engine, "%s", text_member(settings, "engine", "auto"));
    const char *firmware = text_member(settings, "firmware", NULL);
    if (firmware && !settings_suit_firmware(settings, firmware, error))
        return false;
    if (config->memory % MEBIBYTE)
        return error_set(error, ERR_INVALID_FIELD, "memory must be a whole number of mebibytes");
    if (member_number(settings, "disk_size") && !json_object_get(settings, "image"))
        return error_set(error, ERR_INVALID_FIELD,
                         "disk_size grows the boot disk, so it needs image");
    return profile_configure(settings, config, error) &&
           gpu_configure(settings, &config->gpu, error) &&
           cpu_features_configure(json_object_get(settings, "cpu_features"), config, error);
}
