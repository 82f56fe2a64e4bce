/* Helper programs, started from any thread and reaped by the loop. They end with the daemon. */
#pragma once

#include "daemon/service/service.h"

/* `*output` reads its standard output and error, and is the caller's to close. */
struct process *process_start(struct service *service, const char *const arguments[],
                              uv_file *output, struct error *error);

/* Ends a helper and its own children. */
void process_terminate(struct process *process);

/* Frees it, and returns the exit status, or 128 plus the signal. */
int process_wait(struct process *process);

void processes_terminate(struct service *service);
