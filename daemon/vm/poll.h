/* For loops that wait for a guest. What a guest does is not announced, so they look again. */
#pragma once

#include "daemon/vm/vm.h"

/* Returns after a few milliseconds, or sooner if a VM changes. */
void vm_poll_delay(struct vm *vm);

bool vm_is_starting(struct vm *vm);

/* Deadlines are times of uv_hrtime(). A timeout or deadline of 0 is none. */
uint64_t deadline_after(int64_t timeout_s);
bool deadline_has_passed(uint64_t deadline);
