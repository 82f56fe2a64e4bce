/* Reading DNS queries and writing their answers (RFC 1035 and 6891). */
#pragma once

#include "devices/net/rule.h"

enum { DNS_QUERY_MAX = 1232, DNS_ANSWER_MAX = 32768 };
enum { DNS_TYPE_A = 1, DNS_TYPE_AAAA = 28 };
enum dns_code { DNS_FOUND, DNS_SERVER_FAILURE = 2, DNS_NO_SUCH_NAME = 3, DNS_REFUSED = 5 };

struct dns_query {
    uint8_t message[DNS_QUERY_MAX];
    size_t size, question_end;
    char name[DNS_NAME_MAX + 1]; /* in lower case, with "?" for what no host name has */
    bool is_plain;               /* it has no such character, and is of the Internet's class */
    uint16_t type;
    uint16_t udp_size; /* that the client takes, if it has said so; otherwise 0 */
};

bool dns_query_parse(struct dns_query *query, const uint8_t *message, size_t size);

/* False if the name is not a valid one. */
bool dns_query_make(struct dns_query *query, const char *name, uint16_t type);

struct dns_answer {
    size_t size;
    size_t owner; /* the offset of the name that further records are for */
    uint8_t message[DNS_ANSWER_MAX];
};

void dns_answer_begin(struct dns_answer *answer, const struct dns_query *query, enum dns_code code);
void dns_answer_add_alias(struct dns_answer *answer, const char *canonical_name);
void dns_answer_add_address(struct dns_answer *answer, uint16_t type, const void *address);
void dns_answer_end(struct dns_answer *answer, const struct dns_query *query);

/* These take any server's answer. */
typedef void dns_address_visitor(void *context, const struct address *address);
void dns_answer_visit_addresses(const struct dns_answer *answer, const struct dns_query *query,
                                dns_address_visitor *visit, void *context);

/* Cuts it to what the client takes over UDP, and then sets the truncation flag. */
void dns_answer_fit_datagram(struct dns_answer *answer, const struct dns_query *query);
