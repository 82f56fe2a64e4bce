#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>
#include <uv.h>

#include "host/code.h"
#include "host/event.h"
#include "host/pages.h"

static void an_early_signal_ends_one_wait(void **state)
{
    (void)state;
    struct host_event *event = host_event_create();
    host_event_signal(event);
    host_event_signal(event);
    assert_true(host_event_wait(event, HOST_NEVER));
    uint64_t deadline = uv_hrtime() + 2000000;
    assert_false(host_event_wait(event, deadline));
    assert_true(uv_hrtime() >= deadline);
    host_event_destroy(event);
}

enum { ROUNDS = 1000 };

static void answer(void *argument)
{
    struct host_event **events = argument;
    for (int i = 0; i < ROUNDS; i++) {
        host_event_wait(events[0], HOST_NEVER);
        host_event_signal(events[1]);
    }
}

static void no_wake_up_is_lost_between_threads(void **state)
{
    (void)state;
    struct host_event *events[] = {host_event_create(), host_event_create()};
    uv_thread_t thread;
    assert_int_equal(uv_thread_create(&thread, answer, events), 0);
    for (int i = 0; i < ROUNDS; i++) {
        host_event_signal(events[0]);
        assert_true(host_event_wait(events[1], uv_hrtime() + 30000000000));
    }
    uv_thread_join(&thread);
    host_event_destroy(events[0]);
    host_event_destroy(events[1]);
}

static void pages_start_as_zero(void **state)
{
    (void)state;
    size_t size = (size_t)1 << 32;
    uint8_t *pages = host_pages_allocate(size);
    assert_non_null(pages);
    assert_int_equal((uintptr_t)pages % 4096, 0);
    assert_int_equal(pages[0] | pages[size - 1], 0);
    host_pages_free(pages, size);
}

static bool skip_two_bytes(void *context, struct host_fault *fault)
{
    *(unsigned *)context = fault->vector;
    fault->rip += 2;
    return true;
}

static void generated_code_goes_on_after_each_kind_of_fault(void **state)
{
    (void)state;
    static const struct {
        uint8_t instruction[2];
        unsigned vector;
    } cases[] = {
        {{0xf7, 0xf1}, 0},  /* div ecx */
        {{0x0f, 0x0b}, 6},  /* ud2 */
        {{0x0f, 0x06}, 13}, /* clts */
    };
    /* mov eax, 42; xor ecx, ecx; the faulting instruction; ret */
    static const uint8_t program[] = {0xb8, 42, 0, 0, 0, 0x31, 0xc9, 0x90, 0x90, 0xc3};
    struct host_code code;
    struct error error;
    unsigned vector = 255;
    assert_true(host_code_create(&code, 65536, &error));
    host_fault_catch(skip_two_bytes, &vector);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        memcpy(code.writable, program, sizeof program);
        memcpy(code.writable + 7, cases[i].instruction, 2);
        assert_int_equal(((int (*)(void))code.executable)(), 42);
        assert_int_equal(vector, cases[i].vector);
    }
    host_fault_catch(NULL, NULL);
    host_code_destroy(&code);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_early_signal_ends_one_wait),
        cmocka_unit_test(no_wake_up_is_lost_between_threads),
        cmocka_unit_test(pages_start_as_zero),
        cmocka_unit_test(generated_code_goes_on_after_each_kind_of_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
