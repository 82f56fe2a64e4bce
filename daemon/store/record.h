/* A VM's record, vm.json; docs/internals/storage.md has the format. Only the files in this folder
 * spell its keys. A record that a VM has adopted is never changed: the functions that change one
 * are for a draft, which is a deep copy. */
#pragma once

#include <jansson.h>

#include "host/files.h"

#define RECORD_FILE "vm.json"

/* A worker belongs to the VM only in PHASE_STARTED. In that phase, the record's saved state is just
 * the base for the next save. */
enum vm_phase { PHASE_STOPPED, PHASE_STARTED, PHASE_SAVED, PHASE_REMOVING, PHASE_BROKEN };

enum record_flag {
    RECORD_DISKS_STALE, /* the worker may have other layers open than the record names */
    RECORD_INCOMPLETE,  /* a fork that has not run yet; the next daemon would remove it */
    RECORD_NEW_COPY,    /* a fork or clone that has not run yet; its state has another's ports */
    RECORD_WARMING,     /* it boots for the warm cache, without its ports and shares */
    RECORD_UNUSED,      /* its boot disk is exactly as it was created */
};

/* For a new, stopped VM, with a new id. */
json_t *record_create(json_t *settings, const char *boot_id);

/* A record that cannot be read gives one in PHASE_BROKEN, whose reason is the cause. */
json_t *record_load(const char *folder);
bool record_save(const char *folder, json_t *record, struct error *error);

const char *record_id(json_t *record);
void record_set_id(json_t *record, const char *id);

/* These also suit a checkpoint. */
json_t *record_settings(json_t *record);
void record_set_settings(json_t *record, json_t *settings);

enum vm_phase record_phase(json_t *record);

/* Also drops what the new phase outdates. `reason` may be NULL. */
void record_set_phase(json_t *record, enum vm_phase phase, json_t *reason);

/* Why the VM is in its phase: {code, message}, or NULL. */
json_t *record_reason(json_t *record);
bool record_reason_is(json_t *record, const char *code);
void record_set_reason(json_t *record, json_t *reason);

bool record_has_flag(json_t *record, enum record_flag flag);
void record_set_flag(json_t *record, enum record_flag flag, bool is_on);

/* Whether the VM is a copy whose guest is yet to get an identity of its own. */
bool record_needs_identity(json_t *record);
void record_set_needs_identity(json_t *record, bool is_needed);

/* The firmware that the disks were found to need, or NULL. */
const char *record_firmware(json_t *record);
void record_set_firmware(json_t *record, const char *kind);

/* The VM's IPv4 address in a named network, or NULL. */
const char *record_address(json_t *record, const char *network);
void record_set_address(json_t *record, const char *network, const char *address);

/* Drops the VM's addresses in the networks that its settings no longer join. */
void record_prune_addresses(json_t *record);

/* The host's port of each forward, from when the VM was last saved for being idle; or NULL. */
json_t *record_held_ports(json_t *record);
void record_set_held_ports(json_t *record, json_t *ports); /* consumes them */

/* The warm cache's entry that the VM started from, or NULL. */
const char *record_warm_key(json_t *record);

const char *record_idempotency_key(json_t *record);
void record_set_idempotency_key(json_t *record, const char *key);

/* The time to live counts the time that the host is awake, so that setting its clock changes
 * nothing. Only a restart of the host is bridged by the wall clock: record_anchor_expiry() does
 * that, and until then the record does not expire. */
void record_renew_expiry(json_t *record, const char *boot_id);
void record_anchor_expiry(json_t *record, const char *boot_id);
bool record_has_expired(json_t *record, const char *boot_id);

/* Adds what users are shown of the record, apart from its settings and its reason. */
void record_describe(json_t *record, json_t *description);
