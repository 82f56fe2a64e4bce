#include "devices/net/nat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/bytes.h"
#include "devices/net/fragments.h"
#include "devices/net/name_server.h"
#include "devices/net/pings.h"

enum { CONNECTIONS_LEAST = 1024 };

/* The stack's lock guards all of it. */
struct nat {
    struct stack *stack;
    Slirp *slirp;
    const struct packet *input; /* that libslirp is handling, or NULL */
    struct wire wire;
    struct net_switch members;
    struct flows flows;
    struct policy policy;
    struct refusals refusals;
    struct name_server names;
    struct reassembly reassembly;
    struct pings pings;
    struct relays relays;
    struct forwards forwards;
};

static void refusal_note(struct nat *nat, const struct packet *packet, const char *reason)
{
    struct address to = address_of(packet->ether_type, packet->destination.address);
    struct refusal refusal = {.protocol = packet->protocol == PACKET_TCP   ? "tcp"
                                          : packet->protocol == PACKET_UDP ? "udp"
                                                                           : "icmp",
                              .reason = reason,
                              .port = packet->destination.port};
    snprintf(refusal.address, sizeof refusal.address, "%s", address_print(&to).text);
    snprintf(refusal.name, sizeof refusal.name, "%s", rules_name_of(&nat->policy.rules, &to) ?: "");
    refusals_add(&nat->refusals, &refusal);
}

/* Silence would keep programs that probe a cloud's metadata address waiting for minutes. */
static void packet_refuse(struct nat *nat, const struct packet *packet, const char *reason)
{
    bool is_attempt = packet->protocol == PACKET_UDP || packet->protocol == PACKET_ICMP ||
                      packet->protocol == PACKET_ICMPV6 || packet_is_syn(packet);
    if (is_attempt)
        refusal_note(nat, packet, reason);
    wire_refuse(&nat->wire, packet);
}

static void libslirp_give(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    nat->input = packet;
    slirp_input(nat->slirp, frame, (int)packet->end);
    nat->input = NULL;
    /* libslirp holds frames back while it asks for the guest's MAC address, as it must after a
     * restore, and would send them only at its next timer. This call looks at no socket. */
    if (packet->ether_type == PACKET_ARP || packet->protocol == PACKET_ICMPV6)
        slirp_pollfds_poll(nat->slirp, true, NULL, NULL);
}

static void packet_route(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    switch (policy_judge(&nat->policy, packet)) {
    case POLICY_ALLOW:
        if (packet->ether_type == PACKET_IPV6 && packet->protocol == PACKET_ICMPV6)
            pings_send(&nat->pings, frame, packet);
        else if (flows_have_room(&nat->flows, packet))
            libslirp_give(nat, frame, packet);
        else
            packet_refuse(nat, packet, "limit");
        break;
    case POLICY_LOCAL: libslirp_give(nat, frame, packet); break;
    case POLICY_NAME_QUERY: name_server_take(&nat->names, frame, packet); break;
    case POLICY_IGNORE: break;
    case POLICY_CLOSED: packet_refuse(nat, packet, "closed"); break;
    case POLICY_PRIVATE: packet_refuse(nat, packet, "private"); break;
    case POLICY_NO_RULE:
        /* After a restore, a pending look-up may yet allow this address. The SYN is then dropped
         * rather than refused, so that the guest repeats it. */
        if (!nat->names.relearning || !packet_is_syn(packet))
            packet_refuse(nat, packet, "no_rule");
        break;
    }
}

static void packet_send_out(struct nat *nat, const uint8_t *frame, const struct packet *packet)
{
    struct flow *flow = packet->protocol == PACKET_TCP ? flows_find(&nat->flows, packet) : NULL;
    bool is_open = flow && flow->socket != FLOW_NO_SOCKET && !flow->must_reset;
    flows_note_sent(&nat->flows, flow, packet);
    /* A connection is judged when it begins, and when the rules change. Any SYN may begin one. */
    if (is_open && !packet_is_syn(packet))
        libslirp_give(nat, frame, packet);
    else
        packet_route(nat, frame, packet);
}

void nat_send(struct nat *nat, uint8_t *frame, struct packet *packet)
{
    memcpy(nat->wire.guest_mac, frame + MAC_SIZE, MAC_SIZE);
    if (switch_send(&nat->members, frame, packet))
        return;
    const uint8_t *whole =
        packet_is_fragment(packet) ? reassembly_add(&nat->reassembly, frame, packet) : frame;
    if (whole)
        packet_send_out(nat, whole, packet);
}

static void on_output(void *context, const uint8_t *frame, size_t size)
{
    struct nat *nat = context;
    struct packet packet;
    if (packet_parse(&packet, frame, size) && flows_note_output(&nat->flows, &packet) &&
        policy_admit(&nat->policy, &packet))
        wire_deliver(&nat->wire, frame, &packet);
}

static void segment_send_to_libslirp(void *context, const struct packet *headers)
{
    struct nat *nat = context;
    uint8_t frame[PACKET_HEADERS_MAX];
    slirp_input(nat->slirp, frame, (int)packet_build(frame, gateway_mac, headers, NULL, 0));
}

static void segment_send_to_guest(void *wire, const struct packet *headers)
{
    wire_inject(wire, headers, NULL, 0);
}

static bool on_batch_end(void *context)
{
    struct nat *nat = context;
    name_server_collect(&nat->names);
    flows_reap(&nat->flows, segment_send_to_libslirp, nat);
    if (nat->wire.card.receive && !nat->wire.waiting.first) {
        flows_probe(&nat->flows, segment_send_to_guest, &nat->wire);
        flows_send_syns(&nat->flows, segment_send_to_guest, &nat->wire);
    }
    wire_flush(&nat->wire);
    switch_end_batch(&nat->members);
    return nat->flows.any_syn_pending;
}

static void on_woken(void *context)
{
    struct nat *nat = context;
    const struct nat_card *card = &nat->wire.card;
    if (card->transmit && card->transmit(card->context))
        stack_wake(nat->stack);
}

static void on_socket_opened(void *context, int socket)
{
    struct nat *nat = context;
    if (flows_note_opened(&nat->flows, socket, nat->input))
        return;
    struct packet to_guest = {PACKET_IPV4, PACKET_TCP,
                              .destination.address = {POLICY_NETWORK_IPV4, POLICY_GUEST}};
    refusal_note(nat, &to_guest, "limit");
}

static void on_socket_closing(void *nat, int socket)
{
    flows_note_closing(&((struct nat *)nat)->flows, socket);
}

static void on_socket_troubled(void *nat, struct host_poll *socket)
{
    flows_note_trouble(&((struct nat *)nat)->flows, socket);
}

static void on_answered(void *nat)
{
    stack_wake(((struct nat *)nat)->stack);
}

struct nat *nat_create(const struct dns_resolver *resolver, struct error *error)
{
    struct nat *nat = calloc(1, sizeof *nat);
    if (!nat || !(nat->names.dns = dns_create(resolver, on_answered, nat))) {
        free(nat);
        error_set(error, ERR_OUT_OF_MEMORY, "cannot start the network: out of memory");
        return NULL;
    }
    /* The stack's thread starts running batches at once, so what they use is connected first. */
    nat->wire.flows = &nat->flows;
    nat->flows.tcp_limit = CONNECTIONS_LEAST;
    nat->names.wire = nat->pings.wire = nat->members.wire = &nat->wire;
    nat->names.policy = &nat->policy;
    nat->names.refusals = &nat->refusals;
    nat->names.members = &nat->members;
    name_server_init(&nat->names);
    struct stack_owner owner = {on_output,         on_batch_end,       on_woken, on_socket_opened,
                                on_socket_closing, on_socket_troubled, nat};
    nat->stack = stack_create(&owner, error);
    if (!nat->stack) {
        dns_destroy(nat->names.dns);
        free(nat);
        return NULL;
    }
    nat_begin(nat);
    nat->relays.stack = nat->pings.stack = nat->stack;
    switch_init(&nat->members, nat->stack, &nat->wire);
    nat_end(nat);
    return nat;
}

static struct forward_hosts forward_hosts_of(struct nat *nat)
{
    return (struct forward_hosts){nat->slirp, &nat->relays};
}

void nat_destroy(struct nat *nat)
{
    static const struct forwards none;
    nat_plug(nat, NULL);
    nat_begin(nat);
    struct forward_hosts hosts = forward_hosts_of(nat);
    forwards_change(&nat->forwards, &hosts, &none, &(struct error){0});
    relays_close(&nat->relays);
    pings_close(&nat->pings);
    switch_join(&nat->members, NULL, 0);
    dns_destroy(nat->names.dns);
    nat->names.dns = NULL;
    nat_end(nat);
    stack_destroy(nat->stack);
    flows_clear(&nat->flows);
    reassembly_free(&nat->reassembly);
    rules_free(&nat->policy.rules);
    free(nat);
}

void nat_plug(struct nat *nat, const struct nat_card *card)
{
    nat_begin(nat);
    nat->wire.card = card ? *card : (struct nat_card){0};
    frame_queue_clear(&nat->wire.waiting);
    flows_clear(&nat->flows);
    switch_forget_claims(&nat->members);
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

struct net_switch *nat_switch(struct nat *nat)
{
    return &nat->members;
}

struct refusals *nat_refusals(struct nat *nat)
{
    return &nat->refusals;
}

unsigned nat_connection_count(const struct nat *nat)
{
    return nat->flows.tcp_count;
}

static bool is_no_longer_allowed(void *context, const struct flow *flow)
{
    struct nat *nat = context;
    struct packet syn = {flow->key.ether_type, PACKET_TCP, .source = flow->key.guest,
                         .destination = flow->key.peer, .tcp_flags = TCP_FLAG_SYN};
    return !flow->listener_port && policy_judge(&nat->policy, &syn) != POLICY_ALLOW;
}

bool nat_set_access(struct nat *nat, const struct nat_access *access, struct error *error)
{
    nat->slirp = stack_lock_unwatched(nat->stack);
    bool ok = rules_set(&nat->policy.rules, access->rules ?: "", error);
    if (ok) {
        nat->policy.is_isolated = access->is_isolated;
        port_set_fill(&nat->policy.host_ports, access->host_ports, access->host_port_count);
        nat->flows.tcp_limit = (unsigned)min_u64(
            max_u64(access->guest_memory / FLOW_TCP_MEMORY, CONNECTIONS_LEAST), FLOWS_TCP_MAX);
        flows_withdraw(&nat->flows, is_no_longer_allowed, nat);
    }
    nat_end(nat);
    return ok;
}

static bool forwards_have(const struct forwards *forwards, const struct forward *old)
{
    for (unsigned i = 0; i < forwards->count; i++)
        if (forward_equals(&forwards->list[i], old))
            return true;
    return false;
}

static bool came_through(void *context, const struct flow *flow)
{
    const struct forward *forward = context;
    return !forward->udp && flow->listener_port && flow->listener_port == forward->libslirp_port;
}

static void published_note(struct nat *nat)
{
    uint16_t ports[FORWARDS_MAX];
    unsigned count = 0;
    for (unsigned i = 0; i < nat->forwards.count; i++)
        if (nat->forwards.list[i].udp)
            ports[count++] = nat->forwards.list[i].guest_port;
    port_set_fill(&nat->policy.published, ports, count);
}

bool nat_publish(struct nat *nat, const struct forwards *wanted, struct error *error)
{
    struct forward before[FORWARDS_MAX];
    unsigned count = nat->forwards.count;
    memcpy(before, nat->forwards.list, count * sizeof *before);
    nat->slirp = stack_lock_unwatched(nat->stack);
    struct forward_hosts hosts = forward_hosts_of(nat);
    bool ok = forwards_change(&nat->forwards, &hosts, wanted, error);
    for (unsigned i = 0; ok && i < count; i++)
        if (!forwards_have(wanted, &before[i]))
            flows_withdraw(&nat->flows, came_through, &before[i]);
    published_note(nat);
    nat_end(nat);
    return ok;
}

const struct forwards *nat_published(const struct nat *nat)
{
    return &nat->forwards;
}

static uint64_t last_visit(const struct nat *nat)
{
    if (relays_have_callers(&nat->relays) || flows_have_callers(&nat->flows))
        return uv_hrtime();
    return max_u64(nat->relays.last_traffic_ns, nat->members.last_visit_ns);
}

uint64_t nat_last_visit(struct nat *nat)
{
    nat_begin(nat);
    uint64_t time_ns = last_visit(nat);
    nat_end(nat);
    return time_ns;
}

static void relays_hold(struct nat *nat, bool is_held)
{
    nat->relays.is_held = is_held;
    for (unsigned i = 0; i < nat->forwards.count; i++)
        if (nat->forwards.list[i].relay)
            relay_update(nat->forwards.list[i].relay);
}

bool nat_hold_callers(struct nat *nat, uint64_t unvisited_since_ns)
{
    nat_begin(nat);
    bool is_idle = last_visit(nat) <= unvisited_since_ns;
    if (is_idle)
        relays_hold(nat, true);
    nat_end(nat);
    return is_idle;
}

void nat_admit_callers(struct nat *nat)
{
    nat_begin(nat);
    relays_hold(nat, false);
    nat_end(nat);
}

void nat_state(struct nat *nat, struct state *state)
{
    nat->slirp = stack_lock_unwatched(nat->stack);
    struct forward_hosts hosts = forward_hosts_of(nat);
    state_bytes(state, 1, nat->wire.guest_mac, MAC_SIZE);
    forwards_state(&nat->forwards, &hosts, state, 3);
    flows_state(&nat->flows, state, 2);
    switch_state(&nat->members, state, 4);
    name_server_state(&nat->names, state, 5);
    nat_end(nat);
}
