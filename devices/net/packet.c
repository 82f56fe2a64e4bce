#include "devices/net/packet.h"

#include <string.h>

#include "devices/bytes.h"

#define TCP_HEADER_SIZE 20
#define UDP_HEADER_SIZE 8
#define HOP_LIMIT 64
#define HOP_LIMIT_OF_NEIGHBOURS 255 /* RFC 4861 drops messages with any other */

enum { IPV4_LENGTH = 2, IPV4_CHECKSUM = 10, IPV4_SOURCE = 12, IPV4_DESTINATION = 16 };
enum { IPV6_LENGTH = 4, TCP_SEQUENCE = 4, TCP_FLAGS = 13 };
enum { OPTION_END, OPTION_NOTHING, OPTION_MSS, OPTION_MSS_SIZE = 4 };

const uint8_t gateway_mac[MAC_SIZE] = {0x52, 0x55, 10, 0, 2, 2};

static bool parse_ipv4(struct packet *packet, const uint8_t *ip, size_t size)
{
    if (size < IPV4_HEADER_SIZE || ip[0] >> 4 != 4)
        return false;
    size_t header = (size_t)(ip[0] & 15) * 4, total = load_be16(ip + 2);
    packet->fragment = load_be16(ip + 6) & 0x3fff;
    packet->later_fragment = load_be16(ip + 6) & 0x1fff;
    packet->protocol = ip[9];
    memcpy(packet->source.address, ip + 12, 4);
    memcpy(packet->destination.address, ip + 16, 4);
    packet->transport_offset = ETHERNET_HEADER_SIZE + header;
    packet->end = ETHERNET_HEADER_SIZE + total;
    return header >= IPV4_HEADER_SIZE && header <= total && total <= size;
}

/* Extension headers are not followed, as libslirp drops them too. */
static bool parse_ipv6(struct packet *packet, const uint8_t *ip, size_t size)
{
    if (size < IPV6_HEADER_SIZE || ip[0] >> 4 != 6)
        return false;
    packet->protocol = ip[6];
    memcpy(packet->source.address, ip + 8, 16);
    memcpy(packet->destination.address, ip + 24, 16);
    packet->transport_offset = ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE;
    packet->end = packet->transport_offset + load_be16(ip + 4);
    return packet->end <= ETHERNET_HEADER_SIZE + size;
}

static bool parse_transport(struct packet *packet, const uint8_t *frame)
{
    const uint8_t *header = frame + packet->transport_offset;
    size_t size = packet->end - packet->transport_offset, header_size = UDP_HEADER_SIZE;
    bool tcp = packet->protocol == PACKET_TCP;
    packet->payload_offset = packet->transport_offset;
    if (packet->later_fragment || (!tcp && packet->protocol != PACKET_UDP))
        return true;
    if (size < (tcp ? TCP_HEADER_SIZE : UDP_HEADER_SIZE))
        return false;
    packet->source.port = load_be16(header);
    packet->destination.port = load_be16(header + 2);
    if (tcp) {
        packet->sequence = load_be32(header + 4);
        packet->acknowledged = load_be32(header + 8);
        packet->tcp_flags = header[13];
        header_size = (size_t)(header[12] >> 4) * 4;
    }
    packet->payload_offset += header_size;
    return header_size <= size && (!tcp || header_size >= TCP_HEADER_SIZE);
}

bool packet_parse(struct packet *packet, const uint8_t *frame, size_t size)
{
    if (size < ETHERNET_HEADER_SIZE)
        return false;
    *packet = (struct packet){.ether_type = load_be16(frame + 12), .end = size};
    const uint8_t *ip = frame + ETHERNET_HEADER_SIZE;
    size -= ETHERNET_HEADER_SIZE;
    switch (packet->ether_type) {
    case PACKET_ARP: return size >= ARP_SIZE;
    case PACKET_IPV4: return parse_ipv4(packet, ip, size) && parse_transport(packet, frame);
    case PACKET_IPV6: return parse_ipv6(packet, ip, size) && parse_transport(packet, frame);
    default: return false;
    }
}

size_t packet_frame_size(const uint8_t *frame)
{
    const uint8_t *ip = frame + ETHERNET_HEADER_SIZE;
    if (load_be16(frame + 12) == PACKET_IPV6)
        return ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + load_be16(ip + IPV6_LENGTH);
    if (load_be16(frame + 12) == PACKET_IPV4)
        return ETHERNET_HEADER_SIZE + load_be16(ip + IPV4_LENGTH);
    return 0;
}

bool packet_is_multicast(const struct packet *packet)
{
    const uint8_t *to = packet->destination.address;
    return packet->ether_type == PACKET_IPV6 ? to[0] == 0xff : to[0] >= 224;
}

bool packet_is_syn(const struct packet *packet)
{
    return (packet->tcp_flags & (TCP_FLAG_SYN | TCP_FLAG_ACK | TCP_FLAG_RST)) == TCP_FLAG_SYN;
}

uint32_t packet_sequence_end(const struct packet *packet)
{
    return packet->sequence + (uint32_t)(packet->end - packet->payload_offset) +
           !!(packet->tcp_flags & TCP_FLAG_SYN) + !!(packet->tcp_flags & TCP_FLAG_FIN);
}

struct packet packet_reset(const struct packet *packet)
{
    struct packet reset = packet_reversed(packet);
    if (packet->tcp_flags & TCP_FLAG_ACK) {
        reset.tcp_flags = TCP_FLAG_RST;
        reset.sequence = packet->acknowledged;
    } else {
        reset.tcp_flags = TCP_FLAG_RST | TCP_FLAG_ACK;
        reset.acknowledged = packet_sequence_end(packet);
    }
    return reset;
}

struct packet packet_reversed(const struct packet *packet)
{
    return (struct packet){.ether_type = packet->ether_type,
                           .protocol = packet->protocol,
                           .source = packet->destination,
                           .destination = packet->source};
}

static uint16_t sum_fold(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

uint16_t packet_sum(const uint8_t *bytes, size_t size)
{
    /* Halves are summed in 32-bit lanes, which hold the carries of far more than one frame. */
    typedef uint32_t lanes __attribute__((vector_size(16)));
    lanes low = {0}, high = {0};
    for (; size >= 2 * sizeof(lanes); bytes += 2 * sizeof(lanes), size -= 2 * sizeof(lanes)) {
        lanes first, second;
        memcpy(&first, bytes, sizeof first);
        memcpy(&second, bytes + sizeof first, sizeof second);
        low += first + second;
        high += (first >> 16) + (second >> 16);
    }
    low -= high << 16;
    uint64_t sum = 0;
    for (unsigned i = 0; i < 4; i++)
        sum += (uint64_t)low[i] + high[i];
    for (size_t i = 0; i < size; i++)
        sum += (uint64_t)bytes[i] << (i % 2 * 8);
    return sum_fold(sum);
}

static uint8_t *checksum_field(uint8_t *frame, const struct packet *packet)
{
    size_t offset = packet->protocol == PACKET_TCP ? 16 : packet->protocol == PACKET_UDP ? 6 : 2;
    return frame + packet->transport_offset + offset;
}

void packet_fill_checksum(uint8_t *frame, const struct packet *packet)
{
    uint8_t *header = frame + packet->transport_offset;
    uint8_t *field = checksum_field(frame, packet);
    size_t size = packet->end - packet->transport_offset;
    uint8_t rest[] = {0, packet->protocol, (uint8_t)(size >> 8), (uint8_t)size};
    memset(field, 0, 2);
    uint16_t checksum = ~sum_fold((uint64_t)packet_sum(packet->source.address, 16) +
                                  packet_sum(packet->destination.address, 16) +
                                  packet_sum(rest, sizeof rest) + packet_sum(header, size));
    if (!checksum && packet->protocol == PACKET_UDP)
        checksum = 0xffff;
    store_le16(field, checksum);
}

/* RFC 1624. It suits a first fragment too, whose checksum covers the others. */
static void checksum_adjust(uint8_t *field, const uint8_t *before, const uint8_t *after)
{
    uint64_t sum = (uint64_t)(uint16_t)~load_le16(field) + (uint16_t)~packet_sum(before, 4) +
                   packet_sum(after, 4);
    store_le16(field, (uint16_t)~sum_fold(sum) ?: 0xffff);
}

static void address_replace(uint8_t *frame, const struct packet *packet, size_t offset,
                            const uint8_t *address)
{
    uint8_t *ip = frame + ETHERNET_HEADER_SIZE;
    bool has_ports = packet->payload_offset > packet->transport_offset;
    /* UDP over IPv4 may go without a checksum. */
    if (has_ports && (packet->protocol == PACKET_TCP || load_le16(checksum_field(frame, packet))))
        checksum_adjust(checksum_field(frame, packet), ip + offset, address);
    checksum_adjust(ip + IPV4_CHECKSUM, ip + offset, address);
    memcpy(ip + offset, address, 4);
}

void packet_set_source(uint8_t *frame, struct packet *packet, const uint8_t address[4])
{
    address_replace(frame, packet, IPV4_SOURCE, address);
    memcpy(packet->source.address, address, 4);
}

void packet_set_destination(uint8_t *frame, struct packet *packet, const uint8_t address[4])
{
    address_replace(frame, packet, IPV4_DESTINATION, address);
    memcpy(packet->destination.address, address, 4);
}

void packet_set_end(uint8_t *frame, struct packet *packet, size_t end)
{
    uint8_t *ip = frame + ETHERNET_HEADER_SIZE;
    packet->end = end;
    if (packet->ether_type == PACKET_IPV6) {
        store_be16(ip + IPV6_LENGTH, end - packet->transport_offset);
        return;
    }
    store_be16(ip + IPV4_LENGTH, end - ETHERNET_HEADER_SIZE);
    store_le16(ip + IPV4_CHECKSUM, 0);
    store_le16(ip + IPV4_CHECKSUM,
               ~packet_sum(ip, packet->transport_offset - ETHERNET_HEADER_SIZE));
}

struct packet packet_cut_segment(uint8_t *part, const uint8_t *frame, const struct packet *packet,
                                 size_t offset)
{
    struct packet cut = *packet;
    size_t head = packet->payload_offset, left = packet->end - head - offset;
    size_t size = min_u64(left, ETHERNET_FRAME_MAX - head);
    memcpy(part, frame, head);
    memcpy(part + head, frame + head + offset, size);
    packet_set_end(part, &cut, head + size);
    cut.sequence += (uint32_t)offset;
    if (size < left)
        cut.tcp_flags &= (uint8_t) ~(TCP_FLAG_FIN | TCP_FLAG_PUSH);
    store_be32(part + cut.transport_offset + TCP_SEQUENCE, cut.sequence);
    part[cut.transport_offset + TCP_FLAGS] = cut.tcp_flags;
    packet_fill_checksum(part, &cut);
    return cut;
}

/* Returns the size of the header. */
static size_t build_ip(uint8_t *ip, const struct packet *packet, size_t transport_size)
{
    if (packet->ether_type == PACKET_IPV6) {
        ip[0] = 0x60;
        store_be16(ip + 4, transport_size);
        ip[6] = packet->protocol;
        ip[7] = packet->protocol == PACKET_ICMPV6 ? HOP_LIMIT_OF_NEIGHBOURS : HOP_LIMIT;
        memcpy(ip + 8, packet->source.address, 16);
        memcpy(ip + 24, packet->destination.address, 16);
        return IPV6_HEADER_SIZE;
    }
    ip[0] = 0x45;
    store_be16(ip + 2, IPV4_HEADER_SIZE + transport_size);
    ip[8] = HOP_LIMIT;
    ip[9] = packet->protocol;
    memcpy(ip + 12, packet->source.address, 4);
    memcpy(ip + 16, packet->destination.address, 4);
    store_le16(ip + 10, ~packet_sum(ip, IPV4_HEADER_SIZE));
    return IPV4_HEADER_SIZE;
}

size_t packet_build(uint8_t *frame, const uint8_t *mac, const struct packet *headers,
                    const void *payload, size_t size)
{
    struct packet packet = *headers;
    size_t header_size = packet.protocol == PACKET_TCP   ? TCP_HEADER_SIZE
                         : packet.protocol == PACKET_UDP ? UDP_HEADER_SIZE
                                                         : 0;
    header_size += packet.mss ? OPTION_MSS_SIZE : 0;
    memset(frame, 0, PACKET_HEADERS_MAX);
    memcpy(frame, mac, MAC_SIZE);
    memcpy(frame + MAC_SIZE, gateway_mac, MAC_SIZE);
    store_be16(frame + 12, packet.ether_type);
    packet.transport_offset =
        ETHERNET_HEADER_SIZE + build_ip(frame + ETHERNET_HEADER_SIZE, &packet, header_size + size);
    packet.end = packet.transport_offset + header_size + size;
    uint8_t *header = frame + packet.transport_offset;
    if (header_size) {
        store_be16(header, packet.source.port);
        store_be16(header + 2, packet.destination.port);
    }
    if (packet.protocol == PACKET_TCP) {
        store_be32(header + 4, packet.sequence);
        store_be32(header + 8, packet.acknowledged);
        header[12] = (uint8_t)(header_size / 4 << 4);
        header[13] = packet.tcp_flags;
        store_be16(header + 14, UINT16_MAX);
    } else if (packet.protocol == PACKET_UDP) {
        store_be16(header + 4, header_size + size);
    }
    if (packet.mss)
        store_be32(header + TCP_HEADER_SIZE, OPTION_MSS << 24 | OPTION_MSS_SIZE << 16 | packet.mss);
    if (size)
        memcpy(header + header_size, payload, size);
    packet_fill_checksum(frame, &packet);
    return packet.end;
}

uint16_t packet_ethernet_mss(const struct packet *packet)
{
    return ETHERNET_MTU - TCP_HEADER_SIZE -
           (packet->ether_type == PACKET_IPV6 ? IPV6_HEADER_SIZE : IPV4_HEADER_SIZE);
}

size_t packet_find_mss(const uint8_t *frame, const struct packet *packet)
{
    size_t at = packet->transport_offset + TCP_HEADER_SIZE;
    while (at + 4 <= packet->payload_offset && frame[at] != OPTION_END) {
        if (frame[at] == OPTION_MSS && frame[at + 1] == 4)
            return at + 2;
        at += frame[at] == OPTION_NOTHING || !frame[at + 1] ? 1 : frame[at + 1];
    }
    return 0;
}
