/* Where a guest may send. Every frame is judged here before libslirp sees it, because libslirp
 * lets some through to the host's loopback whatever it is told, and knows nothing of ports. */
#pragma once

#include "devices/net/packet.h"

#define POLICY_NETWORK_IPV4 10, 0, 2                                       /* a /24 */
#define POLICY_NETWORK_IPV6 0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 /* of a /64 */
#define POLICY_CALLERS_MAX 1024

enum { POLICY_GATEWAY = 2, POLICY_NAME_SERVER = 3, POLICY_GUEST = 15 }; /* the last byte */

struct policy {
    uint8_t host_ports[65536 / 8];
    /* The latest host sockets to have sent to a published UDP port, which may be answered. */
    uint32_t callers[POLICY_CALLERS_MAX];
    unsigned next_caller;
};

enum policy_verdict { POLICY_DENY, POLICY_ALLOW, POLICY_NAME_QUERY };

/* Opens these ports of the host's loopback at the gateway's address, and closes all others. */
void policy_set_host_ports(struct policy *policy, const uint16_t *ports, unsigned count);

/* Shows the policy a packet on its way to the guest. */
void policy_observe(struct policy *policy, const struct packet *packet);

enum policy_verdict policy_judge(const struct policy *policy, const struct packet *packet);
