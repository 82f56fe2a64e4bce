/* Published ports whose socket libslirp cannot have: those of IPv6, whose callers are to reach a
 * server that knows only IPv4, and those that stay open while the VM is saved. A relay passes their
 * traffic to a port that libslirp has on the loopback. */
#pragma once

#include "devices/net/stack.h"

struct relay;
struct relay_connection;

/* All calls belong in a batch. */
struct relays {
    struct stack *stack;
    bool is_held; /* new callers wait in the host's queues; see relay_update() */
    uint64_t last_traffic_ns;
    struct relay_connection *connections; /* they outlive their relay */
    uint8_t buffer[65536];
};

/* Takes over the listener, even if it fails. */
struct relay *relay_create(struct relays *relays, int listener, bool udp, uint16_t inner_port);
void relay_destroy(struct relay *relay);
int relay_listener(const struct relay *relay);

/* After `is_held` has changed. */
void relay_update(struct relay *relay);

/* Whether the guest has yet to finish with some caller. */
bool relays_have_callers(const struct relays *relays);

/* Resets the connections that are still open. */
void relays_close(struct relays *relays);
