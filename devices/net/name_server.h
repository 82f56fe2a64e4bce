/* The guest's name server. It knows the members of named networks, and has the host look up the
 * other names that the rules allow. */
#pragma once

#include "devices/net/dns.h"
#include "devices/net/dns_streams.h"
#include "devices/net/policy.h"
#include "devices/net/refusals.h"
#include "devices/net/switch.h"

struct name_server {
    struct wire *wire;
    struct policy *policy;
    struct refusals *refusals;
    const struct net_switch *members;
    struct dns *dns; /* NULL once it is closed */

    unsigned relearning; /* look-ups under way for the names that a restored guest had asked for */
    struct dns_streams streams;
    struct dns_answer own_answer;
};

/* After the members above the blank line have been set. */
void name_server_init(struct name_server *server);

void name_server_take(struct name_server *server, const uint8_t *frame,
                      const struct packet *packet);

/* Sends the answers that have come. */
void name_server_collect(struct name_server *server);

void name_server_state(struct name_server *server, struct state *state, uint32_t tag);
