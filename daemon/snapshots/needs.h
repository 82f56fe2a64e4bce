/* What a saved guest needs of a host, as an artifact's annotations name it. */
#pragma once

#include "daemon/service/service.h"

/* Returns the annotations for a checkpoint's state, or NULL. One without a state needs nothing. */
json_t *needs_describe(json_t *checkpoint, const char *folder, struct error *error);

/* Fails if this host lacks what the annotations name. That only avoids a useless download, as the
 * restore checks the state itself. */
bool needs_check(struct service *service, json_t *annotations, struct error *error);
