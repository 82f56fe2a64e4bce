/* The service's settings. They come from lines of "name = value" in a file, which berthd's flags
 * override. */
#pragma once

#include "daemon/service/fields.h"

#define CONFIGURATION_FILE "berthd.conf" /* in the state folder, unless --config names another */

/* Every setting, with its default filled in; or NULL. `flags` ends with NULL, and a fault in them
 * has the code "usage". */
json_t *configuration_read(const char *state_folder, char **flags, struct error *error);
