/* A guest's side of its named networks. Each pair of running members has a link of its own, so no
 * member sees another's traffic, and the receiver knows whose address a packet must come from.
 *
 * The guest has its addresses on its one card, beside the NAT's. Until it has sent from one, as a
 * guest without the agent never does, IPv4 is translated to and from the NAT's address. */
#pragma once

#include "devices/net/link.h"
#include "devices/net/wire.h"

struct membership {
    char network[MEMBER_NAME_SIZE];
    struct member_address address;
};

struct member_name {
    char name[MEMBER_NAME_SIZE];
    struct member_address address;
};

struct joined_network;

struct net_switch {
    struct wire *wire;
    struct link_owner links;
    unsigned count;
    struct joined_network *networks[MEMBER_NETWORKS_MAX];
    uint64_t last_visit_ns; /* when a member last sent to this one alone */
};

/* All calls belong in a batch. */
void switch_init(struct net_switch *self, struct stack *stack, struct wire *wire);

/* Leaves the other networks. One in which the address stays keeps its links and names. */
bool switch_join(struct net_switch *self, const struct membership *wanted, unsigned count);

/* These take over `names`, from malloc(), and `socket`. They do nothing more unless the guest has
 * the address `own`. Links to those that have no name are dropped. */
bool switch_set_names(struct net_switch *self, const struct member_address *own,
                      struct member_name *names, size_t count);
void switch_link(struct net_switch *self, const struct member_address *own,
                 const struct member_address *peer, int socket);

bool switch_has_link(const struct net_switch *self, const struct member_address *peer);

/* Finds NAME or NAME.NETWORK. */
bool switch_look_up(const struct net_switch *self, const char *name,
                    struct member_address *address);

/* Returns whether the switch has taken the guest's frame, which it may then have changed. */
bool switch_send(struct net_switch *self, uint8_t *frame, struct packet *packet);

void switch_end_batch(struct net_switch *self);

/* The guest has been reset, and has none of its addresses. */
void switch_forget_claims(struct net_switch *self);
void switch_state(struct net_switch *self, struct state *state, uint32_t tag);
