#include "devices/net/policy.h"

#include <string.h>

#define DNS_PORT 53
#define DHCP_PORT 67

struct prefix {
    uint8_t bytes[16];
    unsigned bits;
};

static const struct prefix closed_ipv4[] = {
    {{0}, 8},                   /* 0.0.0.0 connects to the host itself */
    {{127}, 8},                 /* loopback */
    {{169, 254}, 16},           /* link-local, where clouds keep their credentials */
    {{224}, 3},                 /* multicast, reserved and broadcast */
    {{POLICY_NETWORK_IPV4}, 24} /* libslirp takes all of it for the loopback */
};

static const struct prefix closed_ipv6[] = {
    {{0}, 8},                    /* unspecified, loopback, and IPv4 mapped, but see below */
    {{0xfe, 0x80}, 10},          /* link-local */
    {{0xff}, 8},                 /* multicast */
    {{0xfd, 0, 0x0e, 0xc2}, 32}, /* Amazon's link-local services */
    {{POLICY_NETWORK_IPV6}, 64},
};

static const struct prefix nat64 = {{0, 0x64, 0xff, 0x9b}, 96};

static bool prefix_holds(const struct prefix *prefix, const uint8_t *address)
{
    unsigned whole = prefix->bits / 8, rest = prefix->bits % 8;
    return !memcmp(address, prefix->bytes, whole) &&
           (!rest || (address[whole] ^ prefix->bytes[whole]) >> (8 - rest) == 0);
}

static bool prefixes_hold(const struct prefix *prefixes, size_t count, const uint8_t *address)
{
    for (size_t i = 0; i < count; i++)
        if (prefix_holds(&prefixes[i], address))
            return true;
    return false;
}

static bool address_is_closed(uint16_t ether_type, const uint8_t *address)
{
    if (ether_type == PACKET_IPV6 && !prefix_holds(&nat64, address))
        return prefixes_hold(closed_ipv6, sizeof closed_ipv6 / sizeof *closed_ipv6, address);
    return prefixes_hold(closed_ipv4, sizeof closed_ipv4 / sizeof *closed_ipv4,
                         ether_type == PACKET_IPV6 ? address + 12 : address);
}

static bool address_is_local(uint16_t ether_type, const uint8_t *address, uint8_t last)
{
    const uint8_t ipv4[16] = {POLICY_NETWORK_IPV4, last}, ipv6[16] = {POLICY_NETWORK_IPV6, last};
    return !memcmp(address, ether_type == PACKET_IPV6 ? ipv6 : ipv4, 16);
}

void policy_set_host_ports(struct policy *policy, const uint16_t *ports, unsigned count)
{
    memset(policy->host_ports, 0, sizeof policy->host_ports);
    for (unsigned i = 0; i < count; i++)
        policy->host_ports[ports[i] / 8] |= 1 << ports[i] % 8;
}

static uint32_t caller_of(const struct endpoint *host, const struct endpoint *guest)
{
    return (uint32_t)host->port << 16 | guest->port;
}

static bool caller_is_known(const struct policy *policy, uint32_t caller)
{
    for (unsigned age = 1; age <= POLICY_CALLERS_MAX; age++)
        if (policy->callers[(policy->next_caller - age) % POLICY_CALLERS_MAX] == caller)
            return caller != 0;
    return false;
}

static bool host_port_is_open(const struct policy *policy, uint16_t port)
{
    return policy->host_ports[port / 8] >> port % 8 & 1;
}

void policy_observe(struct policy *policy, const struct packet *packet)
{
    if (packet->protocol != PACKET_UDP || packet->later_fragment ||
        !address_is_local(packet->ether_type, packet->source.address, POLICY_GATEWAY) ||
        host_port_is_open(policy, packet->source.port))
        return;
    uint32_t caller = caller_of(&packet->source, &packet->destination);
    if (!caller_is_known(policy, caller))
        policy->callers[policy->next_caller++ % POLICY_CALLERS_MAX] = caller;
}

static bool gateway_admits(const struct policy *policy, const struct packet *packet)
{
    bool open = host_port_is_open(policy, packet->destination.port);
    switch (packet->protocol) {
    case PACKET_TCP:
        /* Only a bare SYN makes a connection; the rest may belong to a published port. A fragment
         * could rewrite the flags of another. */
        return !packet->fragment &&
               (open || (packet->tcp_flags & (TCP_FLAG_SYN | TCP_FLAG_ACK)) != TCP_FLAG_SYN);
    case PACKET_UDP:
        /* A later fragment is of no use without the first, and cannot reach back to its ports. */
        return open || packet->later_fragment ||
               caller_is_known(policy, caller_of(&packet->destination, &packet->source));
    default: return packet->protocol == PACKET_ICMP;
    }
}

static bool packet_is_dhcp(const struct packet *packet)
{
    static const uint8_t everyone[] = {255, 255, 255, 255};
    const uint8_t *to = packet->destination.address;
    return packet->ether_type == PACKET_IPV4 && packet->protocol == PACKET_UDP &&
           packet->destination.port == DHCP_PORT &&
           (!memcmp(to, everyone, 4) || address_is_local(PACKET_IPV4, to, POLICY_GATEWAY));
}

enum policy_verdict policy_judge(const struct policy *policy, const struct packet *packet)
{
    uint16_t type = packet->ether_type;
    const uint8_t *to = packet->destination.address;
    if (type == PACKET_ARP || !address_is_closed(type, to) || packet_is_dhcp(packet))
        return POLICY_ALLOW;
    /* Neighbour discovery. libslirp 4.7 answers ICMPv6 itself, but later versions relay pings. */
    if (type == PACKET_IPV6 && packet->protocol == PACKET_ICMPV6)
        return (to[0] == 0xff && to[1] == 2) || address_is_local(type, to, POLICY_GATEWAY) ||
                       address_is_local(type, to, POLICY_NAME_SERVER) ||
                       !memcmp(to, (uint8_t[16]){0xfe, 0x80, [15] = POLICY_GATEWAY}, 16)
                   ? POLICY_ALLOW
                   : POLICY_DENY;
    if (address_is_local(type, to, POLICY_GATEWAY))
        return gateway_admits(policy, packet) ? POLICY_ALLOW : POLICY_DENY;
    if (address_is_local(type, to, POLICY_NAME_SERVER) && !packet->fragment &&
        packet->destination.port == DNS_PORT)
        return packet->protocol == PACKET_UDP ? POLICY_NAME_QUERY : POLICY_ALLOW;
    return POLICY_DENY;
}
