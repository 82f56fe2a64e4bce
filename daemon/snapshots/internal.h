/* What the files in this folder share with each other and with the reconciler. All of it needs the
 * VM's lock. */
#pragma once

#include "daemon/snapshots/snapshots.h"
#include "daemon/vm/internal.h"

/* Freezes the current state and returns it as a checkpoint, or NULL. With a `name` it becomes a
 * snapshot; otherwise its files last until the next compaction. */
json_t *vm_capture(struct vm *vm, const char *name, bool live, struct error *error);

/* The same, live and without a name, but the layers' checksums are left to the next compaction. */
json_t *vm_capture_unsealed(struct vm *vm, struct error *error);

/* The record's snapshot, or NULL with ERR_SNAPSHOT_NOT_FOUND. */
json_t *vm_require_snapshot(struct vm *vm, json_t *record, const char *name, struct error *error);

/* Gives space back: merges layers that no checkpoint tells apart any more, and flattens long
 * chains. What fails is logged and tried again later. Unless it is `thorough`, a running guest is
 * paused only to bring a user's file up to date. */
void vm_compact(struct vm *vm, bool thorough);

/* The same for the reconciler. It stops for a fork that waits, and schedules the rest. */
void vm_compact_in_background(struct vm *vm);

/* Has the reconciler do that, unless it will sooner. This needs no lock. */
void vm_compact_after(struct vm *vm, unsigned delay_s);

/* Gives each frozen layer that lacks one a checksum. The worker must have the record's layers. */
bool vm_seal(struct vm *vm, struct error *error);

bool vm_merge_disks(struct vm *vm, bool thorough, struct error *error);
bool vm_flatten_disks(struct vm *vm, struct error *error);
bool vm_flattening_is_overdue(struct vm *vm);

/* The reserve is a file that holds room for one more copy of the record, so that space can be freed
 * on a full disk. Spending it returns whether there was one. */
void vm_keep_reserve(struct vm *vm);
bool vm_spend_reserve(struct vm *vm);

/* Whether the overlays of a file that the VM owns could be written back to it. */
bool vm_check_write_back(struct vm *vm, const char *drive, struct error *error);

/* For a VM that is being removed: writes them back, and takes the drive out of the record. */
bool vm_write_back(struct vm *vm, const char *drive, struct error *error);

/* As vm_remove(). `dropped` may be NULL. */
bool vm_remove_locked(struct vm *vm, bool force, json_t *dropped, struct error *error);

/* Gives a VM that booted for the warm cache the ports and shares that were withheld from it. */
bool vm_finish_warming(struct vm *vm, struct error *error);
