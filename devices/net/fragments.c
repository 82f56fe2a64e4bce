#include "devices/net/fragments.h"

#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"

/* RFC 791, 3.1. */
enum { IPV4_ID = 4, IPV4_FRAGMENT = 6, IPV4_MORE_FRAGMENTS = 0x2000, IPV4_OFFSET_MASK = 0x1fff };

/* RFC 8200, 4.5. The lowest bit of the offset tells that more follow. */
enum { IPV6_NEXT_HEADER = 6, FRAGMENT_HEADER = 44, FRAGMENT_HEADER_SIZE = 8 };
enum { FRAGMENT_OFFSET = 2, FRAGMENT_ID = 4, FRAGMENT_MORE = 1 };

enum { FRAGMENT_UNIT = 8 };

struct fragment {
    uint32_t id;
    bool has_more;
    size_t offset, size;
    const uint8_t *data;
};

struct partial_datagram {
    uint32_t id;
    size_t size; /* of what has come after the IP header; 0 once it is whole */
    struct packet first;
    uint8_t frame[FRAME_SIZE_MAX];
};

bool packet_is_fragment(const struct packet *packet)
{
    return packet->ether_type == PACKET_IPV6 ? packet->protocol == FRAGMENT_HEADER
                                             : packet->fragment;
}

static bool fragment_parse(struct fragment *fragment, const uint8_t *frame,
                           const struct packet *packet)
{
    const uint8_t *ip = frame + ETHERNET_HEADER_SIZE, *rest = frame + packet->transport_offset;
    size_t size = packet->end - packet->transport_offset;
    if (packet->ether_type == PACKET_IPV4) {
        size_t place = load_be16(ip + IPV4_FRAGMENT);
        *fragment = (struct fragment){load_be16(ip + IPV4_ID), place & IPV4_MORE_FRAGMENTS,
                                      (place & IPV4_OFFSET_MASK) * FRAGMENT_UNIT, size, rest};
        return true;
    }
    if (size < FRAGMENT_HEADER_SIZE)
        return false;
    size_t place = load_be16(rest + FRAGMENT_OFFSET);
    *fragment = (struct fragment){load_be32(rest + FRAGMENT_ID), place & FRAGMENT_MORE,
                                  place - place % FRAGMENT_UNIT, size - FRAGMENT_HEADER_SIZE,
                                  rest + FRAGMENT_HEADER_SIZE};
    return true;
}

/* The datagram gets the first fragment's headers, without what marks it as a fragment. */
static struct partial_datagram *datagram_begin(struct reassembly *reassembly, const uint8_t *frame,
                                               const struct packet *packet, uint32_t id)
{
    struct partial_datagram **slot = &reassembly->slots[reassembly->next_slot++ % REASSEMBLY_SLOTS];
    if (!*slot && !(*slot = malloc(sizeof **slot)))
        return NULL;
    struct partial_datagram *datagram = *slot;
    datagram->id = id;
    datagram->size = 0;
    datagram->first = *packet;
    memcpy(datagram->frame, frame, packet->transport_offset);
    uint8_t *ip = datagram->frame + ETHERNET_HEADER_SIZE;
    if (packet->ether_type == PACKET_IPV6)
        ip[IPV6_NEXT_HEADER] = frame[packet->transport_offset];
    else
        store_be16(ip + IPV4_FRAGMENT, 0);
    return datagram;
}

static bool datagram_awaits(const struct partial_datagram *datagram, const struct packet *packet,
                            const struct fragment *fragment)
{
    const struct packet *first = &datagram->first;
    return datagram->size == fragment->offset && datagram->id == fragment->id &&
           first->ether_type == packet->ether_type && first->protocol == packet->protocol &&
           !memcmp(first->source.address, packet->source.address, 16) &&
           !memcmp(first->destination.address, packet->destination.address, 16);
}

static struct partial_datagram *datagram_find(const struct reassembly *reassembly,
                                              const struct packet *packet,
                                              const struct fragment *fragment)
{
    for (unsigned i = 0; i < REASSEMBLY_SLOTS; i++)
        if (reassembly->slots[i] && datagram_awaits(reassembly->slots[i], packet, fragment))
            return reassembly->slots[i];
    return NULL;
}

/* IPv4's length field counts the IP header too. */
static size_t end_max(const struct packet *packet)
{
    return packet->ether_type == PACKET_IPV6 ? FRAME_SIZE_MAX : ETHERNET_HEADER_SIZE + UINT16_MAX;
}

const uint8_t *reassembly_add(struct reassembly *reassembly, const uint8_t *frame,
                              struct packet *packet)
{
    struct fragment fragment;
    if (!fragment_parse(&fragment, frame, packet))
        return NULL;
    struct partial_datagram *datagram =
        fragment.offset ? datagram_find(reassembly, packet, &fragment)
                        : datagram_begin(reassembly, frame, packet, fragment.id);
    if (!datagram)
        return NULL;
    size_t start = datagram->first.transport_offset + fragment.offset, end = start + fragment.size;
    if (end > end_max(packet))
        return NULL;
    memcpy(datagram->frame + start, fragment.data, fragment.size);
    datagram->size = fragment.has_more ? fragment.offset + fragment.size : 0;
    if (fragment.has_more)
        return NULL;
    packet_set_end(datagram->frame, &datagram->first, end);
    return packet_parse(packet, datagram->frame, end) ? datagram->frame : NULL;
}

void reassembly_free(struct reassembly *reassembly)
{
    for (unsigned i = 0; i < REASSEMBLY_SLOTS; i++)
        free(reassembly->slots[i]);
}

/* The packet may be a fragment itself. */
static void ipv4_mark(uint8_t *ip, size_t offset, bool has_more)
{
    uint16_t before = load_be16(ip + IPV4_FRAGMENT);
    has_more |= before & IPV4_MORE_FRAGMENTS;
    store_be16(ip + IPV4_FRAGMENT, ((before + offset / FRAGMENT_UNIT) & IPV4_OFFSET_MASK) |
                                       (has_more ? IPV4_MORE_FRAGMENTS : 0));
}

static void ipv6_mark(uint8_t *ip, size_t offset, bool has_more, uint32_t id)
{
    uint8_t *header = ip + IPV6_HEADER_SIZE;
    header[0] = ip[IPV6_NEXT_HEADER];
    header[1] = 0;
    store_be16(header + FRAGMENT_OFFSET, offset | (has_more ? FRAGMENT_MORE : 0));
    store_be32(header + FRAGMENT_ID, id);
    ip[IPV6_NEXT_HEADER] = FRAGMENT_HEADER;
}

size_t fragment_cut(uint8_t *part, const uint8_t *frame, const struct packet *packet, size_t offset,
                    uint32_t id)
{
    bool is_ipv6 = packet->ether_type == PACKET_IPV6;
    size_t head = packet->transport_offset + (is_ipv6 ? FRAGMENT_HEADER_SIZE : 0);
    size_t left = packet->end - packet->transport_offset - offset;
    size_t size = min_u64(left, (ETHERNET_FRAME_MAX - head) / FRAGMENT_UNIT * FRAGMENT_UNIT);
    memcpy(part, frame, packet->transport_offset);
    memcpy(part + head, frame + packet->transport_offset + offset, size);
    if (is_ipv6)
        ipv6_mark(part + ETHERNET_HEADER_SIZE, offset, size < left, id);
    else
        ipv4_mark(part + ETHERNET_HEADER_SIZE, offset, size < left);
    struct packet cut = *packet;
    packet_set_end(part, &cut, head + size);
    return size;
}
