/* Locks on whole files, among processes. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* False if another holder conflicts. The lock lasts until every copy of `file` is closed. */
bool host_file_lock(uv_file file, bool exclusive);
