/* Packets and the policy, as plain functions: nothing here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include <cmocka.h>

#include "devices/net/policy.h"

static const uint8_t mac[MAC_SIZE] = {2};

static struct packet to(const char *address, uint8_t protocol, uint16_t port)
{
    bool is_ipv6 = strchr(address, ':');
    struct packet packet = {.ether_type = is_ipv6 ? PACKET_IPV6 : PACKET_IPV4,
                            .protocol = protocol,
                            .source.port = 40000,
                            .destination.port = port,
                            .tcp_flags = protocol == PACKET_TCP ? TCP_FLAG_SYN : 0};
    assert_int_equal(
        uv_inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address, packet.destination.address), 0);
    return packet;
}

static enum policy_verdict judge(const struct policy *policy, struct packet packet)
{
    return policy_judge(policy, &packet);
}

static void the_hosts_own_addresses_are_closed_even_on_an_allowed_port(void **state)
{
    (void)state;
    static const char *const closed[] = {"127.0.0.1",
                                         "127.255.0.9",
                                         "0.0.0.0",
                                         "0.1.2.3",
                                         "169.254.169.254",
                                         "224.0.0.251",
                                         "255.255.255.255",
                                         "10.0.2.255",
                                         "10.0.2.4",
                                         "10.0.2.3",
                                         "::1",
                                         "::",
                                         "fe80::1",
                                         "::ffff:127.0.0.1",
                                         "febf::1",
                                         "ff02::fb",
                                         "fd00::4",
                                         "fd00::3",
                                         "64:ff9b::7f00:1",
                                         "fd00:ec2::254"};
    struct policy policy = {0};
    policy_set_host_ports(&policy, (uint16_t[]){80}, 1);
    for (size_t i = 0; i < sizeof closed / sizeof *closed; i++) {
        assert_int_equal(judge(&policy, to(closed[i], PACKET_TCP, 80)), POLICY_DENY);
        assert_int_equal(judge(&policy, to(closed[i], PACKET_UDP, 80)), POLICY_DENY);
    }
    assert_int_equal(judge(&policy, to("127.0.0.1", PACKET_ICMP, 0)), POLICY_DENY);
    assert_int_equal(judge(&policy, to("::1", PACKET_ICMPV6, 0)), POLICY_DENY);
}

static void the_rest_of_the_world_and_the_routers_services_are_open(void **state)
{
    (void)state;
    static const char *const reachable[] = {"192.0.2.1",   "10.0.3.1",  "169.255.0.1",
                                            "2001:db8::1", "fd00:1::1", "64:ff9b::c000:201"};
    struct policy policy = {0};
    for (size_t i = 0; i < sizeof reachable / sizeof *reachable; i++)
        assert_int_equal(judge(&policy, to(reachable[i], PACKET_TCP, 443)), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("255.255.255.255", PACKET_UDP, 67)), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_ICMP, 0)), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("ff02::2", PACKET_ICMPV6, 0)), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("10.0.2.3", PACKET_UDP, 53)), POLICY_NAME_QUERY);
    assert_int_equal(judge(&policy, to("fd00::3", PACKET_UDP, 53)), POLICY_NAME_QUERY);
}

static void the_gateway_opens_only_the_allowed_ports(void **state)
{
    (void)state;
    struct policy policy = {0};
    policy_set_host_ports(&policy, (uint16_t[]){5432, 65535}, 2);
    for (unsigned port = 0; port <= 65535; port++) {
        enum policy_verdict expected = port == 5432 || port == 65535 ? POLICY_ALLOW : POLICY_DENY;
        assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_TCP, port)), expected);
        if (port % 97 == 0 || expected == POLICY_ALLOW)
            assert_int_equal(judge(&policy, to("fd00::2", PACKET_UDP, port)), expected);
    }
    struct packet piece = to("10.0.2.2", PACKET_TCP, 5432);
    piece.fragment = true;
    assert_int_equal(judge(&policy, piece), POLICY_DENY);
    policy_set_host_ports(&policy, NULL, 0);
    assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_TCP, 5432)), POLICY_DENY);
}

static void a_published_udp_port_may_answer_only_its_callers(void **state)
{
    (void)state;
    struct policy policy = {0};
    struct packet answer = to("10.0.2.2", PACKET_UDP, 50000), call = packet_reversed(&answer);
    assert_int_equal(judge(&policy, answer), POLICY_DENY);
    policy_observe(&policy, &call);
    assert_int_equal(judge(&policy, answer), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_UDP, 50001)), POLICY_DENY);
    answer.source.port++;
    assert_int_equal(judge(&policy, answer), POLICY_DENY);
}

static void the_sum_equals_the_plain_definition(void **state)
{
    (void)state;
    static uint8_t bytes[FRAME_SIZE_MAX];
    unsigned seed = 1;
    for (unsigned round = 0; round < 200; round++) {
        size_t start = round % 4, size = round < 100 ? round : sizeof bytes - 4 - round % 50;
        uint32_t sum = 0;
        for (size_t i = 0; i < size; i++) {
            bytes[start + i] = round % 3 ? (uint8_t)rand_r(&seed) : 0xff;
            sum += (uint32_t)bytes[start + i] << (i % 2 * 8);
            sum = (sum & 0xffff) + (sum >> 16);
        }
        assert_int_equal(packet_sum(bytes + start, size), sum);
    }
}

static void damaged_frames_never_parse_beyond_their_end(void **state)
{
    (void)state;
    unsigned seed = 2, parsed = 0;
    for (unsigned round = 0; round < 50000; round++) {
        uint8_t whole[PACKET_HEADERS_MAX + 16];
        struct packet packet =
            to(round & 1 ? "fd00::2" : "10.0.2.2", round & 2 ? PACKET_TCP : PACKET_UDP, 80);
        size_t size = packet_build(whole, mac, &packet, "sixteen bytes...", 16);
        whole[rand_r(&seed) % size] = (uint8_t)rand_r(&seed);
        size -= round % 5 ? 0 : rand_r(&seed) % size;
        uint8_t *frame = memcpy(malloc(size), whole, size);
        if (packet_parse(&packet, frame, size)) {
            parsed++;
            assert_in_range(packet.end, packet.payload_offset, size);
            assert_true(packet_find_mss(frame, &packet) + 2 <= packet.end);
        }
        free(frame);
    }
    assert_in_range(parsed, 25000, 45000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hosts_own_addresses_are_closed_even_on_an_allowed_port),
        cmocka_unit_test(the_rest_of_the_world_and_the_routers_services_are_open),
        cmocka_unit_test(the_gateway_opens_only_the_allowed_ports),
        cmocka_unit_test(a_published_udp_port_may_answer_only_its_callers),
        cmocka_unit_test(the_sum_equals_the_plain_definition),
        cmocka_unit_test(damaged_frames_never_parse_beyond_their_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
