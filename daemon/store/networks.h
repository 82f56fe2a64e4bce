/* The named networks, in networks.json. Who is a member is in each VM's record. */
#pragma once

#include "daemon/service/service.h"
#include "devices/net/member.h"

/* All of these need the service's `networks.lock`. */

/* Each network's subnet, as text, by its name; or NULL. */
json_t *networks_load(struct service *service, struct error *error);

/* `subnet` may be NULL for the first that is free. */
bool networks_add(struct service *service, const char *name, const char *subnet,
                  struct error *error);
bool networks_drop(struct service *service, const char *name, struct error *error);

/* Finds a network in what networks_load() has returned. */
bool networks_find(json_t *networks, const char *name, struct member_address *subnet,
                   struct error *error);
