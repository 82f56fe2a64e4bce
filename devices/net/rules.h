/* A guest's outward rules, and the addresses that it has got for names. Zeroed, they allow all. */
#pragma once

#include "devices/net/rule.h"

enum { RULES_MAX = 256, RULES_LEARNED_MAX = 2048 };

struct learned_address {
    struct address address;
    uint64_t last_use; /* by the rules' own count */
    char *name;
};

struct rules {
    unsigned count;
    struct rule *list;

    /* Addresses are learned even while there are no rules, as rules may be set later. */
    unsigned learned_count;
    uint64_t uses;
    struct learned_address learned[RULES_LEARNED_MAX];
};

/* `text` has the rules with spaces between them. After a failure the earlier ones hold. */
bool rules_set(struct rules *rules, const char *text, struct error *error);
void rules_free(struct rules *rules);

/* Whether some rule matches the name. False if there are no rules. */
bool rules_match_name(const struct rules *rules, const char *name);

void rules_learn(struct rules *rules, const char *name, const struct address *address);

/* The most recently used name that resolved to this address, or NULL. */
const char *rules_name_of(const struct rules *rules, const struct address *address);

enum rules_verdict {
    RULES_ALLOW,
    RULES_NO_MATCH,
    RULES_PRIVATE, /* only a name matches, and that leads to a private address */
};

enum rules_verdict rules_judge(struct rules *rules, const struct packet *packet);
