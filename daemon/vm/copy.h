/* Starts the agent's copying command in a guest. Nothing here needs the VM's lock. */
#pragma once

#include "daemon/vm/agent.h"

/* On success the command awaits its request, as common/streams/copy_records.h describes, and the
 * session's stream is the caller's to close. Its `output` is left unset. */
bool vm_start_copy(struct vm *vm, int64_t wait_s, struct caller *caller,
                   struct agent_session *session, struct error *error);
