/* Volumes: named folders of the service's own, which VMs mount as they do shares. One is made when
 * a VM first names it. */
#pragma once

#include "daemon/service/service.h"

struct path volume_path(const struct service *service, const char *name);

/* The folder, as from host_folder_open(), or -1. */
uv_file volume_open(struct service *service, const char *name, struct error *error);

/* Their names, as an array; NULL on failure. */
json_t *volumes_list(struct service *service, struct error *error);

/* Says whether a VM has the volume, and if so sets the error. No volume is opened meanwhile. */
typedef bool volume_user_finder(struct service *service, const char *name, struct error *error);
bool volume_remove(struct service *service, const char *name, volume_user_finder *is_in_use,
                   struct error *error);

/* Finishes the removals that an earlier daemon began. */
bool volumes_empty_trash(struct service *service, struct error *error);
