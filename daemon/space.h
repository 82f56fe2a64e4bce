/* What takes room in the state folder, and freeing what no VM needs. */
#pragma once

#include "daemon/service/service.h"

/* These return new references, or NULL. */
json_t *space_describe(struct service *service, struct error *error);
json_t *volumes_describe(struct service *service, struct error *error);

/* Drops the cached boots and the parts of downloads. On request it also removes the volumes, and
 * the images that can be pulled or built again, that no VM names. Returns what it removed. */
json_t *space_prune(struct service *service, bool has_images, bool has_volumes,
                    struct error *error);

bool volume_remove_unused(struct service *service, const char *name, struct error *error);
