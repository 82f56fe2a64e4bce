/* What a worker does for each call, on its loop's thread. */
#pragma once

#include "host/confine.h"
#include "vmm/machine.h"
#include "vmm/worker/streams.h"

struct worker_spare {
    bool is_waiting;        /* from prepare until start */
    _Atomic bool is_needed; /* from then on */
    struct host_needs needs;
    uv_file tether; /* the daemon's connection; an unused spare exits when it closes */
    size_t list_size;
    uv_thread_t thread;
    uv_sem_t step_done; /* `thread` has lowered its priority, or later has ended its translating */
    uv_sem_t confined;  /* `thread` may now read the list of code */
};

struct worker {
    uv_loop_t loop;
    struct machine_config config;
    struct host_files files;         /* the files that `config` names */
    struct host_files backend_files; /* the shared folders, until the next relink */
    struct host_files disk_files[MACHINE_MAX_DISKS];
    struct machine *machine; /* NULL before start */
    struct worker_streams watchers, consoles;
    struct worker_spare spare;
    unsigned confinement; /* HOST_CONFINED_ bits */
    bool is_log_failing, ending;
};

struct worker_request {
    uv_file connection; /* -1 once a call has taken it, to reply later */
    json_t *message, *arguments;
    struct host_files files;       /* closed after the reply, unless the call took them */
    struct worker_streams *stream; /* if set, the connection joins these streams */
    bool to_agent;                 /* if set, the connection goes to the guest's agent */
};

void worker_calls_init(struct worker *worker);

/* Returns the result, or NULL. */
json_t *worker_serve(struct worker *worker, struct worker_request *request, struct error *error);

/* Sends `result`, which it consumes, or else the error. */
bool worker_reply(uv_file connection, json_t *result, const struct error *error);
json_t *worker_status(const struct worker *worker);

/* A call that succeeds and leaves `result` NULL is answered with the worker's status. */
struct worker_call {
    struct worker *worker;
    struct worker_request *request;
    json_t *result;
    struct error *error;
};

/* Answers with an empty result, and then with `message`, which it consumes, and the files. */
void worker_reply_with_files(struct worker_call *call, json_t *message,
                             const struct host_files *files);

bool worker_call_members(struct worker_call *call);
bool worker_call_link(struct worker_call *call);
bool worker_call_idle(struct worker_call *call);
bool worker_call_doze(struct worker_call *call);
bool worker_call_snapshot(struct worker_call *call);
bool worker_call_restack(struct worker_call *call);
bool worker_call_prepare(struct worker_call *call);
bool worker_call_list_code(struct worker_call *call);
bool worker_call_tether(struct worker_call *call);
bool worker_call_gpus(struct worker_call *call);
bool worker_call_describe(struct worker_call *call);

/* Confines the worker for the machine that is about to start. A spare is confined already: it stops
 * translating, and the call fails unless it was prepared for the same needs. */
bool worker_confine_for(struct worker *worker, const struct host_needs *needs, struct error *error);

/* Takes a disk's files out of `files`, and closes those that it had before. */
void worker_keep_disk_files(struct worker *worker, const struct machine_disk *disk, unsigned index,
                            struct host_files *files);
