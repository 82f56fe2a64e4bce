/* Locks on whole files, among processes. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* False if another holder conflicts. The lock lasts until every copy of `file` is closed. */
bool host_file_lock(uv_file file, bool exclusive);

/* Whether a process that is sent the file shares its lock. If not, a worker takes its own. */
extern const bool host_locks_pass_with_files;
