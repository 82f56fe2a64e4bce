/* Finds the GPU memory that a new fork can borrow from its running siblings. The daemon holds none
 * of it, so it lasts exactly as long as some fork uses it. */
#pragma once

#include "daemon/vm/vm.h"
#include "vmm/config.h"

/* Gives `config`, which has its saved state open, a key and the files to borrow. If the fork is the
 * first to load that state, its siblings wait for gpu_sharing_end(). */
bool gpu_sharing_begin(struct vm *vm, struct machine_config *config, struct error *error);
void gpu_sharing_end(struct vm *vm, struct machine_config *config); /* also after a failure */
