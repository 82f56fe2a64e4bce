/* What users type out of habit, or by mistake. */
#pragma once

#include "cli/command.h"

/* The command for which `words` begin with another tool's name, or NULL. `*count` is how many words
 * that name has. */
const struct command *habit_find_command(char **words, unsigned *count);

/* These add Berth's own word for it to the message, if there is one. They return false. */
bool habit_advise_command(char **words, struct error *error);
bool habit_advise_flag(const struct command *command, const char *typed, struct error *error);

/* The same after a command has failed. */
void habit_advise_failure(const struct invocation *invocation, struct error *error);
