/* Packets and the policy, as plain functions: nothing here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include <cmocka.h>

#include "devices/net/fragments.h"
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

static enum policy_verdict judge(struct policy *policy, struct packet packet)
{
    return policy_judge(policy, &packet);
}

static bool is_refused(struct policy *policy, struct packet packet)
{
    return judge(policy, packet) >= POLICY_IGNORE;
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
    port_set_fill(&policy.host_ports, (uint16_t[]){80}, 1);
    for (size_t i = 0; i < sizeof closed / sizeof *closed; i++) {
        assert_true(is_refused(&policy, to(closed[i], PACKET_TCP, 80)));
        assert_true(is_refused(&policy, to(closed[i], PACKET_UDP, 80)));
    }
    assert_true(is_refused(&policy, to("127.0.0.1", PACKET_ICMP, 0)));
    assert_true(is_refused(&policy, to("::1", PACKET_ICMPV6, 0)));
}

static void the_rest_of_the_world_and_the_routers_services_are_open(void **state)
{
    (void)state;
    static const char *const reachable[] = {"192.0.2.1",   "10.0.3.1",  "169.255.0.1",
                                            "2001:db8::1", "fd00:1::1", "64:ff9b::c000:201"};
    struct policy policy = {0};
    for (size_t i = 0; i < sizeof reachable / sizeof *reachable; i++)
        assert_int_equal(judge(&policy, to(reachable[i], PACKET_TCP, 443)), POLICY_ALLOW);
    assert_int_equal(judge(&policy, to("255.255.255.255", PACKET_UDP, 67)), POLICY_LOCAL);
    assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_ICMP, 0)), POLICY_LOCAL);
    assert_int_equal(judge(&policy, to("ff02::2", PACKET_ICMPV6, 0)), POLICY_LOCAL);
    assert_int_equal(judge(&policy, to("10.0.2.3", PACKET_UDP, 53)), POLICY_NAME_QUERY);
    assert_int_equal(judge(&policy, to("fd00::3", PACKET_UDP, 53)), POLICY_NAME_QUERY);
}

static void the_gateway_opens_only_the_allowed_ports(void **state)
{
    (void)state;
    struct policy policy = {0};
    port_set_fill(&policy.host_ports, (uint16_t[]){5432, 65535}, 2);
    for (unsigned port = 0; port <= 65535; port++) {
        enum policy_verdict expected = port == 5432 || port == 65535 ? POLICY_ALLOW : POLICY_CLOSED;
        assert_int_equal(judge(&policy, to("10.0.2.2", PACKET_TCP, port)), expected);
        if (port % 97 == 0 || expected == POLICY_ALLOW)
            assert_int_equal(judge(&policy, to("fd00::2", PACKET_UDP, port)), expected);
    }
    struct packet piece = to("10.0.2.2", PACKET_TCP, 5432);
    piece.fragment = true;
    assert_true(is_refused(&policy, piece));
    port_set_fill(&policy.host_ports, NULL, 0);
    assert_true(is_refused(&policy, to("10.0.2.2", PACKET_TCP, 5432)));
}

static void a_published_udp_port_may_answer_only_its_callers(void **state)
{
    (void)state;
    struct policy policy = {0};
    struct packet answer = to("10.0.2.2", PACKET_UDP, 50000);
    memcpy(answer.source.address, (uint8_t[]){POLICY_NETWORK_IPV4, POLICY_GUEST}, 4);
    struct packet call = packet_reversed(&answer), other = answer;
    assert_false(policy_admit(&policy, &call)); /* as from a host port that is no longer allowed */
    port_set_fill(&policy.published, &answer.source.port, 1);
    assert_true(is_refused(&policy, answer));
    assert_true(policy_admit(&policy, &call));
    assert_int_equal(judge(&policy, answer), POLICY_LOCAL);
    other.destination.port++;
    assert_true(is_refused(&policy, other));
    port_set_fill(&policy.published, NULL, 0);
    assert_true(is_refused(&policy, answer));
}

static void rules_give(struct policy *policy, const char *text)
{
    struct error error;
    if (!rules_set(&policy->rules, text, &error))
        fail_msg("%s", error.message);
}

static void name_give(struct policy *policy, const char *name, const char *text)
{
    struct address address;
    assert_true(address_parse(&address, text));
    rules_learn(&policy->rules, name, &address);
}

static void a_rule_opens_what_it_names_and_nothing_else(void **state)
{
    (void)state;
    static const struct {
        const char *rule, *address;
        uint16_t port; /* 0 for a ping */
        enum policy_verdict verdict;
    } cases[] = {
        {"192.0.2.1", "192.0.2.1", 80, POLICY_ALLOW},
        {"192.0.2.1", "192.0.2.1", 0, POLICY_ALLOW},
        {"192.0.2.1", "192.0.2.2", 80, POLICY_NO_RULE},
        {"192.0.2.1", "64:ff9b::c000:201", 80, POLICY_ALLOW},
        {"192.0.2.1:80,440-443", "192.0.2.1", 443, POLICY_ALLOW},
        {"192.0.2.1:80,440-443", "192.0.2.1", 444, POLICY_NO_RULE},
        {"192.0.2.1:80", "192.0.2.1", 0, POLICY_NO_RULE},
        {"192.0.2.5-192.0.3.9", "192.0.3.9", 80, POLICY_ALLOW},
        {"192.0.2.5-192.0.3.9", "192.0.2.4", 80, POLICY_NO_RULE},
        {"10.1.2.3/8:22", "10.200.0.1", 22, POLICY_ALLOW},
        {"0.0.0.0/0", "2001:db8::1", 80, POLICY_NO_RULE},
        {"0.0.0.0/0", "169.254.169.254", 80, POLICY_CLOSED},
        {"0.0.0.0/0", "10.0.2.2", 80, POLICY_CLOSED},
        {"::/0", "64:ff9b::a00:1", 80, POLICY_NO_RULE},
        {"[2001:db8::/32]:443", "2001:db8:1::1", 443, POLICY_ALLOW},
        {"2001:db8::1", "2001:db8::1", 80, POLICY_ALLOW},
        {"WWW.Example.COM.:443", "198.51.100.1", 443, POLICY_ALLOW},
        {"www.example.com:443", "198.51.100.1", 80, POLICY_NO_RULE},
        {"www.example.com", "198.51.100.2", 80, POLICY_NO_RULE},
        {"example.com", "198.51.100.1", 80, POLICY_NO_RULE},
        {"*.example.com", "198.51.100.1", 80, POLICY_ALLOW},
        {"*.www.example.com", "198.51.100.1", 80, POLICY_NO_RULE},
        {"*.example.com", "198.51.100.2", 80, POLICY_NO_RULE},
        {"*.example.com", "192.168.1.1", 80, POLICY_PRIVATE},
        {"*.example.com", "fd12::1", 80, POLICY_PRIVATE},
        {"*.example.com", "64:ff9b::c0a8:101", 80, POLICY_PRIVATE},
        {"*.example.com", "127.0.0.1", 80, POLICY_CLOSED},
        {"*.example.com 192.168.0.0/16", "192.168.1.1", 80, POLICY_ALLOW},
    };
    static struct policy policy;
    name_give(&policy, "www.example.com", "198.51.100.1");
    name_give(&policy, "notexample.com", "198.51.100.2");
    name_give(&policy, "inner.example.com", "192.168.1.1");
    name_give(&policy, "inner.example.com", "fd12::1");
    name_give(&policy, "inner.example.com", "127.0.0.1");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        rules_give(&policy, cases[i].rule);
        uint8_t protocol = !cases[i].port ? PACKET_ICMP : i % 2 ? PACKET_TCP : PACKET_UDP;
        if (judge(&policy, to(cases[i].address, protocol, cases[i].port)) != cases[i].verdict)
            fail_msg("%s is wrong for %s", cases[i].rule, cases[i].address);
    }
    rules_free(&policy.rules);
}

static void a_subnet_holds_the_addresses_that_share_its_bits(void **state)
{
    (void)state;
    unsigned seed = 3, held = 0;
    for (unsigned round = 0; round < 20000; round++) {
        unsigned bits = rand_r(&seed) % 33;
        uint32_t base = (uint32_t)rand_r(&seed) << 17 ^ (uint32_t)rand_r(&seed) << 3;
        uint32_t other = base ^ UINT32_C(1) << rand_r(&seed) % 32;
        char text[32];
        snprintf(text, sizeof text, "%u.%u.%u.%u/%u", base >> 24, base >> 16 & 255, base >> 8 & 255,
                 base & 255, bits);
        struct rule rule;
        assert_true(rule_parse(&rule, text, &(struct error){0}));
        struct address address = address_of(PACKET_IPV4, (uint8_t *)&(uint32_t){htonl(other)});
        bool expected = (uint64_t)(base ^ other) >> (32 - bits) == 0;
        assert_int_equal(rule_has_address(&rule, &address), expected);
        held += expected;
    }
    assert_in_range(held, 8000, 12000);
}

static void what_is_no_rule_is_refused(void **state)
{
    (void)state;
    static const char *const wrong[] = {
        "",         "*",        "*.",          ".",          ".com",           "a..b",
        "a.*.com",  "a b",      "1.2.3",       "1.2.3.256",  "10.0.0.0/33",    "10.0.0.9-10.0.0.1",
        "a.com:",   "a.com:0",  "a.com:65536", "a.com:9-1",  "a.com:80,",      "http://a.com",
        "a.com/x",  "[::1",     "[::1]80",     "fe80::1%lo", "1.2.3.4-2001::", "1.2.3.4/8/8",
        "a.com:+1", "bücher.de"};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        struct error error;
        if (rule_parse(&(struct rule){0}, wrong[i], &error))
            fail_msg("\"%s\" was taken", wrong[i]);
        assert_non_null(strstr(error.message, wrong[i]));
    }
}

static void an_address_in_use_outlasts_many_other_answers(void **state)
{
    (void)state;
    static struct policy policy;
    rules_give(&policy, "*.example.com");
    name_give(&policy, "used.example.com", "198.51.100.1");
    name_give(&policy, "unused.example.com", "198.51.100.2");
    for (unsigned i = 0; i < 2 * RULES_LEARNED_MAX; i++) {
        char text[32];
        snprintf(text, sizeof text, "2001:db8::%x", i);
        name_give(&policy, "many.example.com", text);
        if (i % 1000 == 0)
            assert_int_equal(judge(&policy, to("198.51.100.1", PACKET_TCP, 80)), POLICY_ALLOW);
    }
    assert_int_equal(judge(&policy, to("198.51.100.2", PACKET_TCP, 80)), POLICY_NO_RULE);
    rules_free(&policy.rules);
}

static bool checksums_hold(const uint8_t *frame, size_t size)
{
    static uint8_t copy[FRAME_SIZE_MAX];
    struct packet packet;
    assert_true(packet_parse(&packet, memcpy(copy, frame, size), size));
    packet_fill_checksum(copy, &packet);
    size_t field = packet.transport_offset + (packet.protocol == PACKET_TCP ? 16 : 6);
    /* 0 and 0xffff are the same number in these sums. */
    return (frame[field] << 8 | frame[field + 1]) % 0xffff ==
               (copy[field] << 8 | copy[field + 1]) % 0xffff &&
           (packet.ether_type == PACKET_IPV6 ||
            packet_sum(frame + ETHERNET_HEADER_SIZE, IPV4_HEADER_SIZE) == 0xffff);
}

static void translated_and_cut_segments_keep_their_bytes_and_checksums(void **state)
{
    (void)state;
    static uint8_t data[20000], frame[FRAME_SIZE_MAX];
    unsigned seed = 4;
    for (unsigned round = 0; round < 300; round++) {
        size_t size = 1 + rand_r(&seed) % (sizeof data - 4);
        for (size_t i = 0; i < size + 4; i++)
            data[i] = (uint8_t)rand_r(&seed);
        struct packet packet = to(round % 3 ? "10.201.0.2" : "fd00::2", PACKET_TCP, 80);
        packet.tcp_flags = TCP_FLAG_ACK | TCP_FLAG_FIN;
        packet.sequence = UINT32_MAX - rand_r(&seed) % sizeof data;
        assert_true(packet_parse(&packet, frame, packet_build(frame, mac, &packet, data, size)));
        if (round % 3)
            (round % 2 ? packet_set_source : packet_set_destination)(frame, &packet, data + size);
        assert_true(checksums_hold(frame, packet.end));
        for (size_t done = 0; done < size;) {
            uint8_t part[ETHERNET_FRAME_MAX];
            struct packet cut = packet_cut_segment(part, frame, &packet, done);
            assert_true(packet_parse(&cut, part, cut.end) && checksums_hold(part, cut.end));
            assert_int_equal(cut.sequence, (uint32_t)(packet.sequence + done));
            assert_memory_equal(part + cut.payload_offset, data + done,
                                cut.end - cut.payload_offset);
            done += cut.end - cut.payload_offset;
            assert_int_equal(cut.tcp_flags & TCP_FLAG_FIN, done == size);
        }
    }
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

static void a_datagram_comes_whole_out_of_its_fragments_or_not_at_all(void **state)
{
    (void)state;
    static uint8_t payload[65507], whole[FRAME_SIZE_MAX];
    struct reassembly reassembly = {0};
    unsigned seed = 7;
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)rand_r(&seed);
    for (unsigned round = 0; round < 400; round++) {
        struct packet packet = to(round & 1 ? "2001:db8::1" : "192.0.2.1", PACKET_UDP, 7), cut;
        size_t size = round < 2 ? sizeof payload : 1500 + (size_t)rand_r(&seed) % 60000;
        assert_true(packet_parse(&packet, whole, packet_build(whole, mac, &packet, payload, size)));
        bool loses_one = round % 3 == 2;
        size_t lost = loses_one ? (size_t)rand_r(&seed) % size : SIZE_MAX;
        const uint8_t *joined = NULL;
        for (size_t done = 0, carried; done < packet.end - packet.transport_offset;
             done += carried) {
            uint8_t part[ETHERNET_FRAME_MAX];
            assert_null(joined);
            carried = fragment_cut(part, whole, &packet, done, round);
            assert_true(packet_parse(&cut, part, sizeof part) && packet_is_fragment(&cut));
            if (lost < done || lost >= done + carried)
                joined = reassembly_add(&reassembly, part, &cut);
        }
        if (loses_one) {
            assert_null(joined);
            reassembly_free(&reassembly); /* as all these IPv4 datagrams have the same id */
            reassembly = (struct reassembly){0};
        } else {
            assert_int_equal(cut.end, packet.end);
            assert_memory_equal(joined, whole, packet.end);
        }
    }
    reassembly_free(&reassembly);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hosts_own_addresses_are_closed_even_on_an_allowed_port),
        cmocka_unit_test(the_rest_of_the_world_and_the_routers_services_are_open),
        cmocka_unit_test(the_gateway_opens_only_the_allowed_ports),
        cmocka_unit_test(a_published_udp_port_may_answer_only_its_callers),
        cmocka_unit_test(a_rule_opens_what_it_names_and_nothing_else),
        cmocka_unit_test(a_subnet_holds_the_addresses_that_share_its_bits),
        cmocka_unit_test(what_is_no_rule_is_refused),
        cmocka_unit_test(an_address_in_use_outlasts_many_other_answers),
        cmocka_unit_test(translated_and_cut_segments_keep_their_bytes_and_checksums),
        cmocka_unit_test(a_datagram_comes_whole_out_of_its_fragments_or_not_at_all),
        cmocka_unit_test(the_sum_equals_the_plain_definition),
        cmocka_unit_test(damaged_frames_never_parse_beyond_their_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
