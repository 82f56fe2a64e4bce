/* Named networks: their members' addresses, and the links between their workers. */
#pragma once

#include "daemon/vm/vm.h"

/* These return descriptions, or NULL. `subnet` may be NULL. */
json_t *network_create(struct service *service, const char *name, const char *subnet,
                       struct error *error);
json_t *network_describe(struct service *service, const char *name, struct error *error);
json_t *networks_describe(struct service *service, struct error *error);
bool network_remove(struct service *service, const char *name, struct error *error);

/* Gives `record` an address in each network that the settings join, unless it has one. The caller
 * holds the service's `networks.lock` until other VMs can see that record. */
bool addresses_assign(struct service *service, json_t *record, json_t *settings,
                      struct error *error);

/* The same for a locked VM's own record. */
bool vm_assign_addresses(struct vm *vm, json_t *settings, struct error *error);

/* With the service's lock: the VM's address in that network, or NULL if it is no member. */
const char *vm_address_in(const struct vm *vm, const char *network);

/* links.c */

/* Tells the running members of each network that the settings join of each other, and links those
 * that are not yet. What fails is logged, and tried again in the background. */
void networks_connect(struct service *service, json_t *settings);

/* With the service's lock: has that done in the background. */
void networks_mark_stale(struct service *service, json_t *settings);

/* On the loop's thread: starts that work, if it is due. */
void networks_reconcile(struct service *service);
