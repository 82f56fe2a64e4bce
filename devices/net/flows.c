#include "devices/net/flows.h"

#include "devices/net/policy.h"
#include "host/net.h"
#include "host/process.h"

enum { PROBES = 10, TRIM_LEAST_CLOSED = 16 };

#define PROBE_INTERVAL_NS 600000000 /* Linux answers only two probes a second */
#define SYN_INTERVAL_NS 20000000
#define TRIM_INTERVAL_NS 2000000000

/* libslirp has one socket for all that a UDP port of the guest sends. */
static struct flow_key key_of(const struct packet *packet, bool is_to_guest)
{
    struct flow_key key = {packet->ether_type, packet->protocol,
                           .guest = is_to_guest ? packet->destination : packet->source};
    if (packet->protocol == PACKET_TCP)
        key.peer = is_to_guest ? packet->source : packet->destination;
    return key;
}

/* A caller of a published port is known only by its source port, until libslirp's SYN shows which
 * address the guest will see. */
static struct flow_key key_of_caller(uint16_t port)
{
    return (struct flow_key){.protocol = PACKET_TCP, .peer.port = port};
}

static void lost_forget(struct flows *flows, struct flow *flow)
{
    if (!flow || flow->socket != FLOW_NO_SOCKET)
        return;
    flows->lost_count--;
    flow_remove(&flows->table, flow);
}

static void lost_begin(struct flows *flows, struct flow *flow)
{
    flow->probes_left = PROBES;
    flow->guest_waits = true;
    flow->must_reset = false;
    flows->lost_count++;
}

static void flow_schedule_reset(struct flows *flows, struct flow *flow)
{
    flow->must_reset = flows->any_must_reset = true;
}

void flows_clear(struct flows *flows)
{
    for (struct flow *flow = flow_next(&flows->table, NULL), *next; flow; flow = next) {
        next = flow_next(&flows->table, flow);
        flow->guest_waits = false;
        lost_forget(flows, flow);
    }
}

struct flow *flows_find(const struct flows *flows, const struct packet *packet)
{
    struct flow_key key = key_of(packet, false);
    return flow_find(&flows->table, &key);
}

bool flows_have_room(const struct flows *flows, const struct packet *packet)
{
    if (packet->protocol == PACKET_TCP)
        return !packet_is_syn(packet) || flows->tcp_count < flows->tcp_limit;
    bool has_socket = packet->protocol == PACKET_UDP; /* each ping gets a new one */
    return flows->datagram_count < FLOWS_DATAGRAM_MAX || (has_socket && flows_find(flows, packet));
}

bool flows_note_opened(struct flows *flows, int socket, const struct packet *cause)
{
    struct flow_key key = cause ? key_of(cause, false) : key_of_caller(host_net_peer_port(socket));
    lost_forget(flows, flow_find(&flows->table, &key));
    struct flow *flow = flow_add(&flows->table, &key, socket);
    if (!flow)
        return true;
    if (key.protocol != PACKET_TCP) {
        flows->datagram_count++;
        return true;
    }
    /* Until the guest has sent its FIN, the peer must see any close as a reset, even one caused by
     * the exit of this process. */
    host_net_set_abortive(socket, true);
    if (!cause)
        flow->listener_port = host_net_local_port(socket);
    if (++flows->tcp_count > flows->tcp_peak)
        flows->tcp_peak = flows->tcp_count;
    if (flows->tcp_count == TRIM_LEAST_CLOSED && !flows->next_trim_ns)
        host_process_prepare_trims();
    if (flows->tcp_count > flows->tcp_limit)
        flow_schedule_reset(flows, flow);
    return !flow->must_reset;
}

void flows_note_closing(struct flows *flows, int socket)
{
    struct flow *flow = flow_of_socket(&flows->table, socket);
    if (!flow)
        return;
    if (flow->key.protocol != PACKET_TCP) {
        flows->datagram_count--;
        flow_remove(&flows->table, flow);
        return;
    }
    flows->tcp_count--;
    if (flow->guest_has_finished && host_net_has_finished_sending(socket))
        host_net_set_abortive(socket, false);
    if (flow->guest_waits && flows->lost_count < FLOWS_TCP_MAX) {
        flow_move(&flows->table, flow, &flow->key, FLOW_NO_SOCKET);
        lost_begin(flows, flow);
    } else {
        flow_remove(&flows->table, flow);
    }
}

/* libslirp takes most errors for a clean end. It also reads after a hang-up that it did not ask
 * for, and ends the process if its buffer is then full. */
void flows_note_trouble(struct flows *flows, struct host_poll *socket)
{
    struct flow *flow = flow_of_socket(&flows->table, socket->socket);
    if (!flow || !flow->is_connected)
        return;
    bool is_reading = socket->wanted & HOST_POLL_IN, is_writing = socket->wanted & HOST_POLL_OUT;
    /* A write may have taken the error already. Windows shows a peer's FIN as a hang-up. */
    flow->has_failed |=
        socket->ready & HOST_POLL_ERROR || (is_writing && !host_net_peer_port(socket->socket));
    if (!flow->has_failed) {
        socket->ready &= is_reading ? ~0 : HOST_POLL_OUT;
    } else if (is_reading) {
        socket->ready = HOST_POLL_IN; /* what came before the failure still goes to the guest */
    } else {
        socket->ready = 0;
        flow_schedule_reset(flows, flow);
    }
}

void flows_note_sent(struct flows *flows, struct flow *flow, const struct packet *packet)
{
    if (!flow || packet->protocol != PACKET_TCP)
        return;
    flow->is_syn_pending = false;
    flow->guest_acknowledged = packet->acknowledged;
    flow->guest_has_finished |= packet->tcp_flags & TCP_FLAG_FIN;
    if (packet->tcp_flags & TCP_FLAG_RST || packet_is_syn(packet)) {
        flow->guest_waits = false;
        lost_forget(flows, flow);
    }
}

static struct flow *caller_identify(struct flows *flows, const struct flow_key *key)
{
    struct flow_key caller = key_of_caller(key->peer.port);
    struct flow *flow = flow_find(&flows->table, &caller);
    if (flow) {
        lost_forget(flows, flow_find(&flows->table, key));
        flow_move(&flows->table, flow, key, flow->socket);
        flow->is_syn_pending = flows->any_syn_pending = true;
    }
    return flow;
}

/* A connection that has ended cleanly is reset inside libslirp, which would otherwise keep its
 * socket and buffers through TIME-WAIT. */
static bool has_ended_cleanly(const struct flow *flow)
{
    return flow->guest_has_finished && !flow->guest_waits &&
           flow->guest_acknowledged == flow->sent && host_net_has_finished_sending(flow->socket);
}

bool flows_note_output(struct flows *flows, const struct packet *packet)
{
    if (packet->protocol != PACKET_TCP || packet->tcp_flags & TCP_FLAG_RST)
        return true;
    struct flow_key key = key_of(packet, true);
    struct flow *flow = packet_is_syn(packet) ? caller_identify(flows, &key) : NULL;
    flow = flow ?: flow_find(&flows->table, &key);
    if (!flow || flow->socket == FLOW_NO_SOCKET)
        return true;
    flow->sent = packet_sequence_end(packet);
    flow->acknowledged = packet->acknowledged;
    flow->is_connected |= packet->tcp_flags & TCP_FLAG_SYN;
    if (flow->must_reset || (flow->has_failed && packet->tcp_flags & TCP_FLAG_FIN)) {
        flow_schedule_reset(flows, flow);
        return false;
    }
    if (has_ended_cleanly(flow))
        flow_schedule_reset(flows, flow);
    return !flow->is_syn_pending;
}

void flows_note_delivered(struct flows *flows, const struct packet *packet)
{
    if (!(packet->tcp_flags & (TCP_FLAG_SYN | TCP_FLAG_FIN | TCP_FLAG_RST)))
        return;
    struct flow_key key = key_of(packet, true);
    struct flow *flow = flow_find(&flows->table, &key);
    if (flow && flow->socket != FLOW_NO_SOCKET)
        flow->guest_waits = packet->tcp_flags & TCP_FLAG_SYN;
}

void flows_withdraw(struct flows *flows, flow_test *is_withdrawn, void *context)
{
    for (struct flow *flow = NULL; (flow = flow_next(&flows->table, flow));)
        if (flow->key.protocol == PACKET_TCP && flow->socket != FLOW_NO_SOCKET &&
            is_withdrawn(context, flow))
            flow_schedule_reset(flows, flow);
}

bool flows_have_callers(const struct flows *flows)
{
    for (const struct flow *flow = NULL; (flow = flow_next(&flows->table, flow));)
        if (flow->listener_port && flow->socket != FLOW_NO_SOCKET && !flow->guest_has_finished)
            return true;
    return false;
}

static struct packet reset_from_guest(const struct flow *flow)
{
    return (struct packet){.ether_type = flow->key.ether_type,
                           .protocol = PACKET_TCP,
                           .source = flow->key.guest,
                           .destination = flow->key.peer,
                           .sequence = flow->acknowledged,
                           .acknowledged = flow->sent,
                           .tcp_flags = TCP_FLAG_RST | TCP_FLAG_ACK};
}

/* libslirp ignores a reset while it is still connecting, so such a flow waits for its SYN. */
static void resets_send(struct flows *flows, flow_sender *to_libslirp, void *context)
{
    flows->any_must_reset = false;
    for (struct flow *flow = flow_next(&flows->table, NULL), *next; flow; flow = next) {
        next = flow_next(&flows->table, flow);
        if (flow->must_reset && flow->is_connected) {
            struct packet reset = reset_from_guest(flow);
            to_libslirp(context, &reset);
        }
    }
}

void flows_reap(struct flows *flows, flow_sender *to_libslirp, void *context)
{
    if (flows->any_must_reset)
        resets_send(flows, to_libslirp, context);
    if (flows->tcp_peak - flows->tcp_count < TRIM_LEAST_CLOSED || uv_hrtime() < flows->next_trim_ns)
        return;
    flows->next_trim_ns = uv_hrtime() + TRIM_INTERVAL_NS;
    flows->tcp_peak = flows->tcp_count;
    host_process_trim_heap();
}

static struct packet segment_to_guest(const struct flow *flow, uint8_t flags)
{
    return (struct packet){.ether_type = flow->key.ether_type,
                           .protocol = PACKET_TCP,
                           .source = flow->key.peer,
                           .destination = flow->key.guest,
                           .tcp_flags = flags};
}

/* An open connection answers any SYN with an acknowledgement (RFC 5961). With ACK set too, a
 * listening port cannot take the probe for a new caller. */
void flows_probe(struct flows *flows, flow_sender *to_guest, void *context)
{
    if (!flows->lost_count || uv_hrtime() < flows->next_probe_ns)
        return;
    flows->next_probe_ns = uv_hrtime() + PROBE_INTERVAL_NS;
    for (struct flow *flow = flow_next(&flows->table, NULL), *next; flow; flow = next) {
        next = flow_next(&flows->table, flow);
        if (flow->socket != FLOW_NO_SOCKET)
            continue;
        struct packet probe = segment_to_guest(flow, TCP_FLAG_SYN | TCP_FLAG_ACK);
        to_guest(context, &probe);
        if (--flow->probes_left == 0)
            lost_forget(flows, flow);
    }
}

static bool awaits_answer(const struct flow *flow)
{
    return flow->is_syn_pending && flow->socket != FLOW_NO_SOCKET && !flow->must_reset;
}

static struct packet syn_of(const struct flow *flow)
{
    struct packet syn = segment_to_guest(flow, TCP_FLAG_SYN);
    syn.sequence = flow->sent - 1;
    syn.mss = packet_ethernet_mss(&syn);
    return syn;
}

void flows_send_syns(struct flows *flows, flow_sender *to_guest, void *context)
{
    if (!flows->any_syn_pending)
        return;
    uint64_t now = uv_hrtime();
    struct port_set busy = {0};
    flows->any_syn_pending = false;
    for (const struct flow *flow = NULL; (flow = flow_next(&flows->table, flow));) {
        flows->any_syn_pending |= awaits_answer(flow);
        if (awaits_answer(flow) && now < flow->next_syn_ns)
            port_set_add(&busy, flow->key.guest.port);
    }
    for (struct flow *flow = NULL; (flow = flow_next(&flows->table, flow));) {
        if (!awaits_answer(flow) || port_set_has(&busy, flow->key.guest.port))
            continue;
        port_set_add(&busy, flow->key.guest.port);
        flow->next_syn_ns = now + SYN_INTERVAL_NS;
        struct packet syn = syn_of(flow);
        to_guest(context, &syn);
    }
}

static void key_state(struct flow_key *key, struct state *state)
{
    state_u16(state, 1, &key->ether_type);
    state_bytes(state, 2, key->guest.address, sizeof key->guest.address);
    state_u16(state, 3, &key->guest.port);
    state_bytes(state, 4, key->peer.address, sizeof key->peer.address);
    state_u16(state, 5, &key->peer.port);
    state_check(state, key->ether_type == PACKET_IPV4 || key->ether_type == PACKET_IPV6,
                "connection's address family");
    state_leave(state);
}

static void flows_load(struct flows *flows, struct state *state, uint32_t tag)
{
    for (uint32_t i = 0; i < 2 * FLOWS_TCP_MAX && state_enter(state, tag, i); i++) {
        struct flow_key key = {.protocol = PACKET_TCP};
        key_state(&key, state);
        struct flow *flow = state_ok(state) ? flow_add(&flows->table, &key, FLOW_NO_SOCKET) : NULL;
        if (flow)
            lost_begin(flows, flow);
    }
}

void flows_state(struct flows *flows, struct state *state, uint32_t tag)
{
    if (state_loading(state)) {
        flows_load(flows, state, tag);
        return;
    }
    uint32_t count = 0;
    for (struct flow *flow = NULL; (flow = flow_next(&flows->table, flow));)
        if (flow->guest_waits && count < 2 * FLOWS_TCP_MAX && state_enter(state, tag, count++))
            key_state(&flow->key, state);
}
