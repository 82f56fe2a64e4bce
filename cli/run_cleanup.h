/* Disposes of the VM of a run, and loses nothing that a user could want to keep. */
#pragma once

#include "cli/client.h"

struct run_vm {
    const char *name;
    bool has_disks;
    bool has_lease; /* its time to live is the command's own, and not the user's */
};

enum run_flush {
    RUN_FLUSHED,     /* or there was nothing to flush */
    RUN_UNFLUSHED,   /* the guest still has the writes, so its VM must be kept */
    RUN_WRITES_LOST, /* the guest ended before it could be asked */
};

/* Has the guest write out what it holds for the user's disks and shares. Sets the error unless it
 * returns RUN_FLUSHED. */
enum run_flush run_vm_flush(struct client *client, const struct run_vm *vm, json_t *settings,
                            struct error *error);

bool run_vm_end_lease(struct client *client, const struct run_vm *vm, struct error *error);

/* Ends the lease, and adds to `error` that the VM is kept. Returns false. */
bool run_vm_keep(struct client *client, const struct run_vm *vm, struct error *error);

/* Keeps a VM that is saved, or whose writes cannot be merged, and then fails. */
bool run_vm_remove(struct client *client, const struct run_vm *vm, struct error *error);
