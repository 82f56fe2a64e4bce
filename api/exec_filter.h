/* Watches an exec stream on its way through the service, so that it always ends with a last frame:
 * the guest's own, or an AGENT_ERROR that says what happened to the VM. */
#pragma once

#include "daemon/vm/vm.h"
#include "host/relay.h"

/* For a stream that has just been opened. NULL if out of memory. */
struct host_relay_filter *exec_filter_create(struct vm *vm);
