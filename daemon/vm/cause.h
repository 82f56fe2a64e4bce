/* Tells whoever waits for a guest why it does not answer. Nothing here needs the VM's lock. */
#pragma once

#include "daemon/vm/vm.h"

struct vm_boot vm_current_boot(struct vm *vm);
bool vm_boot_is_current(struct vm *vm, struct vm_boot boot);

/* Fails with ERR_WRONG_STATE and "VM NAME is STATE, as REASON", with the console's last lines if
 * it has stopped, and a remedy if they show that it could not mount its root. */
bool vm_explain_state(struct vm *vm, struct error *error);

/* Fails in that way if the VM is paused for a failure on the host, such as a full disk. Unlike a
 * user's pause, that is not waited out: nobody may know of it. */
bool vm_check_host(struct vm *vm, struct error *error);

/* Adds to the message of a timeout that the VM is paused, or else the console's last lines.
 * Returns false. */
bool vm_explain_timeout(struct vm *vm, struct error *error);
