/* The name server's TCP connections. libslirp cannot hand a connection to its user, so this speaks
 * what little TCP they need. It never sends a segment twice: the way to the guest loses none, and a
 * resolver asks again anyway. */
#pragma once

#include "devices/net/dns_message.h"
#include "devices/net/wire.h"

enum { DNS_STREAMS_MAX = 64, DNS_LENGTH_SIZE = 2 };

struct dns_stream {
    struct packet reply; /* the headers of its next segment; no protocol while it is free */
    uint64_t last_use;
    unsigned unanswered;
    bool has_finished; /* the guest has sent its FIN */
    size_t size;       /* of the query that is coming in */
    uint8_t input[DNS_LENGTH_SIZE + DNS_QUERY_MAX];
};

struct dns_streams {
    struct wire *wire;
    /* Each query is to get one dns_streams_answer(), at once or later. */
    void (*ask)(void *context, const struct dns_query *query, const struct packet *reply);
    void *context;

    uint64_t uses;
    struct dns_stream streams[DNS_STREAMS_MAX]; /* a new one evicts the least recently used */
};

void dns_streams_take(struct dns_streams *streams, const uint8_t *frame,
                      const struct packet *packet);
void dns_streams_answer(struct dns_streams *streams, const struct packet *reply,
                        const struct dns_answer *answer);
