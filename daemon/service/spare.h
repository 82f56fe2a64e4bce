/* The spare worker. Forks and warm starts come in series, so after one of them the service starts
 * a worker for the next. On `soft`, that worker translates the code that the last one ran. */
#pragma once

#include "daemon/service/worker_process.h"

/* The machines that one spare can serve. Machines of one origin are likely to run the same code,
 * and whoever may start one of them may also read the state that the others started from. */
struct spare_kind {
    /* The id of the VM that they are forks of, or the name of their memory layer. */
    char origin[64];
    bool has_network;
    unsigned disk_count;
};

struct spare *spare_create(struct service *service);

/* Moves the spare to `socket`, if there is one that suits. Returns a connection that is to be
 * closed once its machine has been started, or else -1. */
uv_file spare_take(struct spare *spare, const struct spare_kind *kind,
                   struct worker_process *process, const char *socket);

/* Notes that a machine of this kind is about to run in the worker at `socket`. */
void spare_note_start(struct spare *spare, const struct spare_kind *kind, const char *socket,
                      int pid);

/* Call this for every worker before it is told to quit. */
void spare_note_end(struct spare *spare, const char *socket);
