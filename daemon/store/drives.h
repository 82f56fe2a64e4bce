/* A VM's disks as chains of open files: its overlays, then an image or the user's own file.
 *
 * A user's file is written in place until a snapshot or fork freezes it under an overlay. The VM
 * that froze it is its owner, and writes the overlays back to it in the end. */
#pragma once

#include "daemon/store/chain.h"
#include "daemon/store/checkpoint.h"

enum { DRIVE_READ_ONLY = -1 };

struct attached_drive {
    const char *name;
    json_t *options; /* that disk's settings */
};

/* The drives that the machine has, in order. Returns how many. */
unsigned drives_attached(json_t *checkpoint,
                         struct attached_drive drives[static MACHINE_MAX_DISKS]);

/* The identities of what lies under a drive's overlays, for chain_reopen(); NULL if it is written
 * in place. */
json_t *drive_base(json_t *record, const char *drive);
const char *drive_base_file(json_t *record, const char *drive);   /* the topmost, or "" */
const char *drive_base_format(json_t *record, const char *drive); /* or NULL */

/* Adds the overlays in `names` from `first` on, and what lies under them. `written` is the index
 * of the one to open for writing; one past the last overlay is the user's file. */
bool drive_open(struct chain *chain, json_t *record, const char *folder, const char *drive,
                json_t *names, size_t first, int written, struct error *error);

/* Opens a user's file that has no overlays, as the `disk` of the checkpoint's settings says. */
bool drive_open_in_place(struct chain *chain, json_t *checkpoint, json_t *disk, bool writable,
                         struct error *error);

/* Fills in the configuration's disks. Close its `disk_count` chains even after a failure. */
bool drives_open(struct chain *chains, struct machine_config *config, json_t *record,
                 const char *folder, struct error *error);
void drive_configure(struct machine_disk *disk, const struct chain *chain, json_t *options);

/* Puts a new, empty overlay on top of a drive's current chain. */
bool drive_push_overlay(json_t *record, const char *folder, const char *drive, struct error *error);

/* Takes a merged overlay out of every chain. Without its last one, a user's file is written in
 * place again. */
void drive_drop_overlay(json_t *record, const char *drive, const char *name);

/* In every chain, puts `copy` in the place of `count` overlays from `first` down. */
void drive_replace_overlays(json_t *record, const char *drive, const char *first, size_t count,
                            const char *copy);

/* Takes a user's file and its overlays out of a record that has no snapshots. */
void drive_forget(json_t *record, const char *drive);

/* Gives each file that is written in place an empty chain, and lists it as frozen. */
bool drives_freeze(json_t *record, bool is_live, struct error *error);

size_t record_frozen_count(json_t *record);
bool record_owns_file(json_t *record, const char *drive);
bool record_owns_any_file(json_t *record);

/* Pins the identity of each file that the VM owns and that has none. */
bool drives_pin_frozen_files(json_t *record, struct error *error);

/* Forgets the identity of a user's file that a merge is about to write. */
void drive_unpin(json_t *record, const char *drive);
