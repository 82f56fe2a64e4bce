/* On Linux, the libraries that are slow to load are loaded at the first call into each. If that
 * fails, the process says why and ends. The Windows programs have theirs linked in. */
#pragma once

#include "common/error.h"

/* Loads them all now, for a process that must not end over a missing one later. */
bool host_libraries_load(struct error *error);
