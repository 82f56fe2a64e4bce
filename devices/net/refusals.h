/* What a guest was refused, for its user to see. */
#pragma once

#include <stdint.h>

/* Every refusal is counted. At most REFUSALS_LISTED are listed in any ten seconds, without
 * repeats. */
enum { REFUSALS_LISTED = 32, REFUSAL_TARGET_SIZE = 256 };

struct refusal {
    const char *protocol; /* "tcp", "udp", "icmp" or "dns" */
    const char *reason;   /* "closed", "no_rule", "private" or "limit" */
    char address[48];     /* empty for a name query */
    uint16_t port;
    char name[REFUSAL_TARGET_SIZE]; /* that was asked for, or that gave the address; or empty */
    uint64_t time_ns;
};

struct refusals {
    uint64_t connections, names;
    uint64_t listed; /* so far; the latest is at this number less one, modulo the size */
    struct refusal latest[REFUSALS_LISTED];

    /* On any thread, after one has been listed. May be NULL. */
    void (*on_listed)(void *context);
    void *context;
};

void refusals_add(struct refusals *refusals, const struct refusal *refusal);
