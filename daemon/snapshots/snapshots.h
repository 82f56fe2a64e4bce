/* Snapshots, forks, archives and removal. Calls block and lock the VM, as in daemon/vm/vm.h. */
#pragma once

#include "daemon/vm/vm.h"

/* Descriptions are new references. The list is oldest first, so parents come before children. */
json_t *vm_snapshots_describe(struct vm *vm);
json_t *vm_snapshot_describe(struct vm *vm, const char *name, struct error *error);

bool vm_snapshot_take(struct vm *vm, const char *name, bool live, struct error *error);

/* Drops the current state. The VM then runs if the snapshot has memory, and is stopped otherwise.
 */
bool vm_snapshot_restore(struct vm *vm, const char *name, struct error *error);
bool vm_snapshot_remove(struct vm *vm, const char *name, struct error *error);

/* `request` has the new name, perhaps a snapshot, and settings that can change at any time. Returns
 * the running fork, to release, or NULL. */
struct vm *vm_fork(struct vm *vm, json_t *request, struct caller *caller, struct error *error);

enum { FORK_LIMIT = 256 };

/* The same for each of the request's `names`, from one capture. If one fails, none is kept. */
bool vm_fork_many(struct vm *vm, json_t *request, struct caller *caller,
                  struct vm *forks[static FORK_LIMIT], struct error *error);

/* As vm_fork(), but the copy is left stopped, or saved if it has memory. */
struct vm *vm_clone(struct vm *vm, json_t *request, struct error *error);

/* As vm_start(), but a VM that has never run continues from a cached snapshot of its image and
 * shape. If there is none, it boots, and leaves one there once its agent answers. */
bool vm_start_warm(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error);

/* Without `force`, refuses to drop a live or saved guest, or writes that belong in a user's file.
 * With it, adds a description to the array `dropped` for each such loss but a live guest. */
bool vm_remove(struct vm *vm, bool force, json_t *dropped, struct error *error);

/* Reads everything that the VM needs. Returns {files, size, damage}, or NULL if it cannot look. */
json_t *vm_verify(struct vm *vm, struct error *error);

/* These write to the caller. An OVA has only the settings and disks of a stopped VM. */
bool vm_export(struct vm *vm, struct caller *caller, struct error *error);
bool vm_export_ova(struct vm *vm, struct caller *caller, struct error *error);

struct artifact;

/* Returns what artifact_push_end() does. Without `with_memory`, a VM that has any is refused. */
json_t *vm_push(struct vm *vm, struct artifact *artifact, bool with_memory, struct error *error);

struct import_request {
    const char *name;   /* NULL for the one in the archive */
    bool is_privileged; /* the caller may have settings that open the host */
    /* The next piece of the archive: its size, 0 at the end, or -1. */
    int64_t (*read)(void *context, void *data, size_t size);
    void *context;
    /* Counts memory against the caller, and may refuse. It may be NULL. */
    bool (*reserve)(void *context, size_t size, struct error *error);
    json_t *changes; /* to its settings, as for a fork; may be NULL */
    bool is_copy;    /* it gets an identity of its own in any case */
};

/* Returns the new VM, to release, or NULL. */
struct vm *vm_import(struct service *service, const struct import_request *request,
                     struct error *error);

/* The same of another program's VM. `source` has appliance_fields. It adds what has no counterpart
 * to `notes`. The request needs no callbacks. */
struct vm *vm_import_appliance(struct service *service, const struct import_request *request,
                               json_t *source, struct caller *caller, json_t *notes,
                               struct error *error);

/* One of the two, by what the request's bytes start with. */
struct vm *vm_import_upload(struct service *service, const struct import_request *request,
                            struct caller *caller, json_t *notes, struct error *error);

/* The same from a registry. The request needs no callbacks. */
struct vm *vm_pull(struct artifact *artifact, const struct import_request *request,
                   struct error *error);
