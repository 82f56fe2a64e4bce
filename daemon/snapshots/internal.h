/* What the files in this folder share with each other, and with the rest of a VM's life. All are
 * for use during a turn. */
#pragma once

#include "daemon/snapshots/snapshots.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/drives.h"
#include "daemon/store/states.h"
#include "daemon/vm/internal.h"

/* Freezes the present and returns it as a checkpoint, or NULL. With a `name` it becomes a snapshot;
 * otherwise it lasts until the next sweep. */
json_t *vm_capture(struct vm *vm, const char *name, bool live, struct error *error);

/* The record's snapshot, or NULL with the code "snapshot_not_found". */
json_t *vm_require_snapshot(struct vm *vm, json_t *record, const char *name, struct error *error);

/* Removes the files that the record does not name. */
void vm_delete_unreferenced(struct vm *vm);

/* Merges what no checkpoint tells apart any more, and shortens long chains. What fails is tried
 * again later. Unless it is `thorough`, a running guest is held up only to bring a user's file up
 * to date. */
void vm_compact(struct vm *vm, bool thorough);

/* With the service's lock held, and needing no turn: the first has that done in the background. */
bool vm_are_related(const struct vm *one, const struct vm *other); /* they may share a layer */

/* Against the checksum on record, if there is one. */
bool vm_layer_check(struct vm *vm, const char *name, struct error *error);

bool vm_merge_disks(struct vm *vm, bool thorough, struct error *error);
bool vm_flatten_disks(struct vm *vm, struct error *error);
bool vm_merge_memory(struct vm *vm, struct error *error);

bool vm_owns_frozen_file(const struct vm *vm); /* its writes are yet to be merged into one */

/* Before a removal: fails if what the guest wrote could not be put into a user's file; puts it. */
bool vm_check_thaw(struct vm *vm, struct error *error);
bool vm_thaw(struct vm *vm, struct error *error);

/* A record on a full disk can be rewritten in the space that this gives up. */
bool vm_spend_reserve(struct vm *vm);

/* As vm_verify(), for files that no worker writes to. Fails with the first damage. */
bool record_check(json_t *record, const char *folder, struct error *error);

/* Gives a VM that booted for the cache the shares that were withheld from it. */
bool vm_finish_warming(struct vm *vm, struct error *error);

/* Drops the cached snapshot that the VM started from, if its worker has found damage in it. */
void vm_check_warm_start(struct vm *vm);
