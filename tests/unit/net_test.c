/* virtio-net and the NAT, with the test as the guest. All traffic stays on its own loopback
 * servers, and names are looked up in a mock. */
#include <stdlib.h>
#include <string.h>

#include "devices/net/nat.h"
#include "devices/net/policy.h"
#include "devices/virtio/net.h"
#include "host/process.h"
#include "tests/unit/support/virtio_driver.h"

enum { RECEIVE, TRANSMIT, HEADER = 12, OFFLOADS = 1 << 0 | 1 << 1 | 1 << 7 | 1 << 11 | 1 << 15 };
enum { STREAM_SIZE = 60000 };

static const uint8_t mac[MAC_SIZE] = {2, 1, 2, 3, 4, 5};

struct rig {
    struct virtio_driver driver;
    struct nat *nat;
    uv_tcp_t server, peer;
    bool has_peer;
    uint8_t heard[STREAM_SIZE];
    size_t heard_size;
    struct packet flow; /* the guest's next segment */
    struct packet got;  /* the latest frame for the guest */
    uint8_t header[HEADER], frame[FRAME_SIZE_MAX];
};

static const char *_Atomic zone_address;

static int mock_look_up(const char *name, struct addrinfo **addresses)
{
    if (strcmp(name, "build.corp.test") != 0)
        return strcmp(name, "broken.test") ? UV_EAI_NONAME : UV_EAI_AGAIN;
    struct addrinfo *found = *addresses = calloc(1, sizeof *found + sizeof(struct sockaddr_in));
    *found = (struct addrinfo){.ai_family = AF_INET, .ai_addr = (struct sockaddr *)(found + 1)};
    return uv_ip4_addr(zone_address, 0, (struct sockaddr_in *)found->ai_addr);
}

static void mock_release(struct addrinfo *addresses)
{
    free(addresses);
}

static void card_create(struct rig *rig)
{
    struct error error;
    rig->nat = nat_create(&(struct dns_resolver){mock_look_up, mock_release, NULL}, &error);
    rig->driver.card.device = virtio_net_create(rig->driver.card.board, rig->driver.card.bus,
                                                PCI_CARD_SLOT, rig->nat, mac, &error);
}

static void frame_send(struct rig *rig, size_t size)
{
    uint32_t written;
    driver_offer(&rig->driver, TRANSMIT, NULL, HEADER + size, 0);
    driver_kick(&rig->driver, TRANSMIT);
    driver_await(&rig->driver, TRANSMIT, &written);
}

/* Leaves the checksum to the device. With `mss`, the payload is that option instead. */
static void packet_send(struct rig *rig, const struct packet *packet, const void *data, size_t size,
                        bool mss)
{
    uint8_t *header = driver_next_buffer(&rig->driver, TRANSMIT), *frame = header + HEADER;
    size = packet_build(frame, mac, packet, data, size);
    memcpy(frame + MAC_SIZE, mac, MAC_SIZE);
    uint8_t offset = packet->protocol == PACKET_TCP ? 16 : 6;
    memcpy(header, (uint8_t[HEADER]){1, [6] = 34, [8] = offset}, HEADER);
    frame[34 + offset] ^= 0x55;
    if (mss)
        frame[34 + 12] += 1 << 4;
    frame_send(rig, size);
}

static void frame_await(struct rig *rig)
{
    uint32_t size;
    size_t total = 0;
    for (unsigned i = 0; !i || i < rig->header[10]; i++) {
        const uint8_t *bytes = driver_await(&rig->driver, RECEIVE, &size);
        if (!i)
            memcpy(rig->header, bytes, HEADER);
        memcpy(rig->frame + total, bytes + (i ? 0 : HEADER), size - (i ? 0 : HEADER));
        total += size - (i ? 0 : HEADER);
        driver_offer(&rig->driver, RECEIVE, NULL, 0, 4096);
    }
    driver_kick(&rig->driver, RECEIVE);
    assert_true(packet_parse(&rig->got, rig->frame, total));
}

static void arp_introduce(struct rig *rig)
{
    uint8_t *frame = memset(driver_next_buffer(&rig->driver, TRANSMIT), 0, 64) + HEADER;
    const uint8_t rest[] = {8, 6,  0, 1, 8,  0, 6, 4, 0, 1, 2, 1,  2, 3, 4,
                            5, 10, 0, 2, 15, 0, 0, 0, 0, 0, 0, 10, 0, 2, 2};
    memcpy(frame + MAC_SIZE, mac, MAC_SIZE);
    memcpy(frame + 12, rest, sizeof rest);
    frame_send(rig, 12 + sizeof rest);
    frame_await(rig);
    assert_int_equal(rig->got.ether_type, PACKET_ARP);
}

static void on_allocate(uv_handle_t *peer, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    struct rig *rig = peer->data;
    *buffer = uv_buf_init((char *)rig->heard + rig->heard_size, STREAM_SIZE - rig->heard_size);
}

static void on_read(uv_stream_t *peer, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    ((struct rig *)peer->data)->heard_size += size > 0 ? size : 0;
}

static void on_connection(uv_stream_t *server, int status)
{
    struct rig *rig = server->data;
    rig->has_peer = !status && !uv_accept(server, (uv_stream_t *)&rig->peer);
    uv_read_start((uv_stream_t *)&rig->peer, on_allocate, on_read);
}

static int rig_create(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    driver_init(&rig->driver);
    card_create(rig);
    driver_start(&rig->driver, OFFLOADS, 2);
    for (unsigned i = 0; i < 8; i++) /* fewer than a window, so that frames have to wait */
        driver_offer(&rig->driver, RECEIVE, NULL, 0, 4096);
    arp_introduce(rig);
    struct sockaddr_in address;
    uv_ip4_addr("127.0.0.1", 0, &address);
    uv_tcp_init(uv_default_loop(), &rig->server);
    uv_tcp_init(uv_default_loop(), &rig->peer);
    rig->server.data = rig->peer.data = rig;
    uv_tcp_bind(&rig->server, (struct sockaddr *)&address, 0);
    uv_tcp_getsockname(&rig->server, (struct sockaddr *)&address, &(int){sizeof address});
    rig->flow = (struct packet){
        .ether_type = PACKET_IPV4,
        .protocol = PACKET_TCP,
        .source = {{POLICY_NETWORK_IPV4, POLICY_GUEST}, 40000},
        .destination = {{POLICY_NETWORK_IPV4, POLICY_GATEWAY}, ntohs(address.sin_port)},
        .tcp_flags = TCP_FLAG_SYN};
    return uv_listen((uv_stream_t *)&rig->server, 2048, on_connection);
}

static int rig_destroy(void **state)
{
    struct rig *rig = *state;
    driver_destroy(&rig->driver);
    nat_destroy(rig->nat);
    uv_close((uv_handle_t *)&rig->server, NULL);
    uv_close((uv_handle_t *)&rig->peer, NULL);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    free(rig);
    return 0;
}

static void flow_open(struct rig *rig)
{
    struct nat_access access = {.host_ports = &rig->flow.destination.port, .host_port_count = 1};
    assert_true(nat_set_access(rig->nat, &access, &(struct error){0}));
    packet_send(rig, &rig->flow, (uint8_t[]){2, 4, 1460 >> 8, 1460 & 0xff}, 4, true);
    frame_await(rig);
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_SYN | TCP_FLAG_ACK);
    rig->flow.sequence++;
    rig->flow.acknowledged = rig->got.sequence + 1;
    rig->flow.tcp_flags = TCP_FLAG_ACK;
    packet_send(rig, &rig->flow, NULL, 0, false);
    while (!rig->has_peer)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
}

static void large_segments_pass_both_ways(void **state)
{
    struct rig *rig = *state;
    static uint8_t data[STREAM_SIZE];
    for (unsigned i = 0, seed = 1; i < sizeof data; i++)
        data[i] = (uint8_t)rand_r(&seed);
    flow_open(rig);
    packet_send(rig, &rig->flow, data, sizeof data, false);
    rig->flow.sequence += sizeof data;
    while (rig->heard_size < sizeof data)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_memory_equal(rig->heard, data, sizeof data);

    uv_buf_t reply = uv_buf_init((char *)data, sizeof data);
    assert_int_equal(uv_try_write((uv_stream_t *)&rig->peer, &reply, 1), sizeof data);
    unsigned large = 0;
    for (size_t done = 0; done < sizeof data;) {
        frame_await(rig);
        size_t size = rig->got.end - rig->got.payload_offset;
        if (!size || rig->got.sequence != rig->flow.acknowledged)
            continue;
        assert_memory_equal(rig->frame + rig->got.payload_offset, data + done, size);
        assert_int_equal(rig->header[1], size > 1460);
        assert_int_equal(rig->header[4] | rig->header[5] << 8, size > 1460 ? 1460 : 0);
        large += size > 1460;
        done += size;
        rig->flow.acknowledged += size;
        packet_send(rig, &rig->flow, NULL, 0, false);
    }
    assert_true(large > 0);
}

static void a_port_that_is_not_allowed_refuses_at_once(void **state)
{
    struct rig *rig = *state;
    packet_send(rig, &rig->flow, NULL, 0, false);
    frame_await(rig);
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_RST | TCP_FLAG_ACK);
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    assert_false(rig->has_peer);
}

static void datagram_send(struct rig *rig, uint16_t from)
{
    struct packet datagram = rig->flow;
    datagram.protocol = PACKET_UDP;
    datagram.source.port = from;
    uint8_t frame[PACKET_HEADERS_MAX];
    packet_parse(&datagram, frame, packet_build(frame, mac, &datagram, NULL, 0));
    nat_begin(rig->nat);
    nat_send(rig->nat, frame, &datagram);
    nat_end(rig->nat);
}

static uint64_t refusal_count(struct rig *rig)
{
    nat_begin(rig->nat);
    uint64_t count = nat_refusals(rig->nat)->connections;
    nat_end(rig->nat);
    return count;
}

static void sockets_past_the_limits_are_refused(void **state)
{
    enum { LEAST_CONNECTIONS = 1024 };
    struct rig *rig = *state;
    flow_open(rig);
    struct packet syn = rig->flow;
    syn.tcp_flags = TCP_FLAG_SYN;
    for (unsigned count = 2; count <= LEAST_CONNECTIONS + 1; count++) {
        syn.source.port++;
        packet_send(rig, &syn, NULL, 0, false);
        assert_int_equal(refusal_count(rig), count > LEAST_CONNECTIONS);
    }
    rig->flow.tcp_flags = TCP_FLAG_RST;
    packet_send(rig, &rig->flow, NULL, 0, false);
    packet_send(rig, &syn, NULL, 0, false);
    assert_int_equal(refusal_count(rig), 1);

    for (unsigned port = 1; port <= FLOWS_DATAGRAM_MAX + 1; port++)
        datagram_send(rig, (uint16_t)port);
    datagram_send(rig, 1);
    assert_int_equal(refusal_count(rig), 2);
}

/* Saves the card and loads it into a new one, which publishes `wanted`, if given. */
static void card_restore(struct rig *rig, const struct forwards *wanted)
{
    struct error error;
    size_t size;
    uint8_t *saved = driver_save(&rig->driver, &size);
    nat_destroy(rig->nat);
    card_create(rig);
    if (wanted)
        assert_true(nat_publish(rig->nat, wanted, &error));
    driver_load(&rig->driver, saved, size);
}

static void a_restore_resets_connections_and_keeps_automatic_ports(void **state)
{
    struct rig *rig = *state;
    struct forwards wanted = {1, {{.host_address = "127.0.0.1", .guest_port = 22}}};
    struct error error;
    assert_true(nat_publish(rig->nat, &wanted, &error));
    uint16_t port = nat_published(rig->nat)->list[0].bound_port;
    assert_int_not_equal(port, 0);
    flow_open(rig);
    card_restore(rig, &wanted);
    assert_int_equal(nat_published(rig->nat)->list[0].bound_port, port);
    frame_await(rig);
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_SYN | TCP_FLAG_ACK);
    assert_int_equal(rig->got.destination.port, rig->flow.source.port);
    arp_introduce(rig);
    packet_send(rig, &rig->flow, NULL, 0, false);
    frame_await(rig);
    assert_true(rig->got.tcp_flags & TCP_FLAG_RST);
    frame_await(rig); /* until the guest denies the connection */
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_SYN | TCP_FLAG_ACK);
}

static void on_connected(uv_connect_t *request, int status)
{
    ((struct rig *)request->handle->data)->has_peer = true;
    assert_int_equal(status, 0);
}

static void a_caller_gets_through_as_soon_as_the_guest_tells_its_address(void **state)
{
    struct rig *rig = *state;
    struct forwards wanted = {1, {{.host_address = "127.0.0.1", .guest_port = 22}}};
    struct sockaddr_in address;
    card_restore(rig, &wanted);
    uv_connect_t request;
    uv_ip4_addr("127.0.0.1", nat_published(rig->nat)->list[0].bound_port, &address);
    assert_int_equal(
        uv_tcp_connect(&request, &rig->peer, (struct sockaddr *)&address, on_connected), 0);
    while (!rig->has_peer)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    frame_await(rig);
    assert_int_equal(rig->got.ether_type, PACKET_ARP);
    arp_introduce(rig);
    uint32_t written;
    const uint8_t *next = driver_used(&rig->driver, RECEIVE, &written);
    assert_non_null(next);
    assert_true(packet_parse(&rig->got, next + HEADER, written - HEADER));
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_SYN);
}

static void a_connection_that_ends_during_a_save_is_reset_too(void **state)
{
    struct rig *rig = *state;
    flow_open(rig);
    rig->driver.card.device->ops->pause(rig->driver.card.device);
    uv_shutdown_t shutdown;
    uv_shutdown(&shutdown, (uv_stream_t *)&rig->peer, NULL);
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    uv_sleep(100); /* for the FIN to come to wait for the card */
    card_restore(rig, NULL);
    frame_await(rig);
    assert_int_equal(rig->got.tcp_flags, TCP_FLAG_SYN | TCP_FLAG_ACK);
}

static void a_taken_port_is_named_and_changes_nothing(void **state)
{
    struct rig *rig = *state;
    struct forwards before = {1, {{.udp = true, .host_address = "127.0.0.1", .guest_port = 53}}};
    struct forwards after = {2, {{.host_address = "127.0.0.1", .guest_port = 22}}};
    after.list[1] =
        (struct forward){false, "127.0.0.1", rig->flow.destination.port, .guest_port = 80};
    struct error error;
    assert_true(nat_publish(rig->nat, &before, &error));
    before = *nat_published(rig->nat);
    assert_false(nat_publish(rig->nat, &after, &error));
    char expected[64];
    snprintf(expected, sizeof expected, "port %u/tcp: address already in use",
             after.list[1].host_port);
    assert_non_null(strstr(error.message, expected));
    assert_int_equal(nat_published(rig->nat)->count, 1);
    assert_int_equal(nat_published(rig->nat)->list[0].bound_port, before.list[0].bound_port);

    struct nat *other = nat_create(&dns_host_resolver, &error);
    before.list[0].host_port = before.list[0].bound_port;
    assert_false(nat_publish(other, &before, &error));
    nat_destroy(other);
}

/* Returns the answer's code; `name` is in the wire's form. */
static unsigned name_ask(struct rig *rig, const char *name, uint8_t type, const uint8_t **address)
{
    uint8_t query[64] = {0x12, 0x34, 1, 0, 0, 1};
    size_t size = 12 + strlen(name) + 1;
    memcpy(query + 12, name, size - 12);
    memcpy(query + size, (uint8_t[]){0, type, 0, 1}, 4);
    struct packet packet = rig->flow;
    packet.protocol = PACKET_UDP;
    packet.destination = (struct endpoint){{POLICY_NETWORK_IPV4, POLICY_NAME_SERVER}, 53};
    packet_send(rig, &packet, query, size + 4, false);
    frame_await(rig);
    const uint8_t *answer = rig->frame + rig->got.payload_offset;
    assert_memory_equal(answer, "\x12\x34\x81", 3);
    *address = answer[7] ? rig->frame + rig->got.end - 4 : NULL;
    return answer[3] & 15;
}

static void names_get_the_resolvers_current_answer(void **state)
{
    const uint8_t *address;
    zone_address = "192.0.2.7";
    assert_int_equal(name_ask(*state, "\5build\4corp\4test", 1, &address), 0);
    assert_memory_equal(address, ((uint8_t[]){192, 0, 2, 7}), 4);
    zone_address = "192.0.2.8";
    assert_int_equal(name_ask(*state, "\5build\4corp\4test", 1, &address), 0);
    assert_memory_equal(address, ((uint8_t[]){192, 0, 2, 8}), 4);
    assert_int_equal(name_ask(*state, "\5build\4corp\4test", 28, &address), 0);
    assert_null(address);
    assert_int_equal(name_ask(*state, "\6absent\4test", 1, &address), 3);
    assert_int_equal(name_ask(*state, "\6broken\4test", 1, &address), 2);
}

static void doorbells_may_wake_the_nats_thread_alone(void **state)
{
    struct board *board = ((struct rig *)*state)->driver.card.board;
    fake_board_signal_doorbells(board);
    large_segments_pass_both_ways(state);
    bool has_doorbell = nat_doorbell(((struct rig *)*state)->nat) >= 0; /* not on Windows */
    assert_int_equal(fake_board_log(board).doorbells_signalled > 0, has_doorbell);
}

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_create, rig_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(large_segments_pass_both_ways),
        RIG_TEST(doorbells_may_wake_the_nats_thread_alone),
        RIG_TEST(a_port_that_is_not_allowed_refuses_at_once),
        RIG_TEST(sockets_past_the_limits_are_refused),
        RIG_TEST(a_restore_resets_connections_and_keeps_automatic_ports),
        RIG_TEST(a_caller_gets_through_as_soon_as_the_guest_tells_its_address),
        RIG_TEST(a_connection_that_ends_during_a_save_is_reset_too),
        RIG_TEST(a_taken_port_is_named_and_changes_nothing),
        RIG_TEST(names_get_the_resolvers_current_answer),
    };
    host_process_prepare(); /* for thousands of sockets */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
