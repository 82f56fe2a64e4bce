/* What a VM's record says of its files; docs/snapshots.md has the format.
 *
 * A checkpoint is a machine at one time: its settings, the overlays of each drive, and perhaps a
 * saved state. Each snapshot is one, and the record itself is another, the present. Only the
 * present's top overlays and UEFI variables are ever written by a guest. */
#pragma once

#include "daemon/store/layers.h"

/* Any other drive goes by the path of the user's file. */
#define DRIVE_BOOT "boot"

/* Fills in what a record of the first version left to the names of its files. */
void record_upgrade(json_t *record, const char *folder);

/* The present for 0, then each snapshot, oldest first, then NULL. */
json_t *record_checkpoint(json_t *record, size_t index);
json_t *record_snapshot(json_t *record, const char *name); /* or NULL */

/* The names of a drive's overlays, newest first; NULL if it is written in place. */
json_t *checkpoint_chain(json_t *checkpoint, const char *drive);

/* The identities of what lies under a drive's overlays, for chain_reopen(). */
json_t *record_drive_base(json_t *record, const char *drive);

/* A file that a setting names, or the VM's own copy of it if it came with an import. */
struct path record_resolve(json_t *record, const char *folder, const char *path);

/* A deep copy of the members that make a checkpoint, with all the settings. */
json_t *checkpoint_copy(json_t *checkpoint);

/* NULL if there is no such file. */
const char *checkpoint_seed(json_t *checkpoint, const char *folder);
const char *checkpoint_variables(json_t *checkpoint, const char *folder);

/* These add names to a set: the overlays, state and seed, and the files under every checkpoint. */
void checkpoint_files(json_t *checkpoint, json_t *set);
void record_base_files(json_t *record, json_t *set);

/* A new set of every file that the record needs. */
json_t *record_files(json_t *record, const char *folder);

/* Gives every frozen file a checksum and an identity, and forgets those that have gone. */
bool record_seal(json_t *record, const char *folder, struct error *error);

/* Makes a frozen checkpoint the record's present, under new overlays. Its files must be in `folder`
 * already, but for the variables, which are copied from `from_folder`. */
bool record_continue(json_t *record, const char *folder, json_t *checkpoint,
                     const char *from_folder, struct error *error);

/* Says that the guest is to get a host name of its own, and if it boots, all other identities. */
void record_mark_as_copy(json_t *record);
