/* The settings of a VM's back ends: its network and its shared folders. */
#pragma once

#include "daemon/service/fields.h"
#include "daemon/service/service.h"
#include "vmm/config.h"

/* Members of the settings `publish` and `shares`. */
extern const struct field publish_fields[], share_fields[], volume_fields[];

/* Checks the settings, opens the shared folders into `files`, and fills in `backends`. */
bool backends_configure(struct service *service, json_t *settings,
                        struct machine_backends *backends, struct host_files *files,
                        struct error *error);

/* The setting `publish` with the host's actual ports, from a worker's status; or NULL. */
json_t *backends_describe_ports(json_t *settings, json_t *status);

/* Counts through the shares and then the volumes, as a machine has them. NULL past the last. */
json_t *backends_mount_at(json_t *settings, size_t index);
