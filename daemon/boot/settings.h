/* What a user chooses about a VM. One table in settings.c lists it all. */
#pragma once

#include "daemon/service/fields.h"
#include "vmm/config.h"

extern const struct field settings_fields[];

/* Return new, complete settings, or NULL. Files are not looked at. */
json_t *settings_create(json_t *given, struct error *error);
json_t *settings_change(json_t *settings, json_t *changes, struct error *error);

/* Whether any of the changes has to wait until the VM is stopped. */
bool settings_need_stopped(json_t *changes);

/* New objects. The first has the settings that a snapshot keeps: those that can change, but only
 * while the VM is stopped. The second has all that a guest could depend on while it boots. */
json_t *settings_of_machine(json_t *settings);
json_t *settings_of_boot(json_t *settings);

/* New settings: `present`, with a snapshot's machine. */
json_t *settings_revert(json_t *present, json_t *snapshot);

/* Adds the settings that may be shown to `description`. */
void settings_describe(json_t *settings, json_t *description);

bool settings_have_gpu(const json_t *settings);

/* Fills in what needs no file, and checks it against this host. */
bool settings_configure(json_t *settings, struct machine_config *config, struct error *error);

/* Whether the settings allow booting through firmware of this kind, "bios" or "uefi". */
bool settings_suit_firmware(const json_t *settings, const char *kind, struct error *error);
