/* Saves a machine in one blocking call, for tools that run one without a worker. */
#pragma once

#include "vmm/machine.h"

struct save_outcome {
    bool is_saved;
    struct error *error;
};

static inline void save_on_done(void *context, uint64_t pause_ns, const struct error *error)
{
    (void)pause_ns;
    struct save_outcome *outcome = context;
    outcome->is_saved = !error;
    if (error)
        *outcome->error = *error;
}

/* Leaves the machine paused, or as it was after a failure. */
static inline bool save_machine(struct machine *machine, uv_file state, uv_file memory,
                                struct error *error)
{
    struct machine_snapshot snapshot;
    machine_snapshot_init(&snapshot);
    snapshot.state = state;
    snapshot.memory = memory;
    snapshot.suspend = true;
    struct save_outcome outcome = {.error = error};
    machine_take_snapshot(machine, &snapshot, save_on_done, &outcome);
    return outcome.is_saved;
}
