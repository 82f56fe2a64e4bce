/* What `berth run` copies into its VM before the command, and out of it afterwards. */
#pragma once

#include "cli/command.h"

/* Finds the mistakes that need no VM, and makes the folders for the artifacts. */
bool run_copies_prepare(struct invocation *invocation, struct error *error);

bool run_copy_inputs(struct invocation *invocation, const char *vm, struct error *error);

/* Tries them all. It fails only if the command has succeeded, and otherwise warns. */
bool run_copy_outputs(struct invocation *invocation, const char *vm, struct error *error);
