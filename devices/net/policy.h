/* Where a guest may send. Every frame is judged here before libslirp sees it, because libslirp
 * lets some through to the host's loopback whatever it is told, and knows nothing of ports. */
#pragma once

#include "devices/net/rules.h"

#define POLICY_NETWORK_IPV4 10, 0, 2                                       /* a /24 */
#define POLICY_NETWORK_IPV6 0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 /* of a /64 */
#define POLICY_CALLERS_MAX 1024

enum { POLICY_GATEWAY = 2, POLICY_NAME_SERVER = 3, POLICY_GUEST = 15 }; /* the last byte */

struct port_set {
    uint8_t bits[65536 / 8];
};

struct udp_caller {
    uint8_t address[4];
    uint16_t port, guest_port;
};

struct policy {
    bool is_isolated; /* the guest has its named networks, and nothing else */
    struct rules rules;
    struct port_set host_ports; /* of the loopback, open at the gateway's address */
    struct port_set published;  /* the guest's UDP ports */

    /* The most recent senders to published UDP ports. The guest may answer them. */
    struct udp_caller callers[POLICY_CALLERS_MAX];
    unsigned next_caller;
};

enum policy_verdict {
    POLICY_ALLOW, /* it may leave the host */
    POLICY_LOCAL, /* it needs no new socket: DHCP, neighbours, a published port's answer */
    POLICY_NAME_QUERY,

    /* These are refusals. */
    POLICY_IGNORE,  /* dropped silently, such as multicast */
    POLICY_CLOSED,  /* no rule could open it */
    POLICY_NO_RULE, /* no rule allows it */
    POLICY_PRIVATE, /* see RULES_PRIVATE */
};

/* Replaces all that the set has. */
void port_set_fill(struct port_set *set, const uint16_t *ports, unsigned count);
void port_set_add(struct port_set *set, uint16_t port);
bool port_set_has(const struct port_set *set, uint16_t port);

/* Takes a whole packet of the guest's, and ignores a fragment. */
enum policy_verdict policy_judge(struct policy *policy, const struct packet *packet);

/* Whether a packet from libslirp may go to the guest. The check is needed because libslirp's UDP
 * sockets take datagrams from anyone. */
bool policy_admit(struct policy *policy, const struct packet *packet);
