/* A machine's NAT and named networks, as its configuration has them. */
#pragma once

#include "vmm/config.h"

struct network {
    struct nat *nat; /* NULL without a card */
    uint64_t guest_memory;
    uv_async_t *wake; /* is signalled, from any thread, when `has_new_refusals` is set */
    _Atomic bool has_new_refusals;
};

/* Relayed ports accept no connections until network_resume(). */
bool network_open(struct network *network, const struct machine_backends *config,
                  struct error *error);
bool network_change(struct network *network, const struct machine_backends *config,
                    struct error *error);
void network_resume(struct network *network);
void network_close(struct network *network);

/* These return the status's `ports` and `refusals` (see vmm/worker/worker.h), or NULL without a
 * NAT. */
json_t *network_ports(const struct network *network);
json_t *network_refusals(const struct network *network);

void network_add_counters(const struct network *network, json_t *counters);
