/* The network behind a guest's card: a router that turns its traffic into the host's sockets.
 * It outlives the card, so published ports stay open while the guest reboots. */
#pragma once

#include "devices/net/dns.h"
#include "devices/net/forwards.h"
#include "devices/state.h"

/* A card that takes large segments may claim this as its guest's MSS. */
#define NAT_MSS_MAX 32768

/* All come on any thread, one call at a time, and a batch stays on one thread. */
struct nat_card {
    /* False if there is no room: the frame waits for the next batch. */
    bool (*receive)(void *context, const uint8_t *frame, const struct packet *packet);
    void (*batch_end)(void *context);
    /* After nat_doorbell() was signalled, inside a batch. It sends some frames, and returns whether
     * there may be more. May be NULL. */
    bool (*transmit)(void *context);
    void *context;
};

struct nat;

struct nat *nat_create(const struct dns_resolver *resolver, struct error *error);
void nat_destroy(struct nat *nat);

/* NULL unplugs the card, and drops what waited for it. */
void nat_plug(struct nat *nat, const struct nat_card *card);

/* A descriptor by which a guest's doorbell can wake the NAT's own thread; negative if none. */
int nat_doorbell(const struct nat *nat);

/* A batch of the guest's frames, with their checksums filled in. An empty one only retries the
 * frames that are waiting for the card. */
void nat_begin(struct nat *nat);
void nat_send(struct nat *nat, const uint8_t *frame, const struct packet *packet);
void nat_end(struct nat *nat);

void nat_allow_host_ports(struct nat *nat, const uint16_t *ports, unsigned count);

/* See forwards_change. */
bool nat_publish(struct nat *nat, const struct forwards *wanted, struct error *error);
const struct forwards *nat_published(const struct nat *nat);

/* Needs a group of its own. */
void nat_state(struct nat *nat, struct state *state);
