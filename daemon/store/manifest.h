/* From an archive's manifest, which is untrusted, to a record. */
#pragma once

#include "daemon/snapshots/snapshots.h"

/* Builds a new record from what is known and allowed. It names no file but those that the manifest
 * lists, and no path outside `folder`, where the VM will be. NULL on failure. */
json_t *manifest_to_record(json_t *manifest, const char *folder, bool is_privileged,
                           struct error *error);
