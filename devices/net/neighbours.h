/* ARP and IPv6 neighbour discovery, for addresses that the gateway stands in for. */
#pragma once

#include "devices/net/wire.h"

struct neighbour_query {
    uint16_t ether_type; /* of the addresses */
    uint8_t sender[16], target[16];
};

/* False unless the guest asks for somebody's MAC address. */
bool neighbour_query_parse(struct neighbour_query *query, const uint8_t *frame,
                           const struct packet *packet);

/* Tells the guest that the target has the gateway's MAC address. */
void neighbour_answer(struct wire *wire, const struct neighbour_query *query);

/* Whether it is DHCP or neighbour discovery, by which one member could reconfigure another. */
bool neighbour_is_control(const uint8_t *frame, const struct packet *packet);
