#include "devices/net/policy.h"

#include <string.h>

#define DNS_PORT 53
#define DHCP_PORT 67

static const struct prefix closed_ipv4[] = {
    {{0}, 8},                   /* 0.0.0.0 connects to the host itself */
    {{127}, 8},                 /* loopback */
    {{169, 254}, 16},           /* link-local, where clouds keep their credentials */
    {{224}, 3},                 /* multicast, reserved and broadcast */
    {{POLICY_NETWORK_IPV4}, 24} /* libslirp takes all of it for the loopback */
};

static const struct prefix closed_ipv6[] = {
    {{0}, 8},                    /* unspecified, loopback, and IPv4 mapped */
    {{0xfe, 0x80}, 10},          /* link-local */
    {{0xff}, 8},                 /* multicast */
    {{0xfd, 0, 0x0e, 0xc2}, 32}, /* Amazon's link-local services */
    {{POLICY_NETWORK_IPV6}, 64},
};

/* A NAT64 address is judged as the IPv4 address that it leads to. */
static bool address_is_closed(uint16_t ether_type, const uint8_t *address)
{
    if (ether_type == PACKET_IPV6 && !prefixes_hold(&nat64_prefix, 1, address))
        return prefixes_hold(closed_ipv6, sizeof closed_ipv6 / sizeof *closed_ipv6, address);
    return prefixes_hold(closed_ipv4, sizeof closed_ipv4 / sizeof *closed_ipv4,
                         ether_type == PACKET_IPV6 ? address + 12 : address);
}

static bool address_is_local(uint16_t ether_type, const uint8_t *address, uint8_t last)
{
    const uint8_t ipv4[16] = {POLICY_NETWORK_IPV4, last}, ipv6[16] = {POLICY_NETWORK_IPV6, last};
    return !memcmp(address, ether_type == PACKET_IPV6 ? ipv6 : ipv4, 16);
}

void port_set_add(struct port_set *set, uint16_t port)
{
    set->bits[port / 8] |= 1 << port % 8;
}

void port_set_fill(struct port_set *set, const uint16_t *ports, unsigned count)
{
    *set = (struct port_set){0};
    for (unsigned i = 0; i < count; i++)
        port_set_add(set, ports[i]);
}

bool port_set_has(const struct port_set *set, uint16_t port)
{
    return set->bits[port / 8] >> port % 8 & 1;
}

/* These take a packet from the guest. libslirp's published ports are all of IPv4. */
static bool is_from_published_port(const struct policy *policy, const struct packet *packet)
{
    return packet->protocol == PACKET_UDP && packet->ether_type == PACKET_IPV4 &&
           address_is_local(PACKET_IPV4, packet->source.address, POLICY_GUEST) &&
           port_set_has(&policy->published, packet->source.port);
}

static struct udp_caller caller_of(const struct packet *packet)
{
    struct udp_caller caller = {.port = packet->destination.port,
                                .guest_port = packet->source.port};
    memcpy(caller.address, packet->destination.address, sizeof caller.address);
    return caller;
}

static bool is_to_caller(const struct policy *policy, const struct packet *packet)
{
    if (!is_from_published_port(policy, packet))
        return false;
    struct udp_caller caller = caller_of(packet);
    for (unsigned age = 1; age <= POLICY_CALLERS_MAX; age++)
        if (!memcmp(&policy->callers[(policy->next_caller - age) % POLICY_CALLERS_MAX], &caller,
                    sizeof caller))
            return true;
    return false;
}

static bool is_dhcp(const struct packet *packet)
{
    static const uint8_t everyone[] = {255, 255, 255, 255};
    const uint8_t *to = packet->destination.address;
    return packet->ether_type == PACKET_IPV4 && packet->protocol == PACKET_UDP &&
           packet->destination.port == DHCP_PORT &&
           (!memcmp(to, everyone, 4) || address_is_local(PACKET_IPV4, to, POLICY_GATEWAY));
}

/* Also pings of the gateway, which libslirp answers. */
static bool is_neighbour_discovery(const struct packet *packet)
{
    const uint8_t *to = packet->destination.address;
    return packet->ether_type == PACKET_IPV6 && packet->protocol == PACKET_ICMPV6 &&
           ((to[0] == 0xff && to[1] == 2) || address_is_local(PACKET_IPV6, to, POLICY_GATEWAY) ||
            address_is_local(PACKET_IPV6, to, POLICY_NAME_SERVER) ||
            !memcmp(to, (uint8_t[16]){0xfe, 0x80, [15] = POLICY_GATEWAY}, 16));
}

static bool is_subnet_broadcast(const struct packet *packet)
{
    return packet->ether_type == PACKET_IPV4 &&
           address_is_local(PACKET_IPV4, packet->destination.address, 255);
}

static enum policy_verdict gateway_judge(const struct policy *policy, const struct packet *packet)
{
    if (packet->protocol == PACKET_ICMP)
        return POLICY_LOCAL;
    if (packet->protocol != PACKET_TCP && packet->protocol != PACKET_UDP)
        return POLICY_IGNORE;
    return port_set_has(&policy->host_ports, packet->destination.port) ? POLICY_ALLOW
                                                                       : POLICY_CLOSED;
}

static enum policy_verdict outside_judge(struct policy *policy, const struct packet *packet)
{
    static const enum policy_verdict verdicts[] = {[RULES_ALLOW] = POLICY_ALLOW,
                                                   [RULES_NO_MATCH] = POLICY_NO_RULE,
                                                   [RULES_PRIVATE] = POLICY_PRIVATE};
    if (policy->is_isolated || address_is_closed(packet->ether_type, packet->destination.address))
        return POLICY_CLOSED;
    return verdicts[rules_judge(&policy->rules, packet)];
}

enum policy_verdict policy_judge(struct policy *policy, const struct packet *packet)
{
    uint16_t type = packet->ether_type;
    const uint8_t *to = packet->destination.address;
    if (type == PACKET_ARP || is_dhcp(packet) || is_neighbour_discovery(packet))
        return POLICY_LOCAL;
    if (packet_is_multicast(packet) || is_subnet_broadcast(packet) || packet->fragment)
        return POLICY_IGNORE;
    if (is_to_caller(policy, packet))
        return POLICY_LOCAL;
    if (address_is_local(type, to, POLICY_GATEWAY))
        return gateway_judge(policy, packet);
    if (address_is_local(type, to, POLICY_NAME_SERVER) && packet->destination.port == DNS_PORT)
        return POLICY_NAME_QUERY;
    return outside_judge(policy, packet);
}

bool policy_admit(struct policy *policy, const struct packet *packet)
{
    if (packet->protocol != PACKET_UDP || packet->later_fragment)
        return true;
    struct packet reply = packet_reversed(packet);
    if (is_from_published_port(policy, &reply) && !is_to_caller(policy, &reply))
        policy->callers[policy->next_caller++ % POLICY_CALLERS_MAX] = caller_of(&reply);
    enum policy_verdict verdict = policy_judge(policy, &reply);
    return verdict == POLICY_ALLOW || verdict == POLICY_LOCAL;
}
