#include "devices/net/nat.h"

#include <stdlib.h>
#include <string.h>

#include "devices/net/flows.h"
#include "devices/net/policy.h"
#include "devices/net/stack.h"

/* libslirp takes a second to notice a lost segment, so frames wait here while the card is full. */
#define WAITING_BYTES_MAX (8 << 20)

#define PROBE_INTERVAL_NS 600000000

struct waiting_frame {
    struct waiting_frame *next;
    struct packet packet;
    uint8_t bytes[];
};

/* The stack's lock guards all of it. */
struct nat {
    struct stack *stack;
    Slirp *slirp;
    struct dns *dns;
    struct nat_card card;
    uint8_t guest_mac[MAC_SIZE];
    struct waiting_frame *waiting, **waiting_end;
    size_t waiting_bytes;
    struct policy policy;
    struct flows flows;
    uint64_t next_probe_ns;
    struct forwards forwards;
};

static void waiting_add(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    size_t size = sizeof(struct waiting_frame) + packet->end;
    struct waiting_frame *last = nat->waiting_bytes < WAITING_BYTES_MAX ? malloc(size) : NULL;
    if (!last)
        return;
    *last = (struct waiting_frame){.packet = *packet};
    memcpy(last->bytes, frame, packet->end);
    *(nat->waiting ? nat->waiting_end : &nat->waiting) = last;
    nat->waiting_end = &last->next;
    nat->waiting_bytes += size;
}

static void waiting_drop_first(struct nat *nat)
{
    struct waiting_frame *first = nat->waiting;
    nat->waiting = first->next;
    nat->waiting_bytes -= sizeof *first + first->packet.end;
    free(first);
}

/* Waiting frames are not saved, so a connection ends only when the guest has been told. */
static bool card_give(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    if (!nat->card.receive(nat->card.context, frame, packet))
        return false;
    flows_observe(&nat->flows, packet, true);
    return true;
}

static void guest_deliver(void *context, const uint8_t *frame, size_t size)
{
    struct nat *nat = context;
    struct packet packet;
    if (!nat->card.receive || !packet_parse(&packet, frame, size))
        return;
    policy_observe(&nat->policy, &packet);
    if (nat->waiting || !card_give(nat, frame, &packet))
        waiting_add(nat, frame, &packet);
}

static void guest_tell(struct nat *nat, const struct packet *headers, const void *payload,
                       size_t size)
{
    uint8_t frame[PACKET_HEADERS_MAX + DNS_MESSAGE_MAX];
    guest_deliver(nat, frame, packet_build(frame, nat->guest_mac, headers, payload, size));
}

static void probe_send(void *context, const struct packet *probe)
{
    guest_tell(context, probe, NULL, 0);
}

static void batch_end(void *context)
{
    struct nat *nat = context;
    struct dns_answer answer;
    while (nat->dns && dns_collect(nat->dns, &answer))
        guest_tell(nat, &answer.headers, answer.message, answer.size);
    if (!nat->card.receive)
        return;
    if (nat->flows.any_dead && !nat->waiting && uv_hrtime() >= nat->next_probe_ns) {
        nat->next_probe_ns = uv_hrtime() + PROBE_INTERVAL_NS;
        flows_probe(&nat->flows, probe_send, nat);
    }
    while (nat->waiting && card_give(nat, nat->waiting->bytes, &nat->waiting->packet))
        waiting_drop_first(nat);
    nat->card.batch_end(nat->card.context);
}

static void on_woken(void *context)
{
    struct nat *nat = context;
    if (nat->card.transmit && nat->card.transmit(nat->card.context))
        stack_wake(nat->stack);
}

static void dns_answered(void *context)
{
    stack_wake(((struct nat *)context)->stack);
}

struct nat *nat_create(const struct dns_resolver *resolver, struct error *error)
{
    struct nat *nat = calloc(1, sizeof *nat);
    if (!nat || !(nat->dns = dns_create(resolver, dns_answered, nat))) {
        free(nat);
        error_set(error, ERR_OUT_OF_MEMORY, "cannot start the network: out of memory");
        return NULL;
    }
    nat->stack =
        stack_create(&(struct stack_owner){guest_deliver, batch_end, on_woken, nat}, error);
    if (!nat->stack) {
        dns_destroy(nat->dns);
        free(nat);
        return NULL;
    }
    return nat;
}

void nat_destroy(struct nat *nat)
{
    nat_plug(nat, NULL);
    stack_lock(nat->stack);
    dns_destroy(nat->dns);
    nat->dns = NULL;
    stack_unlock(nat->stack);
    stack_destroy(nat->stack);
    free(nat);
}

void nat_plug(struct nat *nat, const struct nat_card *card)
{
    nat_begin(nat);
    nat->card = card ? *card : (struct nat_card){0};
    nat->flows.count = 0;
    while (nat->waiting)
        waiting_drop_first(nat);
    nat_end(nat);
}

int nat_doorbell(const struct nat *nat)
{
    return stack_bell(nat->stack);
}

void nat_begin(struct nat *nat)
{
    nat->slirp = stack_lock(nat->stack);
}

void nat_end(struct nat *nat)
{
    stack_unlock(nat->stack);
}

/* Silence would keep programs that probe a cloud's metadata address waiting for minutes. */
static void connection_refuse(struct nat *nat, const struct packet *packet)
{
    if ((packet->tcp_flags & (TCP_FLAG_SYN | TCP_FLAG_ACK | TCP_FLAG_RST)) != TCP_FLAG_SYN)
        return;
    struct packet refusal = packet_reversed(packet);
    refusal.tcp_flags = TCP_FLAG_RST | TCP_FLAG_ACK;
    refusal.acknowledged = packet->sequence + 1;
    guest_tell(nat, &refusal, NULL, 0);
}

/* libslirp holds frames back while it asks for the guest's MAC address, as it must after a restore,
 * and would send them only at its next timer, half a second on. This call looks at no socket. */
static void held_frames_send(struct nat *nat)
{
    slirp_pollfds_poll(nat->slirp, true, NULL, NULL);
}

void nat_send(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    memcpy(nat->guest_mac, frame + MAC_SIZE, MAC_SIZE);
    enum policy_verdict verdict = policy_judge(&nat->policy, packet);
    if (verdict == POLICY_DENY) {
        connection_refuse(nat, packet);
    } else if (verdict == POLICY_ALLOW || !dns_ask(nat->dns, frame, packet)) {
        flows_observe(&nat->flows, packet, false);
        slirp_input(nat->slirp, frame, (int)packet->end);
        if (packet->ether_type == PACKET_ARP || packet->protocol == PACKET_ICMPV6)
            held_frames_send(nat);
    }
}

void nat_allow_host_ports(struct nat *nat, const uint16_t *ports, unsigned count)
{
    nat_begin(nat);
    policy_set_host_ports(&nat->policy, ports, count);
    nat_end(nat);
}

bool nat_publish(struct nat *nat, const struct forwards *wanted, struct error *error)
{
    bool changed = forwards_change(&nat->forwards, stack_lock_unwatched(nat->stack), wanted, error);
    stack_unlock(nat->stack);
    return changed;
}

const struct forwards *nat_published(const struct nat *nat)
{
    return &nat->forwards;
}

void nat_state(struct nat *nat, struct state *state)
{
    nat->slirp = stack_lock_unwatched(nat->stack);
    state_bytes(state, 1, nat->guest_mac, MAC_SIZE);
    forwards_state(&nat->forwards, nat->slirp, state, 3);
    flows_state(&nat->flows, state, 2);
    nat_end(nat);
}
