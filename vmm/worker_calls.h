/* What a worker does for each call, on its loop's thread. */
#pragma once

#include "vmm/machine.h"
#include "vmm/worker_streams.h"

struct worker {
    uv_loop_t loop;
    struct machine_config config;
    struct host_files files;      /* the configuration's */
    struct host_files link_files; /* the latest relink's */
    struct machine *machine;      /* NULL before start */
    struct worker_streams watchers, consoles;
    bool ending;
};

struct worker_request {
    uv_file connection;
    json_t *message, *arguments;
    struct host_files files;       /* closed after the reply, unless the call took them */
    struct worker_streams *stream; /* set by a call whose connection joins these */
    bool to_agent;                 /* or the guest's agent */
};

void worker_calls_init(struct worker *worker);

/* Returns the result, or NULL. */
json_t *worker_serve(struct worker *worker, struct worker_request *request, struct error *error);
