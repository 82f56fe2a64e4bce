/* The ranges of a file that one owner has locked. */
#pragma once

#include "host/shared_file.h"

/* Makes `after` what `before` becomes by `change`; false when out of memory. Free its `ranges`. */
bool ranges_apply(const struct host_locks *before, struct host_lock change,
                  struct host_locks *after);

bool ranges_are_valid(const struct host_locks *locks);
