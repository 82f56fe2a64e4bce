/* A VM's network, shared folders and agent, as the service sees them. */
#pragma once

#include "daemon/vm.h"
#include "vmm/config.h"

/* Members of the settings `publish` and `shares`. */
extern const struct field publish_fields[], share_fields[];

/* Checks the settings, opens the shared folders into `files`, and fills in `links`. */
bool links_configure(json_t *settings, struct machine_links *links, struct host_files *files,
                     struct error *error);

/* During a turn. Checks the settings if `changes` touch the links, and applies them to a live VM.
 */
bool vm_relink(struct vm *vm, json_t *settings, json_t *changes, struct error *error);

/* The setting `publish` with the host's actual ports, from a worker's status; or NULL. */
json_t *links_describe_ports(json_t *settings, json_t *status);

/* A stream to the agent, once that has set the guest's clock and mounted its shares; or -1. */
uv_file vm_open_agent(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error);

/* One attempt of the same. It fails with "agent_lost" if no agent listens, and with "timed_out"
 * if the caller goes or the time, if not 0, reaches `deadline`. */
uv_file vm_try_agent(struct vm *vm, uint64_t deadline, struct caller *caller, struct error *error);
