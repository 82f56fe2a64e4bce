/* The settings of a VM's back ends: its network and its shared folders. */
#pragma once

#include "daemon/service/fields.h"
#include "daemon/service/service.h"
#include "vmm/config.h"

/* Members of the settings `shares` and `volumes`. */
extern const struct field share_fields[], volume_fields[];

/* Checks the settings, opens the shared folders into `files`, and fills in `backends`. */
bool backends_configure(struct service *service, json_t *settings,
                        struct machine_backends *backends, struct host_files *files,
                        struct error *error);

/* Counts through the shares and then the volumes, as a machine has them. NULL past the last. */
json_t *backends_mount_at(json_t *settings, size_t index);
