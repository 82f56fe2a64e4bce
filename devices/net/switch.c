#include "devices/net/switch.h"

#include <stdlib.h>
#include <string.h>

#include "devices/net/neighbours.h"
#include "devices/net/policy.h"
#include "host/net.h"

/* Links are not read while this much waits for the guest, so that their senders slow down. */
enum { WAITING_BYTES_MOST = 1 << 20 };

static const uint8_t nat_address[4] = {POLICY_NETWORK_IPV4, POLICY_GUEST};

struct joined_network {
    struct membership own;
    bool has_ipv4, has_ipv6; /* the guest has sent from that address */
    struct member_name *names;
    size_t name_count;
    struct link *links[256]; /* by the last byte of the peer's address */
};

static struct joined_network *network_of(const struct net_switch *self,
                                         const struct member_address *member)
{
    for (unsigned i = 0; i < self->count; i++)
        if (members_share_network(&self->networks[i]->own.address, member))
            return self->networks[i];
    return NULL;
}

/* Where an address of either family lies. */
struct place {
    struct joined_network *network; /* NULL if in none that is joined */
    uint8_t host;
    bool is_own;
};

static struct place place_of(const struct net_switch *self, uint16_t ether_type,
                             const uint8_t *address)
{
    struct member_address member;
    struct joined_network *network =
        member_of(&member, ether_type, address) ? network_of(self, &member) : NULL;
    uint8_t host = member.bytes[MEMBER_HOST_BYTE];
    return (struct place){network, host,
                          network && network->own.address.bytes[MEMBER_HOST_BYTE] == host};
}

static bool *claim_of(struct joined_network *network, uint16_t ether_type)
{
    return ether_type == PACKET_IPV6 ? &network->has_ipv6 : &network->has_ipv4;
}

static bool is_broadcast(const struct packet *packet, const struct place *to)
{
    return packet->ether_type == PACKET_IPV4 && to->network && to->host == MEMBER_BROADCAST;
}

/* Resets a peer's attempt to connect to an address that the guest has not configured. */
static void peer_refuse(struct link *link, const struct packet *packet)
{
    if (!packet_is_syn(packet))
        return;
    uint8_t frame[PACKET_HEADERS_MAX];
    struct packet reset = packet_reset(packet);
    reset.end = packet_build(frame, gateway_mac, &reset, NULL, 0);
    link_send(link, frame, &reset);
}

static void on_received(void *context, struct link *link, uint8_t *frame, struct packet *packet)
{
    struct net_switch *self = context;
    struct joined_network *network = network_of(self, &link->peer);
    struct place from = place_of(self, packet->ether_type, packet->source.address);
    struct place to = place_of(self, packet->ether_type, packet->destination.address);
    if (from.network != network || from.host != link->peer.bytes[MEMBER_HOST_BYTE] ||
        neighbour_is_control(frame, packet))
        return;
    memcpy(frame + MAC_SIZE, gateway_mac, MAC_SIZE);
    if (packet_is_multicast(packet) || (to.network == network && is_broadcast(packet, &to))) {
        wire_deliver(self->wire, frame, packet);
        return;
    }
    if (to.network != network || !to.is_own)
        return;
    if (packet->ether_type == PACKET_IPV6 && !network->has_ipv6) {
        peer_refuse(link, packet);
        return;
    }
    if (packet->ether_type == PACKET_IPV4 && !network->has_ipv4)
        packet_set_destination(frame, packet, nat_address);
    memcpy(frame, self->wire->guest_mac, MAC_SIZE);
    self->last_visit_ns = uv_hrtime();
    wire_deliver(self->wire, frame, packet);
}

static void link_drop(struct link **link)
{
    if (*link)
        link_destroy(*link);
    *link = NULL;
}

static void on_ended(void *context, struct link *link)
{
    link_drop(&network_of(context, &link->peer)->links[link->peer.bytes[MEMBER_HOST_BYTE]]);
}

void switch_init(struct net_switch *self, struct stack *stack, struct wire *wire)
{
    *self = (struct net_switch){wire, .links = {stack, on_received, on_ended, .context = self}};
}

static void network_leave(struct joined_network *network)
{
    for (unsigned host = MEMBER_FIRST; host <= MEMBER_LAST; host++)
        link_drop(&network->links[host]);
    free(network->names);
    free(network);
}

static bool membership_equals(const struct membership *one, const struct membership *other)
{
    return !strcmp(one->network, other->network) &&
           !memcmp(&one->address, &other->address, sizeof one->address);
}

bool switch_join(struct net_switch *self, const struct membership *wanted, unsigned count)
{
    struct joined_network *kept[MEMBER_NETWORKS_MAX] = {0};
    while (self->count) {
        struct joined_network *network = self->networks[--self->count];
        unsigned i = 0;
        while (i < count && (kept[i] || !membership_equals(&network->own, &wanted[i])))
            i++;
        if (i < count)
            kept[i] = network;
        else
            network_leave(network);
    }
    for (unsigned i = 0; i < count; i++) {
        struct joined_network *network = kept[i] ?: calloc(1, sizeof *network);
        if (network) {
            network->own = wanted[i];
            self->networks[self->count++] = network;
        }
    }
    return self->count == count;
}

bool switch_set_names(struct net_switch *self, const struct member_address *own,
                      struct member_name *names, size_t count)
{
    struct place place = place_of(self, PACKET_IPV4, own->bytes);
    if (!place.is_own) {
        free(names);
        return false;
    }
    free(place.network->names);
    place.network->names = names;
    place.network->name_count = count;
    bool is_member[256] = {0};
    for (size_t i = 0; i < count; i++)
        is_member[names[i].address.bytes[MEMBER_HOST_BYTE]] = true;
    for (unsigned host = MEMBER_FIRST; host <= MEMBER_LAST; host++)
        if (!is_member[host])
            link_drop(&place.network->links[host]);
    return true;
}

void switch_link(struct net_switch *self, const struct member_address *own,
                 const struct member_address *peer, int socket)
{
    struct place place = place_of(self, PACKET_IPV4, own->bytes);
    uint8_t host = peer->bytes[MEMBER_HOST_BYTE];
    if (!place.is_own || !members_share_network(own, peer) || host == place.host ||
        host < MEMBER_FIRST || host > MEMBER_LAST) {
        host_net_close(socket);
        return;
    }
    link_drop(&place.network->links[host]);
    place.network->links[host] = link_create(&self->links, socket, peer);
}

bool switch_has_link(const struct net_switch *self, const struct member_address *peer)
{
    const struct joined_network *network = network_of(self, peer);
    return network && network->links[peer->bytes[MEMBER_HOST_BYTE]];
}

static bool name_matches(const char *asked, const char *name, const char *network)
{
    size_t length = strlen(name);
    return strncasecmp(asked, name, length) == 0 &&
           (!asked[length] || (asked[length] == '.' && !strcasecmp(asked + length + 1, network)));
}

bool switch_look_up(const struct net_switch *self, const char *name, struct member_address *address)
{
    for (unsigned i = 0; i < self->count; i++) {
        const struct joined_network *network = self->networks[i];
        for (size_t at = 0; at < network->name_count; at++) {
            if (name_matches(name, network->names[at].name, network->own.network)) {
                *address = network->names[at].address;
                return true;
            }
        }
    }
    return false;
}

/* Notes that the guest has the address, if it is one of its own. */
static struct place sender_of(struct net_switch *self, uint16_t ether_type, const uint8_t *address)
{
    struct place from = place_of(self, ether_type, address);
    if (from.is_own)
        *claim_of(from.network, ether_type) = true;
    return from;
}

static bool neighbour_serve(struct net_switch *self, const struct neighbour_query *query)
{
    struct place target = place_of(self, query->ether_type, query->target);
    if (sender_of(self, query->ether_type, query->sender).is_own && target.network &&
        !target.is_own)
        neighbour_answer(self->wire, query);
    return target.network;
}

static void flood(const struct joined_network *network, const uint8_t *frame,
                  const struct packet *packet)
{
    for (unsigned host = MEMBER_FIRST; host <= MEMBER_LAST; host++)
        if (network->links[host])
            link_send(network->links[host], frame, packet);
}

static bool needs_translation(const struct packet *packet, const struct joined_network *network)
{
    return packet->ether_type == PACKET_IPV4 && !network->has_ipv4 &&
           !memcmp(packet->source.address, nat_address, sizeof nat_address);
}

bool switch_send(struct net_switch *self, uint8_t *frame, struct packet *packet)
{
    struct neighbour_query query;
    if (!self->count)
        return false;
    if (neighbour_query_parse(&query, frame, packet))
        return neighbour_serve(self, &query);
    if (packet->ether_type == PACKET_ARP || neighbour_is_control(frame, packet))
        return false;
    struct place from = sender_of(self, packet->ether_type, packet->source.address);
    struct place to = place_of(self, packet->ether_type, packet->destination.address);
    if (from.is_own && (packet_is_multicast(packet) || is_broadcast(packet, &to))) {
        flood(from.network, frame, packet);
        return true;
    }
    if (!to.network)
        return false;
    bool is_own = from.is_own && from.network == to.network;
    if (!is_own && !needs_translation(packet, to.network)) {
        wire_refuse(self->wire, packet);
        return true;
    }
    struct link *link = to.network->links[to.host];
    if (link && !is_own)
        packet_set_source(frame, packet, to.network->own.address.bytes);
    /* An open connection is left to wait, so that it outlasts a save of its peer. */
    if (link)
        link_send(link, frame, packet);
    else if (packet_is_syn(packet))
        wire_refuse(self->wire, packet);
    return true;
}

void switch_end_batch(struct net_switch *self)
{
    bool is_full = self->wire->waiting.size > WAITING_BYTES_MOST;
    if (is_full == self->links.is_paused)
        return;
    self->links.is_paused = is_full;
    for (unsigned i = 0; i < self->count; i++)
        for (unsigned host = MEMBER_FIRST; host <= MEMBER_LAST; host++)
            if (self->networks[i]->links[host])
                link_update(self->networks[i]->links[host]);
}

void switch_forget_claims(struct net_switch *self)
{
    for (unsigned i = 0; i < self->count; i++)
        self->networks[i]->has_ipv4 = self->networks[i]->has_ipv6 = false;
}

/* A claim is restored only for an address that the guest still has. A fork gets new addresses, and
 * so starts with no claims. */
void switch_state(struct net_switch *self, struct state *state, uint32_t tag)
{
    uint32_t count = state_loading(state) ? MEMBER_NETWORKS_MAX : self->count;
    for (uint32_t i = 0; i < count && state_enter(state, tag, i); i++) {
        const struct joined_network *now = state_loading(state) ? NULL : self->networks[i];
        struct member_address address = now ? now->own.address : (struct member_address){0};
        bool has_ipv4 = now && now->has_ipv4, has_ipv6 = now && now->has_ipv6;
        state_bytes(state, 1, address.bytes, sizeof address.bytes);
        state_bool(state, 2, &has_ipv4);
        state_bool(state, 3, &has_ipv6);
        state_leave(state);
        struct place place = place_of(self, PACKET_IPV4, address.bytes);
        if (place.is_own) {
            place.network->has_ipv4 = has_ipv4;
            place.network->has_ipv6 = has_ipv6;
        }
    }
}
