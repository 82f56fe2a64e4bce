/* Relays the guest's IPv6 pings, which libslirp 4.7 does for IPv4 only. All go through one socket,
 * under sequence numbers of our own, by which their answers are told apart. */
#pragma once

#include "devices/net/stack.h"
#include "devices/net/wire.h"

enum { PINGS_PENDING_MAX = 256 };

struct pings {
    struct stack_socket socket; /* first, for its callback; open if it has one */
    struct stack *stack;
    struct wire *wire;
    uint16_t next_sequence;
    struct pending_ping {
        uint8_t guest[16], peer[16];
        uint8_t numbers[4]; /* the guest's identifier and sequence number */
        uint16_t sequence;
    } pending[PINGS_PENDING_MAX];
};

/* Call both in a batch. pings_send() takes an ICMPv6 packet, and ignores all but echo requests. */
void pings_send(struct pings *pings, const uint8_t *frame, const struct packet *packet);
void pings_close(struct pings *pings);
