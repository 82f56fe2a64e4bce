/* The network behind a guest's card: a router that turns its traffic into the host's sockets, and
 * its side of named networks. It outlives the card, so published ports stay open while the guest
 * reboots. */
#pragma once

#include "devices/net/dns.h"
#include "devices/net/forwards.h"
#include "devices/net/refusals.h"
#include "devices/net/switch.h"

/* A card that takes large segments may claim this as its guest's MSS. */
#define NAT_MSS_MAX 32768

struct nat;

struct nat *nat_create(const struct dns_resolver *resolver, struct error *error);
void nat_destroy(struct nat *nat);

/* NULL unplugs the card, and drops what waited for it. */
void nat_plug(struct nat *nat, const struct nat_card *card);

/* A descriptor by which a guest's doorbell can wake the NAT's own thread; negative if none. */
int nat_doorbell(const struct nat *nat);

/* A batch of the guest's frames, with their checksums filled in. An empty one only retries the
 * frames that are waiting for the card. Sending may change the frame and its headers. */
void nat_begin(struct nat *nat);
void nat_send(struct nat *nat, uint8_t *frame, struct packet *packet);
void nat_end(struct nat *nat);

/* For use in a batch. */
struct net_switch *nat_switch(struct nat *nat);
struct refusals *nat_refusals(struct nat *nat);
unsigned nat_connection_count(const struct nat *nat);

struct nat_access {
    bool is_isolated;  /* see struct policy */
    const char *rules; /* see rules_set(); may be NULL */
    const uint16_t *host_ports;
    unsigned host_port_count;
    uint64_t guest_memory; /* sets the limit on connections; 0 for the least */
};

/* Ends the connections that are no longer allowed. */
bool nat_set_access(struct nat *nat, const struct nat_access *access, struct error *error);

/* See forwards_change(). Ends the connections to ports that are no longer published. */
bool nat_publish(struct nat *nat, const struct forwards *wanted, struct error *error);
const struct forwards *nat_published(const struct nat *nat);

/* When a relayed port or a named network last had traffic for the guest, by uv_hrtime(). That is
 * the present while it has a caller to serve. */
uint64_t nat_last_visit(struct nat *nat);

/* Stops accepting on relayed ports, unless there has been a visit after that time. Returns whether
 * it has stopped. */
bool nat_hold_callers(struct nat *nat, uint64_t unvisited_since_ns);
void nat_admit_callers(struct nat *nat);

/* Needs a group of its own. */
void nat_state(struct nat *nat, struct state *state);
