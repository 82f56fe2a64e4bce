/* Synonyms and advice for what users type by mistake, or out of habit from other tools. */
#pragma once

#include "cli/command.h"

/* The command for which `words` begin with another tool's name, or NULL. `*count` is how many words
 * that name has. */
const struct command *habit_find_command(char **words, unsigned *count);

/* These add advice on an unknown command or flag to the error, and return false. */
bool habit_advise_command(char **words, struct error *error);
bool habit_advise_flag(const struct command *command, const char *typed, struct error *error);

/* Adds advice to the error of a command that has failed, if there is any to give. */
void habit_advise_failure(const struct invocation *invocation, struct error *error);
