/* Child processes, started from any thread and reaped by the loop. */
#pragma once

#include "daemon/service.h"

enum process_role {
    PROCESS_WORKER, /* outlives the daemon; its standard error is the daemon's */
    PROCESS_HELPER, /* ends with the daemon; its standard error joins its output */
};

/* `*output` reads its standard output, and is the caller's to close. */
struct process *process_start(struct service *service, enum process_role role,
                              const char *const arguments[], uv_file *output, struct error *error);

/* Ends a helper and its own children. */
void process_terminate(struct process *process);

/* Returns the exit status, or 128 plus the signal. */
int process_wait(struct process *process);

/* The process may run on. */
void process_release(struct process *process);

void processes_end_helpers(struct service *service);
