/* A VM's disks as chains of open files: its overlays, then an image or the user's own file. */
#pragma once

#include "daemon/store/chain.h"
#include "daemon/vm/vm.h"

enum { DRIVE_READ_ONLY = -1 };

/* Adds the overlays from `first` on, and what lies under them. `written` is the one to open for
 * writing, counted as in `names`; one past them is the user's file. */
bool drive_open(struct chain *chain, json_t *record, const char *folder, const char *drive,
                json_t *names, size_t first, int written, struct error *error);

/* Puts a new, empty overlay on top of a drive's present chain. */
bool drive_push_overlay(json_t *record, const char *folder, const char *drive, struct error *error);

/* The drives that the machine has, in order: an array of {drive, options}. The options are the
 * settings of that disk. */
json_t *drives_attached(json_t *checkpoint);

/* Fills in the configuration's disks. Close its `disk_count` chains even after a failure. */
bool drives_open(struct chain *chains, struct machine_config *config, json_t *record,
                 const char *folder, struct error *error);
void drive_configure(struct machine_disk *disk, const struct chain *chain, json_t *options);

/* Gives each file that is written in place an empty chain, and lists it as frozen. */
bool drives_freeze(json_t *record, bool is_live, struct error *error);

/* Takes the size and time of each frozen file that has none on record. */
bool drives_identify(json_t *record, struct error *error);
void drive_forget_identity(json_t *record, const char *drive);

/* Whether another VM has the file frozen, or with `any_use` depends on it in any way. */
bool vm_file_has_other_user(struct vm *vm, const char *path, bool any_use,
                            char user[static NAME_LIMIT + 1]);

/* During a turn. Refuses to write in place to a file that another VM has frozen. */
bool vm_drives_check(struct vm *vm, struct error *error);

/* During a turn. The first has the worker use just the layers that the record names, and returns
 * its status. The second does so if the record says that it may not. */
json_t *vm_reopen_disks(struct vm *vm, struct error *error);
bool vm_sync_disks(struct vm *vm, struct error *error);
