/* devices/net/nat.h without libslirp or any socket: a frame goes back to the card that sent it. The
 * NAT has a fuzzer of its own. */
#include "devices/net/nat.h"
#include "tests/fuzz/support/rig.h"

struct nat {
    struct nat_card card;
};

struct nat *rig_mirror(void)
{
    static struct nat nat;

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
}

void nat_begin(struct nat *nat)
{
    (void)nat;
}

void nat_send(struct nat *nat, uint8_t *frame, struct packet *packet)
{
    nat->card.receive(nat->card.context, frame, packet);
}

void nat_end(struct nat *nat)
{
    nat->card.batch_end(nat->card.context);
}

void nat_state(struct nat *nat, struct state *state)
{
    (void)nat, (void)state;
}
