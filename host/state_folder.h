/* Where the service keeps its VMs, and where its command line finds it. */
#pragma once

#include "host/files.h"

#define BERTH_SOCKET_NAME "berth.sock"
#define BERTH_MANAGED_NAME "managed" /* marks the state folder of the package's service */

enum { BERTHD_EXIT_ALREADY_RUNNING = 3 };
#define BERTHD_STANDALONE_ROLE "--standalone"

/* BERTH_STATE, or the user's own place for such data. Absolute; it may not exist yet. */
bool host_state_folder(struct path *folder, struct error *error);

/* Makes it if it is missing, for its owner alone. On Windows, workers are kept out of it too. */
bool host_state_folder_create(const char *folder, struct error *error);
