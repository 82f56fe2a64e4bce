/* A guest's frames through the NAT and libslirp, with another member's and a name server's answers.
 * The process has a network namespace of its own, so nothing reaches more than its own servers. */
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "devices/net/nat.h"
#include "devices/state_codec.h"
#include "host/channel.h"
#include "host/net.h"
#include "tests/fuzz/support/input.h"

enum { OPEN_PORT = 7000, CLOSED_PORT = 7001, STEPS_MAX = 64, PATIENCE_US = 300 };
enum { FROM_GUEST, FROM_MEMBER, NAME_SERVER_ANSWER, RULES, RESTORE, SERVER_ACTS, STEP_KINDS };

static const struct membership own = {"net", {{10, 201, 0, 2}}};
static const struct member_address peer = {{10, 201, 0, 3}};

static int open_server, closed_server, closed_datagram_server;

/* A look-up may outlast its input. */
static struct {
    uv_mutex_t lock;
    size_t size;
    uint8_t bytes[4096];
} upstream;

struct rig {
    struct nat *nat;
    int link;
    struct packet latest; /* that the guest has got */
};

static int loopback_listen(uint16_t port, bool udp)
{
    struct sockaddr_in address;
    uv_ip4_addr("127.0.0.1", port, &address);
    int socket = host_net_listen((struct sockaddr *)&address, udp);
    require(socket >= 0, "cannot listen");
    return socket;
}

__attribute__((constructor)) static void island_enter(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    require(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0, "cannot make a network namespace");
    int control = socket(AF_INET, SOCK_DGRAM, 0);
    require(ioctl(control, SIOCSIFFLAGS, &loopback) == 0, "cannot raise the loopback");
    close(control);
    host_channel_ignore_hang_ups();
    uv_mutex_init(&upstream.lock);
    open_server = loopback_listen(OPEN_PORT, false);
    closed_server = loopback_listen(CLOSED_PORT, false);
    closed_datagram_server = loopback_listen(CLOSED_PORT, true);
}

static int look_up(const char *name, struct addrinfo **addresses)
{
    static struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {0x010200c0}};
    static struct addrinfo found = {
        .ai_family = AF_INET, .ai_addr = (struct sockaddr *)&address, .ai_canonname = "b.test"};
    *addresses = &found;
    return strstr(name, "test") ? 0 : UV_EAI_NONAME;
}

static void release(struct addrinfo *addresses)
{
    (void)addresses;
}

static int exchange(const uint8_t *query, size_t size, uint8_t *answer, size_t capacity)
{
    (void)query, (void)size;
    uv_mutex_lock(&upstream.lock);
    size_t length = min_u64(upstream.size, capacity);
    memcpy(answer, upstream.bytes, length);
    uv_mutex_unlock(&upstream.lock);
    return (int)length;
}

static void upstream_set(struct input answer)
{
    uv_mutex_lock(&upstream.lock);
    upstream.size = min_u64(answer.size, sizeof upstream.bytes);
    memcpy(upstream.bytes, answer.bytes, upstream.size);
    uv_mutex_unlock(&upstream.lock);
}

static bool guest_receive(void *context, const uint8_t *frame, const struct packet *packet)
{
    struct rig *rig = context;
    struct packet parsed;
    require(packet_parse(&parsed, frame, packet->end), "the guest has got a malformed frame");
    require(parsed.end <= ETHERNET_FRAME_MAX, "a packet has not been cut");
    /* Answers to the guest's own frames come from whichever address it has sent to. */
    struct member_address from;
    bool is_data = parsed.end > parsed.payload_offset && parsed.protocol == PACKET_TCP;
    if (is_data && member_of(&from, parsed.ether_type, parsed.source.address) &&
        members_share_network(&from, &peer))
        require(!memcmp(&from, &peer, sizeof from), "a member has taken another's address");
    if (parsed.protocol == PACKET_TCP)
        rig->latest = parsed;
    return true;
}

static void batch_end(void *context)
{
    (void)context;
}

static void access_set(struct rig *rig, struct input rules)
{
    char text[512];
    snprintf(text, sizeof text, "%.*s", (int)rules.size,
             rules.size ? (const char *)rules.bytes : "");
    struct nat_access access = {.rules = text, &(uint16_t){OPEN_PORT}, 1};
    nat_set_access(rig->nat, &access, &(struct error){0});
}

static void rig_start(struct rig *rig)
{
    static const struct dns_resolver resolver = {look_up, release, exchange};
    struct error error;
    uv_file ends[2];
    *rig = (struct rig){.nat = nat_create(&resolver, &error)};
    struct member_name *names = malloc(sizeof *names);
    require(rig->nat && names && host_net_pair(ends) == 0, "cannot make the network");
    *names = (struct member_name){"peer", peer};
    nat_plug(rig->nat, &(struct nat_card){guest_receive, batch_end, .context = rig});
    access_set(rig, (struct input){0});
    nat_begin(rig->nat);
    switch_join(nat_switch(rig->nat), &own, 1);
    switch_set_names(nat_switch(rig->nat), &own.address, names, 1);
    switch_link(nat_switch(rig->nat), &own.address, &peer, ends[0]);
    nat_end(rig->nat);
    rig->link = ends[1];
}

static void rig_stop(struct rig *rig)
{
    nat_destroy(rig->nat);
    host_net_close(rig->link);
}

/* A fuzzer would hardly find a right checksum, or the number that libslirp waits for. */
static void guest_send(struct rig *rig, struct input bytes)
{
    enum { IPV4_CHECKSUM = ETHERNET_HEADER_SIZE + 10, TCP_ACKNOWLEDGED = 8 };
    struct packet packet;
    uint8_t *frame = malloc(bytes.size + 1);
    nat_begin(rig->nat);
    if (frame && packet_parse(&packet, memcpy(frame, bytes.bytes, bytes.size), bytes.size)) {
        if (packet.protocol == PACKET_TCP && !packet.later_fragment && packet.acknowledged == 1) {
            packet.acknowledged = packet_sequence_end(&rig->latest);
            store_be32(frame + packet.transport_offset + TCP_ACKNOWLEDGED, packet.acknowledged);
        }
        if (packet.payload_offset > packet.transport_offset ||
            (packet.protocol == PACKET_ICMPV6 && packet.end >= packet.transport_offset + 4))
            packet_fill_checksum(frame, &packet);
        if (packet.ether_type == PACKET_IPV4) {
            store_le16(frame + IPV4_CHECKSUM, 0);
            store_le16(frame + IPV4_CHECKSUM,
                       ~packet_sum(frame + ETHERNET_HEADER_SIZE,
                                   packet.transport_offset - ETHERNET_HEADER_SIZE));
        }
        nat_send(rig->nat, frame, &packet);
    }
    nat_end(rig->nat);
    free(frame);
}

static void nat_fields(void *nat, struct state *state)
{
    nat_state(nat, state);
}

static void rig_restore(struct rig *rig, struct input damage)
{
    struct error error;
    size_t size;
    uint8_t *state = state_save(nat_fields, rig->nat, &size, &error);
    require(state, error.message);
    state = state_damage(state, &size, damage);
    rig_stop(rig);
    rig_start(rig);
    access_set(rig, (struct input){(const uint8_t *)"*.test", 6});
    require(state_load(nat_fields, rig->nat, state, size, &error) || damage.size, error.message);
    free(state);
}

/* Answers each caller with the bytes, and ends with a reset if the first is odd. */
static void server_act(struct input answer)
{
    for (int caller; (caller = host_net_accept(open_server)) >= 0; host_net_close(caller)) {
        host_net_send(caller, answer.bytes, answer.size, NULL);
        host_net_set_abortive(caller, answer.size && answer.bytes[0] & 1);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};
    struct rig rig;
    upstream_set((struct input){bytes, 0});
    rig_start(&rig);
    for (unsigned i = 0; i < STEPS_MAX && input.size; i++) {
        unsigned kind = input_number(&input, 1) % STEP_KINDS;
        struct input piece = input_piece(&input, 2);
        switch (kind) {
        case FROM_GUEST: guest_send(&rig, piece); break;
        case FROM_MEMBER: host_net_send(rig.link, piece.bytes, piece.size, NULL); break;
        case NAME_SERVER_ANSWER: upstream_set(piece); break;
        case RULES: access_set(&rig, piece); break;
        case RESTORE: rig_restore(&rig, piece); break;
        default: server_act(piece); break;
        }
        usleep(i < STEPS_MAX / 4 ? PATIENCE_US : 0); /* for the NAT's thread */
    }
    rig_stop(&rig);
    server_act((struct input){bytes, 0});
    require(host_net_accept(closed_server) < 0 &&
                host_net_receive(closed_datagram_server, &(char){0}, 1, NULL) < 0,
            "the guest has reached a closed port");
    return 0;
}
