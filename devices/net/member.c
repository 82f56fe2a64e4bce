#include "devices/net/member.h"

#include <string.h>
#include <uv.h>

enum { NETWORK_SIZE = 3, NETWORK_IN_IPV6 = 4 };

struct address member_ipv6(const struct member_address *member)
{
    struct address address = {{0xfd, 0x62, 0x65, 0x72, [15] = member->bytes[NETWORK_SIZE]}};
    memcpy(address.bytes + NETWORK_IN_IPV6, member->bytes, NETWORK_SIZE);
    return address;
}

bool member_of(struct member_address *member, uint16_t ether_type, const uint8_t *address)
{
    if (ether_type != PACKET_IPV6) {
        memcpy(member->bytes, address, sizeof member->bytes);
        return true;
    }
    memcpy(member->bytes, address + NETWORK_IN_IPV6, NETWORK_SIZE);
    member->bytes[NETWORK_SIZE] = address[15];
    return memcmp(member_ipv6(member).bytes, address, sizeof(struct address)) == 0;
}

bool member_parse(struct member_address *member, const char *text)
{
    return uv_inet_pton(AF_INET, text, member->bytes) == 0;
}

struct address_text member_print(const struct member_address *member)
{
    struct address address = address_of(PACKET_IPV4, member->bytes);
    return address_print(&address);
}

bool members_share_network(const struct member_address *one, const struct member_address *other)
{
    return memcmp(one->bytes, other->bytes, NETWORK_SIZE) == 0;
}
