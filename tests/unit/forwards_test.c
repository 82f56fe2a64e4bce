/* Published ports across a restore, and on a host that refuses them. All are on the loopback. */
#include <errno.h>
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "devices/net/nat.h"
#include "devices/state_codec.h"

static void nat_fields(void *nat, struct state *state)
{
    nat_state(nat, state);
}

static struct nat *nat_publishing(const struct forwards *wanted)
{
    struct error error;
    struct nat *nat = nat_create(&dns_host_resolver, &error);
    assert_non_null(nat);
    assert_true(nat_publish(nat, wanted, &error));
    return nat;
}

static void forwards_to_one_guest_port_each_get_their_own_back(void **state)
{
    (void)state;
    const struct forwards wanted = {3,
                                    {{.host_address = "127.0.0.1", .guest_port = 80},
                                     {.host_address = "127.0.0.2", .guest_port = 80},
                                     {.udp = true, .host_address = "127.0.0.1", .guest_port = 80}}};
    struct nat *nat = nat_publishing(&wanted);
    struct forwards before = *nat_published(nat);
    struct error error;
    size_t size;
    uint8_t *saved = state_save(nat_fields, nat, &size, &error);
    struct nat *restored = nat_publishing(&wanted); /* on other ports, as those are still held */
    nat_destroy(nat);

    assert_true(state_load(nat_fields, restored, saved, size, &error));
    for (unsigned i = 0; i < wanted.count; i++)
        assert_int_equal(nat_published(restored)->list[i].bound_port, before.list[i].bound_port);
    nat_destroy(restored);
    free(saved);
}

/* As Windows does for its reserved ranges. It lasts for the process, so this test comes last. */
static void a_denied_port_is_named_with_its_cause(void **state)
{
    (void)state;
    struct nat *nat = nat_publishing(&(struct forwards){0});
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(bind), 0);
    assert_int_equal(seccomp_load(filter), 0);
    seccomp_release(filter);

    for (int udp = 0; udp < 2; udp++) {
        struct forwards wanted = {1, {{udp, "127.0.0.1", 50080, .guest_port = 80}}};
        struct error error;
        assert_false(nat_publish(nat, &wanted, &error));
        assert_int_equal(error.code, ERR_PORT_UNAVAILABLE);
        assert_non_null(strstr(error.message, udp ? "port 50080/udp" : "port 50080/tcp"));
        assert_non_null(strstr(error.message, "permission denied; the port is privileged"));
        assert_int_equal(nat_published(nat)->count, 0);
    }
    nat_destroy(nat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forwards_to_one_guest_port_each_get_their_own_back),
        cmocka_unit_test(a_denied_port_is_named_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
