#include "devices/net/neighbours.h"

#include <string.h>

#include "devices/bytes.h"

enum { ARP_OPERATION = 6, ARP_SENDER = 8, ARP_TARGET = 18 };
enum { ARP_REQUEST = 1, ARP_REPLY = 2 };
enum { ROUTER_SOLICITATION = 133, SOLICITATION = 135, ADVERTISEMENT = 136, REDIRECT = 137 };
enum { ND_FLAGS = 4, ND_TARGET = 8, ND_OPTIONS = 24, ND_SOLICITED_OVERRIDE = 0x60 };
enum { OPTION_TARGET_MAC = 2, DHCP_CLIENT_PORT = 68, DHCPV6_CLIENT_PORT = 546 };

static int icmpv6_type(const uint8_t *frame, const struct packet *packet)
{
    bool has_type = packet->ether_type == PACKET_IPV6 && packet->protocol == PACKET_ICMPV6 &&
                    packet->end > packet->transport_offset;
    return has_type ? frame[packet->transport_offset] : -1;
}

bool neighbour_query_parse(struct neighbour_query *query, const uint8_t *frame,
                           const struct packet *packet)
{
    if (packet->ether_type == PACKET_ARP) {
        const uint8_t *arp = frame + ETHERNET_HEADER_SIZE;
        *query = (struct neighbour_query){.ether_type = PACKET_IPV4};
        memcpy(query->sender, arp + ARP_SENDER + MAC_SIZE, 4);
        memcpy(query->target, arp + ARP_TARGET + MAC_SIZE, 4);
        return load_be16(arp + ARP_OPERATION) == ARP_REQUEST;
    }
    if (icmpv6_type(frame, packet) != SOLICITATION ||
        packet->end < packet->transport_offset + ND_OPTIONS)
        return false;
    query->ether_type = PACKET_IPV6;
    memcpy(query->sender, packet->source.address, 16);
    memcpy(query->target, frame + packet->transport_offset + ND_TARGET, 16);
    return true;
}

static void arp_answer(struct wire *wire, const struct neighbour_query *query)
{
    static const uint8_t ethernet_and_ipv4[] = {0, 1, PACKET_IPV4 >> 8, 0, MAC_SIZE, 4};
    uint8_t frame[ETHERNET_HEADER_SIZE + ARP_SIZE], *arp = frame + ETHERNET_HEADER_SIZE;
    memcpy(frame, wire->guest_mac, MAC_SIZE);
    memcpy(frame + MAC_SIZE, gateway_mac, MAC_SIZE);
    store_be16(frame + 12, PACKET_ARP);
    memcpy(arp, ethernet_and_ipv4, sizeof ethernet_and_ipv4);
    store_be16(arp + ARP_OPERATION, ARP_REPLY);
    memcpy(arp + ARP_SENDER, gateway_mac, MAC_SIZE);
    memcpy(arp + ARP_SENDER + MAC_SIZE, query->target, 4);
    memcpy(arp + ARP_TARGET, wire->guest_mac, MAC_SIZE);
    memcpy(arp + ARP_TARGET + MAC_SIZE, query->sender, 4);
    wire_deliver(wire, frame, &(struct packet){.ether_type = PACKET_ARP, .end = sizeof frame});
}

static void advertisement_send(struct wire *wire, const struct neighbour_query *query)
{
    uint8_t message[ND_OPTIONS + 2 + MAC_SIZE] = {
        ADVERTISEMENT, [ND_FLAGS] = ND_SOLICITED_OVERRIDE, [ND_OPTIONS] = OPTION_TARGET_MAC, 1};
    memcpy(message + ND_TARGET, query->target, 16);
    memcpy(message + ND_OPTIONS + 2, gateway_mac, MAC_SIZE);
    struct packet headers = {.ether_type = PACKET_IPV6, .protocol = PACKET_ICMPV6};
    memcpy(headers.source.address, query->target, 16);
    memcpy(headers.destination.address, query->sender, 16);
    wire_inject(wire, &headers, message, sizeof message);
}

void neighbour_answer(struct wire *wire, const struct neighbour_query *query)
{
    if (query->ether_type == PACKET_IPV4)
        arp_answer(wire, query);
    else
        advertisement_send(wire, query);
}

bool neighbour_is_control(const uint8_t *frame, const struct packet *packet)
{
    int type = icmpv6_type(frame, packet), port = packet->destination.port;
    return (type >= ROUTER_SOLICITATION && type <= REDIRECT) ||
           (packet->protocol == PACKET_UDP &&
            (port == DHCP_CLIENT_PORT || port == DHCPV6_CLIENT_PORT));
}
