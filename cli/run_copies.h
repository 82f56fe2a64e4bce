/* What `berth run` copies into its VM before the command, and out of it afterwards. */
#pragma once

#include "cli/command.h"

/* Checks the paths before there is a VM, and makes the folders for --copy-out. */
bool run_copies_prepare(struct invocation *invocation, struct error *error);

bool run_copy_inputs(struct invocation *invocation, const char *vm, struct error *error);

/* Tries every --copy-out. A failed copy is an error if the command succeeded, and otherwise a
 * warning. */
bool run_copy_outputs(struct invocation *invocation, const char *vm, struct error *error);
