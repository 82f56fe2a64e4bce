/* Commands that outlive their connection. The guest's agent keeps them, so they are saved, restored
 * and forked with its memory. Nothing here needs the VM's lock, unless it says so. */
#pragma once

#include "daemon/vm/agent.h"

/* These return descriptions, or NULL. */
json_t *vm_start_job(struct vm *vm, const struct agent_request *request, int64_t wait_s,
                     struct caller *caller, struct error *error);
json_t *vm_list_jobs(struct vm *vm, int64_t wait_s, struct caller *caller, struct error *error);

/* Whether a job is running that does not serve a published port. It needs the VM's lock. */
bool vm_find_unfinished_job(struct vm *vm, bool *is_found, struct error *error);

struct job_call {
    const char *id;
    uint32_t flags, signal; /* see AGENT_JOIN */
    int64_t wait_s;         /* for the agent */
    int64_t timeout_s;      /* for the whole call; 0 for none */
    bool (*output)(void *context, uint8_t type, const void *data, size_t size, struct error *error);
    void *context;
};

json_t *vm_join_job(struct vm *vm, const struct job_call *call, struct caller *caller,
                    struct error *error);

/* For a job whose owner has gone: kills it in the background, as soon as that boot of the guest
 * runs. */
void vm_release_job(struct vm *vm, struct vm_boot boot, const char *id);
