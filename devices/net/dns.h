/* Answers the guest's address queries with the host's own resolver, so that they follow whatever
 * the host does just now: VPNs, split zones, dead servers, its hosts file. */
#pragma once

#include <uv.h>

#include "devices/net/packet.h"

#define DNS_MESSAGE_MAX 512

/* Like uv_getaddrinfo without a callback. It may block, and runs on a thread of its own. */
struct dns_resolver {
    int (*look_up)(const char *name, struct addrinfo **addresses);
    void (*release)(struct addrinfo *addresses);
};

extern const struct dns_resolver dns_host_resolver;

struct dns_answer {
    struct packet headers;
    uint8_t message[DNS_MESSAGE_MAX];
    size_t size;
};

struct dns;

/* `answered` comes on any thread when dns_collect has something, and must not call back. */
struct dns *dns_create(const struct dns_resolver *resolver, void (*answered)(void *context),
                       void *context);

/* Does not wait for look-ups that are under way. */
void dns_destroy(struct dns *dns);

/* False if the packet is not a query for addresses, and so is none of this module's business. */
bool dns_ask(struct dns *dns, const uint8_t *frame, const struct packet *packet);
bool dns_collect(struct dns *dns, struct dns_answer *answer);
