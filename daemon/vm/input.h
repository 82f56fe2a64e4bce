/* Input for a guest's keyboard and serial port. vm_type_keys() is here too. */
#pragma once

#include "daemon/vm/vm.h"

/* Sends what the caller uploads to the serial port, and returns once that has taken it all. */
bool vm_type_on_console(struct vm *vm, struct caller *caller, struct error *error);
