/* The spare worker. Forks and warm starts come in series, so after one of them the service starts
 * a worker for the next. On `soft`, that worker translates the code that the last one ran. */
#pragma once

#include "daemon/service/worker_process.h"

/* What a spare suits. Machines of one origin are likely to run the same code, and whoever may start
 * one of them may read all that the others started with. */
struct spare_kind {
    char
        origin[64]; /* the id of the VM that they are forks of, or the name of their memory layer */
    bool has_network;
    unsigned disk_count;
};

struct spare *spare_create(struct service *service);

/* Moves the spare to `socket`, if there is one that suits. Returns a connection that is to be
 * closed once its machine has been started, or else -1. */
uv_file spare_take(struct spare *spare, const struct spare_kind *kind,
                   struct worker_process *process, const char *socket);

/* Such a machine is about to run, in the worker at `socket`. */
void spare_note_start(struct spare *spare, const struct spare_kind *kind, const char *socket,
                      int pid);

/* For any worker, before it is told to quit. */
void spare_note_end(struct spare *spare, const char *socket);
