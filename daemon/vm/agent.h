/* The service's own use of a guest's agent. */
#pragma once

#include "daemon/vm/vm.h"

/* One attempt of vm_open_agent(). It fails with "agent_lost" if no agent listens, and with
 * "timed_out" if the caller goes or the time, if not 0, reaches `deadline`. */
uv_file vm_try_agent(struct vm *vm, uint64_t deadline, struct caller *caller, struct error *error);

/* Neither needs the VM's lock. A copy's guest is told who it is, through its agent, before any
 * command. vm_set_identity() consumes `stream`. */
bool vm_needs_identity(struct vm *vm);
bool vm_set_identity(struct vm *vm, uv_file stream, struct caller *caller, struct error *error);

/* Runs a command to its end, and consumes `stream`. A guest that cannot is no failure. */
bool guest_script_run(uv_file stream, const char *const arguments[], struct caller *caller,
                      struct error *error);

/* Has a running guest flush its file systems, within a minute. It fails with ERR_NO_AGENT if no
 * agent listens, and with ERR_EXEC_FAILED if the guest's `sync` is missing or fails. */
bool vm_sync_guest(struct vm *vm, struct error *error);
