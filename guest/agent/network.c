/* Gives the guest's card its addresses on named networks. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NETWORK_POLL_MS 20
#define NETWORK_TIMEOUT_MS 30000
#define DISCARD_PORT 9
#define GATEWAY "0202000A" /* 10.0.2.2, as /proc shows it */

/* The index of the interface that has a route through the NAT, or 0. */
static unsigned card_find(void)
{
    FILE *routes = fopen("/proc/net/route", "re");
    if (!routes)
        return 0;
    char line[256], name[IF_NAMESIZE], gateway[16];
    bool found = false;
    while (!found && fgets(line, sizeof line, routes))
        found = sscanf(line, "%15s %*s %15s", name, gateway) == 2 && !strcmp(gateway, GATEWAY);
    (void)fclose(routes);
    return found ? if_nametoindex(name) : 0;
}

/* The first command of a job usually needs the network, and DHCP may still be under way. */
void network_await(void)
{
    for (int ms = 0; ms < NETWORK_TIMEOUT_MS && !card_find(); ms += NETWORK_POLL_MS)
        usleep(NETWORK_POLL_MS * 1000);
}

/* Returns 0, or an errno. */
static int address_change(unsigned card, uint16_t type, int family, const uint8_t *address)
{
    size_t size = family == AF_INET ? 4 : 16;
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg message;
        struct rtattr local;
        uint8_t address[16];
    } request = {
        {NLMSG_LENGTH(sizeof request.message) + RTA_LENGTH(size), type,
         .nlmsg_flags =
             NLM_F_REQUEST | NLM_F_ACK | (type == RTM_NEWADDR ? NLM_F_CREATE | NLM_F_EXCL : 0)},
        {family, family == AF_INET ? 24 : 64, IFA_F_NODAD, RT_SCOPE_UNIVERSE, card},
        .local = {RTA_LENGTH(size), IFA_LOCAL},
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr outcome;
    } reply = {0};
    memcpy(request.address, address, size);
    int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    bool has_reply = send(kernel, &request, request.header.nlmsg_len, 0) > 0 &&
                     recv(kernel, &reply, sizeof reply, 0) == sizeof reply;
    close(kernel);
    return has_reply ? -reply.outcome.error : EIO;
}

/* The host delivers to an address only after it has seen a packet from it. This sends one to the
 * subnet's address that ends in 1, which no member has. */
static void address_announce(int family, const uint8_t *address)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(DISCARD_PORT)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(DISCARD_PORT)};
    int sender = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (family == AF_INET) {
        memcpy(&ipv4.sin_addr, (uint8_t[]){address[0], address[1], address[2], 1}, 4);
        sendto(sender, "", 0, MSG_DONTWAIT, (struct sockaddr *)&ipv4, sizeof ipv4);
    } else {
        memcpy(&ipv6.sin6_addr, address, 15);
        ipv6.sin6_addr.s6_addr[15] = 1;
        sendto(sender, "", 0, MSG_DONTWAIT, (struct sockaddr *)&ipv6, sizeof ipv6);
    }
    close(sender);
}

static void address_add(unsigned card, int family, const uint8_t *address, bool announces_all)
{
    int failure = address_change(card, RTM_NEWADDR, family, address);
    if (!failure || (failure == EEXIST && announces_all))
        address_announce(family, address);
}

static bool addresses_have(const struct network_addresses *all, const struct network_address *one)
{
    for (unsigned i = 0; i < all->count; i++)
        if (!memcmp(&all->list[i], one, sizeof *one))
            return true;
    return false;
}

void network_apply(struct network_addresses *applied, const struct network_addresses *wanted,
                   bool announces_all)
{
    unsigned card = applied->count || wanted->count ? card_find() : 0;
    if (!card)
        return;
    for (unsigned i = 0; i < applied->count; i++) {
        if (addresses_have(wanted, &applied->list[i]))
            continue;
        address_change(card, RTM_DELADDR, AF_INET, applied->list[i].ipv4);
        address_change(card, RTM_DELADDR, AF_INET6, applied->list[i].ipv6);
    }
    for (unsigned i = 0; i < wanted->count; i++) {
        address_add(card, AF_INET, wanted->list[i].ipv4, announces_all);
        address_add(card, AF_INET6, wanted->list[i].ipv6, announces_all);
    }
    *applied = *wanted;
}

void network_keep(struct network_addresses *applied, int listener)
{
    if (!applied->count)
        return;
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups =
                                     RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR};
    int changes = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    struct pollfd watched[] = {{.fd = listener, POLLIN}, {.fd = changes, POLLIN}};
    bool is_watching = bind(changes, (struct sockaddr *)&groups, sizeof groups) == 0;
    while (is_watching && !watched[0].revents) {
        while (recv(changes, NULL, 0, MSG_TRUNC) > 0) {
        }
        network_apply(applied, applied, false);
        poll(watched, 2, -1);
    }
    close(changes);
}
