/* Joins this process to a command in a guest as if that were local: its streams, its signals and
 * its exit code. A session outlasts a service that is restarted. */
#pragma once

#include "cli/command.h"
#include "common/streams/agent_client.h"

/* Where a later session continues a job's output. */
struct resume_point {
    bool is_saved;
    struct job_id job;
    uint64_t position;
};

struct session_options {
    const char *vm, *job;
    const struct agent_request *request; /* NULL to join a job that runs already */
    uint32_t join_flags;                 /* only for joining */
    uint64_t position;                   /* only for joining */
    bool has_input, has_terminal;
    /* If set, a stop signal does not reach the command, but saves the VM and fills this in. */
    struct resume_point *saved_at;
};

/* Sets the exit code. Signals stay caught afterwards, so that they cannot cut short a caller's
 * cleaning up. */
bool session_run(struct invocation *invocation, const struct session_options *options,
                 struct error *error);
