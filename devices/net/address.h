/* Addresses of both families in one form, and the ranges that the NAT treats apart. */
#pragma once

#include "devices/net/packet.h"

/* An IPv4 address is mapped into IPv6, as ::ffff:A.B.C.D. */
struct address {
    uint8_t bytes[16];
};

struct address_text {
    char text[48];
};

/* An IPv6 address of NAT64's well-known prefix counts as the IPv4 one that it leads to. */
struct address address_of(uint16_t ether_type, const uint8_t *bytes);

bool address_is_ipv4(const struct address *address);
int address_compare(const struct address *one, const struct address *other);
struct address_text address_print(const struct address *address);
bool address_parse(struct address *address, const char *text);

/* One that only means something on a local network, such as 10.0.0.1 or fd12::1. */
bool address_is_private(const struct address *address);

struct prefix {
    uint8_t bytes[16];
    unsigned bits;
};

extern const struct prefix nat64_prefix; /* 64:ff9b::/96 */

bool prefixes_hold(const struct prefix *prefixes, size_t count, const uint8_t *address);
