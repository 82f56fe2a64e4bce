/* Disposes of a job's VM, and loses nothing that a user could want to keep. */
#pragma once

#include "cli/client.h"

struct job_vm {
    const char *name;
    bool has_disks;
    bool has_lease; /* its time to live is the command's own, and not the user's */
};

enum job_flush {
    JOB_FLUSHED,     /* or there was nothing to flush */
    JOB_UNFLUSHED,   /* the guest still has the writes, so its VM must be kept */
    JOB_WRITES_LOST, /* the guest ended before it could be asked */
};

/* Has the guest write out what it holds for the user's disks and shares. Sets the error unless it
 * returns JOB_FLUSHED. */
enum job_flush job_vm_flush(struct client *client, const struct job_vm *vm, json_t *settings,
                            struct error *error);

/* Ends the lease, and adds to `error` that the VM is kept. Returns false. */
bool job_vm_keep(struct client *client, const struct job_vm *vm, struct error *error);

/* Keeps a VM that is saved, or whose writes cannot be merged, and then fails. */
bool job_vm_remove(struct client *client, const struct job_vm *vm, struct error *error);

/* A call whose reply is not needed. Consumes `query` and `body`. */
bool call_discarding(struct client *client, const char *method, struct path path, json_t *query,
                     json_t *body, struct error *error);
