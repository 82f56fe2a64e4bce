/* Answers queries with the host's own resolver, so that they follow whatever the host does just
 * now: VPNs, split zones, dead servers, its hosts file. */
#pragma once

#include <uv.h>

#include "devices/net/dns_message.h"

/* These may block, and run on threads of their own. */
struct dns_resolver {
    /* Like uv_getaddrinfo without a callback, for queries of addresses. */
    int (*look_up)(const char *name, struct addrinfo **addresses);
    void (*release)(struct addrinfo *addresses);
    /* Like host_dns_exchange(), for all others. */
    int (*exchange)(const uint8_t *query, size_t size, uint8_t *answer, size_t capacity);
};

extern const struct dns_resolver dns_host_resolver;

struct dns_lookup {
    struct packet reply; /* the headers that its answer is to have */
    struct dns_query query;
    struct dns_answer answer;
};

struct dns;

/* `answered` comes on any thread when dns_collect has something, and must not call back. */
struct dns *dns_create(const struct dns_resolver *resolver, void (*answered)(void *context),
                       void *context);

/* Does not wait for look-ups that are under way. */
void dns_destroy(struct dns *dns);

/* False if too many are under way. */
bool dns_ask(struct dns *dns, const struct dns_query *query, const struct packet *reply);

/* Returns a finished look-up, which the caller frees, or NULL. */
struct dns_lookup *dns_collect(struct dns *dns);
