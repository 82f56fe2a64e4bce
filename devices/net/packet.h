/* Reading and writing the headers of Ethernet frames. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAC_SIZE 6
#define ETHERNET_HEADER_SIZE 14
#define ETHERNET_MTU 1500
#define ETHERNET_FRAME_MAX (ETHERNET_HEADER_SIZE + ETHERNET_MTU)
#define ARP_SIZE 28
#define IPV4_HEADER_SIZE 20
#define IPV6_HEADER_SIZE 40
#define FRAME_SIZE_MAX (ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + 65535)
#define PACKET_HEADERS_MAX (ETHERNET_HEADER_SIZE + IPV6_HEADER_SIZE + 24) /* in packet_build */

enum { PACKET_ARP = 0x0806, PACKET_IPV4 = 0x0800, PACKET_IPV6 = 0x86dd };
enum { PACKET_ICMP = 1, PACKET_TCP = 6, PACKET_UDP = 17, PACKET_ICMPV6 = 58 };
enum { TCP_FLAG_FIN = 1, TCP_FLAG_SYN = 2, TCP_FLAG_RST = 4, TCP_FLAG_PUSH = 8, TCP_FLAG_ACK = 16 };

extern const uint8_t gateway_mac[MAC_SIZE];

struct endpoint {
    uint8_t address[16]; /* IPv4 uses the first four bytes */
    uint16_t port;
};

struct packet {
    uint16_t ether_type;
    uint8_t protocol;
    bool fragment;       /* any part of a fragmented datagram */
    bool later_fragment; /* a part with no transport header, and so no ports */
    struct endpoint source, destination;
    uint8_t tcp_flags;
    uint16_t mss; /* an option for packet_build() to add, or 0 */
    uint32_t sequence, acknowledged;
    size_t transport_offset, payload_offset, end; /* from the start of the frame */
};

/* False for anything but ARP and IP, and for headers that are cut short or contradict the size. */
bool packet_parse(struct packet *packet, const uint8_t *frame, size_t size);

/* The size of an IP frame, from its first PACKET_SIZE_PREFIX bytes; or 0 for any other frame. */
#define PACKET_SIZE_PREFIX (ETHERNET_HEADER_SIZE + IPV4_HEADER_SIZE)
size_t packet_frame_size(const uint8_t *frame);

/* For IPv4, this includes the reserved range and 255.255.255.255. */
bool packet_is_multicast(const struct packet *packet);

/* Whether it is a TCP segment that asks for a connection. */
bool packet_is_syn(const struct packet *packet);

/* The sequence number that follows a TCP segment. */
uint32_t packet_sequence_end(const struct packet *packet);

/* The headers of the reset that answers a TCP segment (RFC 9293, 3.10.7.1). */
struct packet packet_reset(const struct packet *packet);

/* The headers of the reply to `packet`, with no payload, flags or numbers yet. */
struct packet packet_reversed(const struct packet *packet);

/* Writes a TCP, UDP or ICMPv6 frame from the gateway to `mac`, and returns its size. */
size_t packet_build(uint8_t *frame, const uint8_t *mac, const struct packet *headers,
                    const void *payload, size_t size);

/* The Internet checksum's sum, folded but not inverted, in the machine's byte order. */
uint16_t packet_sum(const uint8_t *bytes, size_t size);

/* Computes the whole TCP or UDP checksum, whatever its field held. */
void packet_fill_checksum(uint8_t *frame, const struct packet *packet);

/* Changes an address of an IPv4 packet, and the checksums that cover it. */
void packet_set_source(uint8_t *frame, struct packet *packet, const uint8_t address[4]);
void packet_set_destination(uint8_t *frame, struct packet *packet, const uint8_t address[4]);

/* Gives an IP packet a new size. It updates the IPv4 header's checksum, but not TCP's or UDP's. */
void packet_set_end(uint8_t *frame, struct packet *packet, size_t end);

/* Writes the part of a large TCP segment that starts `offset` bytes into its payload, and that
 * fills ETHERNET_FRAME_MAX at most. Returns its headers. */
struct packet packet_cut_segment(uint8_t *part, const uint8_t *frame, const struct packet *packet,
                                 size_t offset);

/* The segment size that fills an Ethernet MTU. */
uint16_t packet_ethernet_mss(const struct packet *packet);

/* The offset of the value of a TCP header's MSS option, or 0. */
size_t packet_find_mss(const uint8_t *frame, const struct packet *packet);
