/* The addresses of a named network. It is a /24 of IPv4, and a /64 of IPv6 that follows from it. */
#pragma once

#include "devices/net/address.h"

enum { MEMBER_NAME_SIZE = 64, MEMBER_NETWORKS_MAX = 8, MEMBER_HOST_BYTE = 3 };
enum { MEMBER_FIRST = 2, MEMBER_LAST = 254, MEMBER_BROADCAST = 255 }; /* that byte */

struct member_address {
    uint8_t bytes[4];
};

/* A.B.C.D has fd62:6572:AABB:CC00::DD. */
struct address member_ipv6(const struct member_address *member);

/* The member's address that one of either family stands for. False for any other IPv6 address. */
bool member_of(struct member_address *member, uint16_t ether_type, const uint8_t *address);

bool member_parse(struct member_address *member, const char *text);
struct address_text member_print(const struct member_address *member);
bool members_share_network(const struct member_address *one, const struct member_address *other);
