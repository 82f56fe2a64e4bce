/* `berth run --drain-to`: a stop signal saves the VM and its command to a registry, and the same
 * command line continues them, on any host. */
#pragma once

#include "cli/session.h"

struct drain {
    json_t *location; /* NULL without --drain-to */
    bool has_vm;      /* an earlier run has left one there */
};

/* If there is a VM to continue, this turns the invocation's settings into those of its pull. */
bool drain_open(struct drain *drain, struct invocation *invocation, struct error *error);

/* Reads the drained job and its output position from the VM's labels. */
bool drain_find_job(struct client *client, const char *vm, struct resume_point *resume,
                    struct error *error);

/* Pushes the saved VM, and then stops it. */
bool drain_push(const struct drain *drain, struct client *client, const char *vm,
                const struct resume_point *resume, struct error *error);

/* Withdraws the drained VM from the registry once the command has ended, so that the next run
 * starts afresh. */
bool drain_retract(const struct drain *drain, struct client *client, struct error *error);
