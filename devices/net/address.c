#include "devices/net/address.h"

#include <string.h>
#include <uv.h>

enum { IPV4_OFFSET = 12 };

const struct prefix nat64_prefix = {{0, 0x64, 0xff, 0x9b}, 96};
static const struct prefix mapped = {{[10] = 0xff, 0xff}, 96};

static const struct prefix private_ipv4[] = {
    {{10}, 8},         {{172, 16}, 12}, {{192, 168}, 16}, /* RFC 1918 */
    {{100, 64}, 10},                                      /* carriers' and VPNs' */
    {{192, 0, 0}, 24},                                    /* for protocols' own use */
    {{198, 18}, 15},                                      /* for benchmarks */
};

static const struct prefix private_ipv6[] = {{{0xfc}, 7}, {{0xfe, 0xc0}, 10}};

static bool prefix_holds(const struct prefix *prefix, const uint8_t *address)
{
    unsigned whole = prefix->bits / 8, rest = prefix->bits % 8;
    return !memcmp(address, prefix->bytes, whole) &&
           (!rest || (address[whole] ^ prefix->bytes[whole]) >> (8 - rest) == 0);
}

bool prefixes_hold(const struct prefix *prefixes, size_t count, const uint8_t *address)
{
    for (size_t i = 0; i < count; i++)
        if (prefix_holds(&prefixes[i], address))
            return true;
    return false;
}

struct address address_of(uint16_t ether_type, const uint8_t *bytes)
{
    struct address address;
    if (ether_type == PACKET_IPV6 && !prefix_holds(&nat64_prefix, bytes)) {
        memcpy(address.bytes, bytes, sizeof address.bytes);
        return address;
    }
    memcpy(address.bytes, mapped.bytes, IPV4_OFFSET);
    memcpy(address.bytes + IPV4_OFFSET, ether_type == PACKET_IPV6 ? bytes + IPV4_OFFSET : bytes, 4);
    return address;
}

bool address_is_ipv4(const struct address *address)
{
    return prefix_holds(&mapped, address->bytes);
}

int address_compare(const struct address *one, const struct address *other)
{
    return memcmp(one->bytes, other->bytes, sizeof one->bytes);
}

struct address_text address_print(const struct address *address)
{
    struct address_text printed;
    if (address_is_ipv4(address))
        uv_inet_ntop(AF_INET, address->bytes + IPV4_OFFSET, printed.text, sizeof printed.text);
    else
        uv_inet_ntop(AF_INET6, address->bytes, printed.text, sizeof printed.text);
    return printed;
}

bool address_parse(struct address *address, const char *text)
{
    uint8_t bytes[16];
    bool is_ipv6 = strchr(text, ':');
    if (strchr(text, '%') || uv_inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, bytes) != 0)
        return false;
    *address = address_of(is_ipv6 ? PACKET_IPV6 : PACKET_IPV4, bytes);
    return true;
}

bool address_is_private(const struct address *address)
{
    if (address_is_ipv4(address))
        return prefixes_hold(private_ipv4, sizeof private_ipv4 / sizeof *private_ipv4,
                             address->bytes + IPV4_OFFSET);
    return prefixes_hold(private_ipv6, sizeof private_ipv6 / sizeof *private_ipv6, address->bytes);
}
