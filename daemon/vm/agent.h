/* Commands in a guest, through its agent. Nothing here needs the VM's lock. */
#pragma once

#include "common/streams/agent_client.h"
#include "daemon/vm/cause.h"

/* One attempt of vm_open_agent(), which does not wait for the guest's identity. It fails with
 * ERR_AGENT_LOST if no agent listens, and with ERR_TIMED_OUT at the deadline or if the caller, who
 * may be NULL, goes. */
uv_file vm_try_agent(struct vm *vm, uint64_t deadline, struct caller *caller, struct error *error);

/* As vm_try_agent(), for the service's own commands, which do not need the guest's shares. */
uv_file vm_try_agent_unprepared(struct vm *vm, uint64_t deadline, struct error *error);

/* As vm_try_agent_unprepared(), but retries while the service has the VM quiesced. */
uv_file vm_connect_agent(struct vm *vm, int64_t timeout_s, struct error *error);

/* The host's view of one command. The guest enforces a timeout too, but only while it runs. */
struct agent_watch {
    struct vm *vm;
    struct caller *caller; /* may be NULL */
    struct vm_boot boot;
    _Atomic uint64_t deadline; /* 0 for none */
    unsigned overdue_ms;       /* how long the guest has been silent since then */
};

void agent_watch_init(struct agent_watch *watch, struct vm *vm, struct caller *caller);
void agent_watch_set_timeout(struct agent_watch *watch, uint32_t timeout_ms);

/* Call this after each HOST_STALL_MS of silence. It fails if there is no point in waiting
 * longer. */
bool agent_watch_check(struct agent_watch *watch, struct error *error);

/* For a stream that ended before its command: finds out why, which may take seconds. Fails. */
bool agent_watch_explain_loss(struct agent_watch *watch, struct error *error);

/* A client whose waits are watched. The caller sets its `output` and `context`. */
struct agent_session {
    struct agent_client client;
    struct agent_watch watch;
};

void agent_session_init(struct agent_session *session, struct vm *vm, uv_file stream,
                        struct caller *caller);
bool agent_session_start(struct agent_session *session, const struct agent_request *request,
                         struct error *error);

/* After any call on the session has failed: adds the cause, if it was lost. Returns false. */
bool agent_session_explain(struct agent_session *session, struct error *error);

/* Runs one of the service's own commands to its end, and consumes `stream`. Returns the exit code,
 * or -1 if the command was cut off. Unless the result is 0, the error says what went wrong. */
int vm_run_command(struct vm *vm, uv_file stream, const struct agent_request *request,
                   struct caller *caller, struct error *error);

/* Has a running guest flush its file systems, within a minute. It fails with ERR_NO_AGENT if no
 * agent listens, and with ERR_EXEC_FAILED if the guest's `sync` is missing or fails. */
bool vm_sync_guest(struct vm *vm, struct error *error);
