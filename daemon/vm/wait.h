/* Waits for things to happen to a VM, without its lock. vm_wait() and vm_open_agent() are here too.
 */
#pragma once

#include "daemon/vm/vm.h"

/* For a boot that is to be cached: waits until the guest is ready, and then until it has little
 * left to do. `*is_idle` tells whether that second part worked. */
bool vm_await_idle(struct vm *vm, int64_t timeout_s, struct caller *caller, bool *is_idle,
                   struct error *error);

/* For a VM that has stopped: waits until its worker has let go of its disks. */
bool vm_await_release(struct vm *vm, uint64_t deadline, struct error *error);
