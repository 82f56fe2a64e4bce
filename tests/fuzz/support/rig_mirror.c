/* devices/net/nat.h without libslirp or any socket: a frame passes the NAT's own parsers, and then
 * goes back to the card that sent it. */
#include "devices/net/flows.h"
#include "devices/net/nat.h"
#include "devices/net/policy.h"
#include "tests/fuzz/support/rig.h"

struct nat {
    struct nat_card card;
    struct policy policy;
    struct flows flows;
    struct dns *dns;
};

static int look_up(const char *name, struct addrinfo **addresses)
{
    (void)name, (void)addresses;
    return UV_EAI_NONAME;
}

static void answered(void *context)
{
    (void)context;
}

struct nat *rig_mirror(void)
{
    static const struct dns_resolver resolver = {look_up, NULL};
    static struct nat nat;

    nat.dns = nat.dns ?: dns_create(&resolver, answered, NULL);
    return &nat;
}

int nat_doorbell(const struct nat *nat)
{
    (void)nat;
    return -1;
}

void nat_plug(struct nat *nat, const struct nat_card *card)
{
    nat->card = card ? *card : (struct nat_card){0};
    nat->flows.count = 0;
}

void nat_begin(struct nat *nat)
{
    (void)nat;
}

void nat_send(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    if (policy_judge(&nat->policy, packet) == POLICY_NAME_QUERY)
        dns_ask(nat->dns, frame, packet);
    policy_observe(&nat->policy, packet);
    flows_observe(&nat->flows, packet, packet->sequence & 1);
    nat->card.receive(nat->card.context, frame, packet);
}

void nat_end(struct nat *nat)
{
    struct dns_answer answer;

    while (dns_collect(nat->dns, &answer))
        continue;
    nat->card.batch_end(nat->card.context);
}

void nat_state(struct nat *nat, struct state *state)
{
    flows_state(&nat->flows, state, 2);
}
