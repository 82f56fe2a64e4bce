/* A worker's process, for a VM or for a test of the host: its start, and how it ended. */
#pragma once

#include "daemon/service/service.h"
#include "host/spawn.h"

struct worker_process {
    struct host_worker *handle; /* NULL for none, or one that an earlier daemon started */
    char role[16];              /* for the record of a crash: its engine, or "gpus" */
};

/* What the operator has given up of workers' confinement, as HOST_RELAX_ bits. */
unsigned worker_relaxations(const struct service *service);

/* The value of the setting for such bits. */
const char *worker_relaxations_name(unsigned relaxations);

/* Returns once the worker listens at `socket`. Its dump, should it crash, lies beside that. */
bool worker_process_start(struct service *service, struct worker_process *process,
                          const char *socket, bool has_gpu, unsigned relaxations,
                          struct error *error);

/* Hands a worker over, with its socket and its dump. After a failure `from` still has it. */
bool worker_process_move(struct worker_process *from, const char *from_socket,
                         struct worker_process *to, const char *to_socket);

/* For a worker that has hung up unasked. Says how it ended, as "signal 11 (SIGSEGV)", and adds that
 * to the crashes. The code is ERR_OUT_OF_RESOURCES if it was killed, as a host short of memory
 * does. False if it is not known to have ended. */
bool worker_process_examine(struct service *service, struct worker_process *process,
                            const char *socket, struct error *ending);

/* For a worker that has ended, in any way. A dump that it left is added to the crashes. */
void worker_process_forget(struct service *service, struct worker_process *process,
                           const char *socket);
