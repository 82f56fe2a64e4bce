/* The way to the guest: its card, and the frames that wait for room in it. */
#pragma once

#include "devices/net/flows.h"
#include "devices/net/frame_queue.h"

/* All come on any thread, one call at a time, and a batch stays on one thread. */
struct nat_card {
    /* False if there is no room: the frame waits for the next batch. */
    bool (*receive)(void *context, const uint8_t *frame, const struct packet *packet);
    void (*batch_end)(void *context);
    /* After nat_doorbell() was signalled, inside a batch. It sends some frames, and returns whether
     * there may be more. May be NULL. */
    bool (*transmit)(void *context);
    /* Whether the guest takes this TCP segment whole, though it is over the MTU. May be NULL. */
    bool (*takes_segment)(void *context, const struct packet *packet);
    void *context;
};

struct wire {
    struct nat_card card;
    uint8_t guest_mac[MAC_SIZE];
    struct frame_queue waiting;
    uint32_t datagram_id; /* of the latest that was cut */
    struct flows *flows;  /* are told what has reached the guest */
};

/* What is too large for the card is cut into segments or fragments. */
void wire_deliver(struct wire *wire, const uint8_t *frame, const struct packet *packet);

/* Builds a packet from the gateway, and delivers it. */
void wire_inject(struct wire *wire, const struct packet *headers, const void *payload, size_t size);

/* Answers a TCP segment of the guest's with a reset, and ignores any other packet. */
void wire_refuse(struct wire *wire, const struct packet *packet);

/* Ends a batch. */
void wire_flush(struct wire *wire);
