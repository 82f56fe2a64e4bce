/* A VM's network and shared folders, as the service sees them. */
#pragma once

#include "daemon/vm/vm.h"
#include "vmm/config.h"

/* Members of the settings `publish` and `shares`. */
extern const struct field publish_fields[], share_fields[];

/* Checks the settings, opens the shared folders into `files`, and fills in `links`. */
bool backends_configure(json_t *settings, struct machine_links *links, struct host_files *files,
                        struct error *error);

/* During a turn. If `changes` touch the links, checks them and applies them to a live VM. */
bool vm_change_backends(struct vm *vm, json_t *settings, json_t *changes, struct error *error);

/* During a turn, just before the shares go to the VM's worker; see host/confine.h. */
bool vm_proxy_shares(struct vm *vm, const struct machine_links *links, struct error *error);

/* During a turn. Gives the worker other links. */
bool vm_send_backends(struct vm *vm, const struct machine_links *links, struct error *error);

/* The setting `publish` with the host's actual ports, from a worker's status; or NULL. */
json_t *backends_describe_ports(json_t *settings, json_t *status);
