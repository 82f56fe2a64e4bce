#include "daemon/store/record.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/service/json_file.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/drives.h"
#include "host/clock.h"

enum { MS_PER_S = 1000 };

static const char *const phase_names[] = {
    [PHASE_STOPPED] = "stopped",   [PHASE_STARTED] = "started", [PHASE_SAVED] = "saved",
    [PHASE_REMOVING] = "removing", [PHASE_BROKEN] = "broken",
};

static const char *const flag_keys[] = {
    [RECORD_DISKS_STALE] = "restack",  [RECORD_INCOMPLETE] = "is_unborn",
    [RECORD_NEW_COPY] = "is_new_copy", [RECORD_WARMING] = "is_warming",
    [RECORD_UNUSED] = "is_unused",
};

static json_t *uuid_create(void)
{
    uint8_t bytes[16];
    if (uv_random(NULL, NULL, bytes, sizeof bytes, 0, NULL) < 0)
        return NULL;
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    char text[37], *at = text;
    for (unsigned i = 0; i < sizeof bytes; i++)
        at += sprintf(at, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", bytes[i]);
    return json_string(text);
}

json_t *record_create(json_t *settings, const char *boot_id)
{
    json_t *record = json_pack("{si so* sI ss sO}", "version", RECORD_VERSION, "id", uuid_create(),
                               "created", (json_int_t)wall_clock_now(), "phase",
                               phase_names[PHASE_STOPPED], "settings", settings);
    record_renew_expiry(record, boot_id);
    return record;
}

/* The first version named no files: each had a fixed name. */
static void upgrade_from_version_1(json_t *record, const char *folder)
{
    json_object_set_new(record, "version", json_integer(RECORD_VERSION));
    if (drive_base(record, DRIVE_BOOT))
        json_object_set_new(record, "overlays",
                            json_pack("{s[s]}", DRIVE_BOOT, LAYER_FIRST_OVERLAY));
    bool was_restored = record_phase(record) == PHASE_STARTED &&
                        file_exists(path_join(folder, LAYER_SAVED_STATE).text);
    if (!was_restored && record_phase(record) != PHASE_SAVED)
        return;
    json_t *memory = json_array();
    for (unsigned i = 0; i < MACHINE_MAX_MEMORY_LAYERS; i++) {
        struct layer_name name = layer_name_numbered(LAYER_SAVED_MEMORY, i);
        if (i > 0 && !file_exists(path_join(folder, name.text).text))
            break;
        json_array_append_new(memory, json_string(name.text));
    }
    json_object_set_new(record, "state",
                        json_pack("{ss so}", "file", LAYER_SAVED_STATE, "memory", memory));
}

json_t *record_load(const char *folder)
{
    struct error error;
    struct path path = path_join(folder, RECORD_FILE);
    json_t *record = json_file_read(path.text, &error);
    if (json_is_object(record_settings(record))) {
        if (member_number(record, "version") == 1)
            upgrade_from_version_1(record, folder);
        return record;
    }
    if (record)
        error_set(&error, ERR_DAMAGED_RECORD, "%s is damaged: it has no settings", path.text);
    json_decref(record);
    return json_pack("{ss s{ss so}}", "phase", phase_names[PHASE_BROKEN], "reason", "code",
                     error_code_name(error.code), "message", text_from(error.message));
}

bool record_save(const char *folder, json_t *record, struct error *error)
{
    return json_file_write(path_join(folder, RECORD_FILE).text, record, error);
}

/* Consumes the value. NULL removes the member. */
static void member_set(json_t *record, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(record, key, value);
    else
        json_object_del(record, key);
}

const char *record_id(json_t *record)
{
    return text_member(record, "id", "");
}

void record_set_id(json_t *record, const char *id)
{
    member_set(record, "id", json_string(id));
}

json_t *record_settings(json_t *record)
{
    return json_object_get(record, "settings");
}

void record_set_settings(json_t *record, json_t *settings)
{
    json_object_set(record, "settings", settings);
}

enum vm_phase record_phase(json_t *record)
{
    enum vm_phase phase = PHASE_STOPPED;
    const char *name = text_member(record, "phase", "");
    while (phase < PHASE_BROKEN && strcmp(phase_names[phase], name) != 0)
        phase++;
    return phase;
}

static void note_stop(json_t *record)
{
    static const char *const outdated[] = {"state", "seed", "warm", "files", "held_ports"};
    for (size_t i = 0; i < sizeof outdated / sizeof *outdated; i++)
        json_object_del(record, outdated[i]);
    record_set_flag(record, RECORD_DISKS_STALE, false);
    record_set_flag(record, RECORD_WARMING, false);
}

static void note_start(json_t *record)
{
    record_set_flag(record, RECORD_INCOMPLETE, false);
    record_set_flag(record, RECORD_NEW_COPY, false);
    record_set_flag(record, RECORD_UNUSED, false);
    /* By now the firmware has made its variables, and a boot its seed, under their usual names. */
    if (!*text_member(record, "variables", ""))
        json_object_del(record, "variables");
    if (record_phase(record) == PHASE_STOPPED)
        json_object_del(record, "seed");
}

void record_set_phase(json_t *record, enum vm_phase phase, json_t *reason)
{
    if (phase == PHASE_STOPPED)
        note_stop(record);
    if (phase == PHASE_STARTED)
        note_start(record);
    member_set(record, "phase", json_string(phase_names[phase]));
    record_set_reason(record, reason);
}

json_t *record_reason(json_t *record)
{
    return json_object_get(record, "reason");
}

bool record_reason_is(json_t *record, const char *code)
{
    return strcmp(text_member(record_reason(record), "code", ""), code) == 0;
}

void record_set_reason(json_t *record, json_t *reason)
{
    member_set(record, "reason", json_incref(reason));
}

bool record_has_flag(json_t *record, enum record_flag flag)
{
    return member_is_on(record, flag_keys[flag]);
}

void record_set_flag(json_t *record, enum record_flag flag, bool is_on)
{
    member_set(record, flag_keys[flag], is_on ? json_true() : NULL);
}

/* Older records may also say "host_name". Those guests are left alone, as their keys have long been
 * in use. */
bool record_needs_identity(json_t *record)
{
    return strcmp(text_member(record, "identity", ""), "all") == 0;
}

void record_set_needs_identity(json_t *record, bool is_needed)
{
    member_set(record, "identity", is_needed ? json_string("all") : NULL);
}

const char *record_firmware(json_t *record)
{
    return text_member(record, "detected_firmware", NULL);
}

void record_set_firmware(json_t *record, const char *kind)
{
    member_set(record, "detected_firmware", json_string(kind));
}

const char *record_address(json_t *record, const char *network)
{
    return text_member(json_object_get(record, "addresses"), network, NULL);
}

void record_set_address(json_t *record, const char *network, const char *address)
{
    json_object_set_new(member_object(record, "addresses"), network, json_string(address));
}

void record_prune_addresses(json_t *record)
{
    json_t *joins = json_object_get(record_settings(record), "join");
    json_t *before = json_incref(json_object_get(record, "addresses"));
    json_object_del(record, "addresses");
    for (size_t i = 0; i < json_array_size(joins); i++) {
        const char *network = text_member(json_array_get(joins, i), "network", "");
        if (json_is_string(json_object_get(before, network)))
            record_set_address(record, network, text_member(before, network, ""));
    }
    json_decref(before);
}

json_t *record_held_ports(json_t *record)
{
    return json_object_get(record, "held_ports");
}

void record_set_held_ports(json_t *record, json_t *ports)
{
    member_set(record, "held_ports", ports);
}

const char *record_warm_key(json_t *record)
{
    return text_member(record, "warm", NULL);
}

const char *record_idempotency_key(json_t *record)
{
    return text_member(record, "made_by", "");
}

void record_set_idempotency_key(json_t *record, const char *key)
{
    member_set(record, "made_by", json_string(key));
}

static json_t *deadline_in(int64_t seconds, const char *boot_id)
{
    return json_pack("{ss sI}", "boot", boot_id, "awake_ms",
                     (json_int_t)host_awake_ms() + seconds * MS_PER_S);
}

static bool deadline_is_of(json_t *record, const char *boot_id)
{
    return strcmp(text_member(json_object_get(record, "deadline"), "boot", ""), boot_id) == 0;
}

void record_renew_expiry(json_t *record, const char *boot_id)
{
    int64_t ttl = member_number(record_settings(record), "ttl");
    /* The time that is shown is rounded up to a whole second. */
    member_set(record, "expires", ttl ? json_integer(wall_clock_now() + ttl + 1) : NULL);
    member_set(record, "deadline", ttl ? deadline_in(ttl, boot_id) : NULL);
}

void record_anchor_expiry(json_t *record, const char *boot_id)
{
    if (!json_object_get(record, "expires") || deadline_is_of(record, boot_id))
        return;
    int64_t left = member_number(record, "expires") - wall_clock_now();
    int64_t ttl = member_number(record_settings(record), "ttl");
    member_set(record, "deadline", deadline_in(left < 0 ? 0 : left < ttl ? left : ttl, boot_id));
}

bool record_has_expired(json_t *record, const char *boot_id)
{
    return deadline_is_of(record, boot_id) &&
           member_number(json_object_get(record, "deadline"), "awake_ms") <= host_awake_ms();
}

/* The user's files that do not have the guest's latest writes, or NULL. */
static json_t *frozen_describe(json_t *record)
{
    json_t *paths = NULL, *entry;
    const char *drive;
    json_object_foreach (json_object_get(record, "frozen"), drive, entry) {
        const char *file = drive_base_file(record, drive);
        if (!path_is_absolute(file))
            continue;
        if (!paths)
            paths = json_array();
        json_array_append_new(paths, json_string(file));
    }
    return paths;
}

void record_describe(json_t *record, json_t *description)
{
    member_copy(description, record, "id");
    member_set(description, "created", time_text(json_object_get(record, "created")));
    member_set(description, "expires", time_text(json_object_get(record, "expires")));
    member_copy(description, record, "detected_firmware");
    member_copy(description, record, "snapshot");
    member_copy(description, record, "forked_from");
    member_set(description, "frozen_files", frozen_describe(record));
}
