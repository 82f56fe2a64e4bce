#include "devices/net/name_server.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAVED_NAMES_MAX = 30 }; /* each takes two look-ups */

static void answer_send(struct name_server *server, const struct dns_query *query,
                        const struct packet *reply, struct dns_answer *answer)
{
    if (reply->protocol == PACKET_TCP) {
        dns_streams_answer(&server->streams, reply, answer);
        return;
    }
    dns_answer_fit_datagram(answer, query);
    wire_inject(server->wire, reply, answer->message, answer->size);
}

/* `member` may be NULL. Its name has no IPv6 address, as clients would prefer that, and many
 * servers listen only on IPv4. */
static void own_answer_send(struct name_server *server, const struct dns_query *query,
                            const struct packet *reply, enum dns_code code,
                            const struct member_address *member)
{
    struct dns_answer *answer = &server->own_answer;
    dns_answer_begin(answer, query, code);
    if (member && query->type == DNS_TYPE_A)
        dns_answer_add_address(answer, query->type, member->bytes);
    dns_answer_end(answer, query);
    answer_send(server, query, reply, answer);
}

static bool is_allowed(const struct policy *policy, const struct dns_query *query)
{
    if (policy->is_isolated)
        return false;
    return !policy->rules.count ||
           (query->is_plain && rules_match_name(&policy->rules, query->name));
}

static void query_serve(void *context, const struct dns_query *query, const struct packet *reply)
{
    struct name_server *server = context;
    struct member_address member;
    if (switch_look_up(server->members, query->name, &member)) {
        own_answer_send(server, query, reply, DNS_FOUND, &member);
    } else if (!is_allowed(server->policy, query)) {
        struct refusal refusal = {"dns",
                                  .reason = server->policy->is_isolated ? "closed" : "no_rule"};
        snprintf(refusal.name, sizeof refusal.name, "%s", query->name);
        refusals_add(server->refusals, &refusal);
        own_answer_send(server, query, reply, DNS_REFUSED, NULL);
    } else if (!dns_ask(server->dns, query, reply) && reply->protocol == PACKET_TCP) {
        /* Too many look-ups are under way. A UDP query is just dropped, as the guest repeats it. */
        own_answer_send(server, query, reply, DNS_SERVER_FAILURE, NULL);
    }
}

void name_server_init(struct name_server *server)
{
    server->streams.wire = server->wire;
    server->streams.ask = query_serve;
    server->streams.context = server;
}

void name_server_take(struct name_server *server, const uint8_t *frame, const struct packet *packet)
{
    struct dns_query query;
    struct packet reply = packet_reversed(packet);
    if (packet->protocol == PACKET_TCP)
        dns_streams_take(&server->streams, frame, packet);
    else if (dns_query_parse(&query, frame + packet->payload_offset,
                             packet->end - packet->payload_offset))
        query_serve(server, &query, &reply);
}

struct learning {
    struct rules *rules;
    const char *name;
};

static void address_learn(void *context, const struct address *address)
{
    const struct learning *learning = context;
    rules_learn(learning->rules, learning->name, address);
}

void name_server_collect(struct name_server *server)
{
    for (struct dns_lookup *lookup; server->dns && (lookup = dns_collect(server->dns));
         free(lookup)) {
        struct learning learning = {&server->policy->rules, lookup->query.name};
        if (lookup->query.is_plain)
            dns_answer_visit_addresses(&lookup->answer, &lookup->query, address_learn, &learning);
        if (lookup->reply.protocol)
            answer_send(server, &lookup->query, &lookup->reply, &lookup->answer);
        else
            server->relearning--;
    }
}

static void name_relearn(struct name_server *server, const char *name, uint16_t type)
{
    struct dns_query query;
    if (server->policy->rules.count && dns_query_make(&query, name, type) &&
        is_allowed(server->policy, &query))
        server->relearning += dns_ask(server->dns, &query, &(struct packet){0});
}

/* The latest name that is not among the first `count`, or NULL. */
static const char *name_next_latest(const struct rules *rules, const char *const *names,
                                    unsigned count)
{
    const struct learned_address *latest = NULL;
    for (unsigned i = 0; i < rules->learned_count; i++) {
        const struct learned_address *known = &rules->learned[i];
        bool is_wanted = !latest || known->last_use > latest->last_use;
        for (unsigned taken = 0; is_wanted && taken < count; taken++)
            is_wanted = strcmp(names[taken], known->name) != 0;
        if (is_wanted)
            latest = known;
    }
    return latest ? latest->name : NULL;
}

static void names_save(const struct rules *rules, struct state *state, uint32_t tag)
{
    const char *saved[SAVED_NAMES_MAX] = {0};
    for (uint32_t i = 0; i < SAVED_NAMES_MAX; i++) {
        saved[i] = name_next_latest(rules, saved, i);
        if (!saved[i] || !state_enter(state, tag, i))
            return;
        char name[DNS_NAME_MAX + 1] = "";
        snprintf(name, sizeof name, "%s", saved[i]);
        state_bytes(state, 1, name, DNS_NAME_MAX);
        state_leave(state);
    }
}

static void names_load(struct name_server *server, struct state *state, uint32_t tag)
{
    for (uint32_t i = 0; i < SAVED_NAMES_MAX && state_enter(state, tag, i); i++) {
        char name[DNS_NAME_MAX + 1] = "";
        state_bytes(state, 1, name, DNS_NAME_MAX);
        state_leave(state);
        name_relearn(server, name, DNS_TYPE_A);
        name_relearn(server, name, DNS_TYPE_AAAA);
    }
}

/* A restored guest may still use addresses that it looked up before the save. A saved state is
 * untrusted and must not open addresses, so only the names are saved, and looked up again. */
void name_server_state(struct name_server *server, struct state *state, uint32_t tag)
{
    if (state_loading(state))
        names_load(server, state, tag);
    else if (server->policy->rules.count)
        names_save(&server->policy->rules, state, tag);
}
