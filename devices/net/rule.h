/* One outward rule, as users write it: an address, a range or a name, with optional ports. */
#pragma once

#include "common/error.h"
#include "devices/net/address.h"

enum { DNS_NAME_MAX = 253, DNS_LABEL_MAX = 63, RULE_TEXT_MAX = 400, RULE_PORT_RANGES_MAX = 16 };

struct port_range {
    uint16_t first, last;
};

struct rule {
    char name[DNS_NAME_MAX + 1]; /* in lower case, and ".domain" for a wildcard; or empty */
    struct address first, last;  /* if it has no name */
    unsigned port_range_count;   /* 0 allows every port, and ICMP */
    struct port_range ports[RULE_PORT_RANGES_MAX];
};

bool rule_parse(struct rule *rule, const char *text, struct error *error);

/* `name` is in lower case, with no last dot. */
bool rule_has_name(const struct rule *rule, const char *name);
bool rule_has_address(const struct rule *rule, const struct address *address);
bool rule_has_port(const struct rule *rule, uint16_t port); /* 0 for a protocol without ports */
