/* A checkpoint is a machine at one time: its settings, the overlays of each drive, and perhaps a
 * saved state. Each snapshot is one, and the record itself is another: the current state. A guest
 * writes only to the current state's top overlays and UEFI variables. */
#pragma once

#include "daemon/store/layers.h"

/* The drive that --image gives. Any other goes by the path of the user's file. */
#define DRIVE_BOOT "boot"

/* The current state for 0, then each snapshot, oldest first, then NULL. */
json_t *record_checkpoint(json_t *record, size_t index);

/* An object with the chain of each drive that has overlays. */
json_t *checkpoint_chains(json_t *checkpoint);

/* The names of a drive's overlays, newest first; NULL if it is written in place. */
json_t *checkpoint_chain(json_t *checkpoint, const char *drive);

/* See daemon/store/states.h. NULL if there is none. Setting consumes `state`. */
json_t *checkpoint_state(json_t *checkpoint);
void checkpoint_set_state(json_t *checkpoint, json_t *state);

/* A deep copy of the members that make a checkpoint, with all the settings. */
json_t *checkpoint_copy(json_t *checkpoint);

/* The names of the cloud-init seed and of UEFI's variables, or NULL if there is no such file. */
const char *checkpoint_seed(json_t *checkpoint, const char *folder);
const char *checkpoint_variables(json_t *checkpoint, const char *folder);

/* Gives a new checkpoint its own seed and UEFI variables, because the next boot replaces the
 * current seed and the guest goes on writing its variables. */
bool checkpoint_freeze_small_files(json_t *checkpoint, const char *folder, struct error *error);

/* Makes the saved state of a checkpoint just taken the one that the next save builds on. */
void record_build_on(json_t *record, json_t *checkpoint);

/* Adds the names of the overlays, the saved state and the seed to a set. */
void checkpoint_files(json_t *checkpoint, json_t *set);

/* Adds the names of the VM's own files that lie under every checkpoint. */
void record_base_files(json_t *record, json_t *set);

/* A new set of every file that the record needs. */
json_t *record_files(json_t *record, const char *folder);

/* Makes a frozen checkpoint the record's current state, under new overlays and with `settings`. Its
 * files must be in `folder` already, except the variables, which are copied from `from_folder`. */
bool record_continue(json_t *record, const char *folder, json_t *checkpoint,
                     const char *from_folder, json_t *settings, struct error *error);

struct fork_origin {
    const char *vm, *snapshot; /* the snapshot is NULL for the current state */
    const char *folder;
    json_t *record, *checkpoint;
};

/* Makes a new record that of a fork, and links all that the fork shares into `folder`. */
bool record_fork(json_t *record, const char *folder, const struct fork_origin *origin,
                 struct error *error);
