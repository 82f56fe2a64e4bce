#include "devices/serial.h"
#include "tests/unit/support/pc.h"

#include <stdlib.h>
#include <string.h>

enum { DATA, IER, IIR, LCR, MCR, LSR, MSR, FCR = IIR };

struct port {
    struct board *board;
    struct serial *serial;
    uint8_t output[1 << 20];
    size_t output_size;
    unsigned batches, ready_calls;
};

static void collect(void *context, const uint8_t *bytes, size_t size)
{
    struct port *port = context;

    memcpy(port->output + port->output_size, bytes, size);
    port->output_size += size;
    port->batches++;
}

static void count_ready(void *context)
{
    ((struct port *)context)->ready_calls++;
}

static int port_create(void **state)
{
    struct port *port = *state = calloc(1, sizeof *port);
    struct error error;

    port->board = fake_board_create(4096);
    port->serial =
        serial_create(port->board, &(struct serial_backend){port, collect, count_ready}, &error);
    return !port->serial;
}

static int port_destroy(void **state)
{
    struct port *port = *state;

    serial_device(port->serial)->ops->destroy(serial_device(port->serial));
    fake_board_destroy(port->board);
    free(port);
    return 0;
}

static struct port *restore(void **state)
{
    void *old = *state;

    port_create(state);
    fake_device_round_trip(serial_device(((struct port *)old)->serial),
                           serial_device(((struct port *)*state)->serial));
    port_destroy(&old);
    return *state;
}

static uint8_t in(struct port *port, unsigned index)
{
    return fake_board_read(port->board, BOARD_PORTS, SERIAL_PORT + index, 1);
}

static void out(struct port *port, unsigned index, uint8_t value)
{
    fake_board_write(port->board, BOARD_PORTS, SERIAL_PORT + index, 1, value);
}

static bool irq(struct port *port)
{
    return fake_board_log(port->board).irq_level[SERIAL_IRQ];
}

static void run_host(struct port *port)
{
    fake_board_advance(port->board, 10000000);
    uv_run(board_loop(port->board), UV_RUN_NOWAIT);
}

static void a_flood_of_output_is_batched_and_whole(void **state)
{
    struct port *port = *state;

    for (size_t i = 0; i < sizeof port->output - 1; i++) {
        if (!(in(port, LSR) & 0x20))
            run_host(port);
        out(port, DATA, i % 251);
    }
    serial_device(port->serial)->ops->pause(serial_device(port->serial));
    assert_int_equal(port->output_size, sizeof port->output - 1);
    assert_in_range(port->batches, 2, 16);
    for (size_t i = 0; i < port->output_size; i++)
        assert_int_equal(port->output[i], i % 251);
}

static void transmitter_interrupts_until_acknowledged(void **state)
{
    struct port *port = *state;

    out(port, FCR, 0x01);
    out(port, IER, 0x02);
    assert_true(irq(port));
    assert_int_equal(in(port, IIR), 0xc2);
    assert_int_equal(in(port, IIR), 0xc1);
    assert_false(irq(port));
    for (unsigned i = 0; i < 16; i++)
        out(port, DATA, 'x');
    assert_int_equal(fake_board_log(port->board).irq_edges[SERIAL_IRQ], 2);
}

static void input_waits_for_the_guest(void **state)
{
    struct port *port = *state;
    uint8_t text[10000];
    size_t sent = 0, got = 0;

    for (size_t i = 0; i < sizeof text; i++)
        text[i] = i % 251;
    out(port, IER, 0x01);
    out(port, MCR, 0x01);
    sent = serial_input(port->serial, text, 100);
    assert_false(irq(port) || in(port, LSR) & 1);
    port = restore(state);
    out(port, FCR, 0x87);
    out(port, MCR, 0x03);
    while (got < sizeof text) {
        unsigned ready_calls = port->ready_calls;
        sent += serial_input(port->serial, text + sent, sizeof text - sent);
        assert_true(irq(port));
        while (in(port, LSR) & 1)
            assert_int_equal(in(port, DATA), text[got++]);
        assert_false(irq(port));
        run_host(port);
        assert_int_equal(port->ready_calls - ready_calls, sent < sizeof text);
    }
}

static void loopback_and_divisor_send_nothing(void **state)
{
    struct port *port = *state;

    out(port, LCR, 0x83);
    out(port, DATA, 12);
    assert_int_equal(in(port, DATA), 12);
    out(port, LCR, 0x03);
    out(port, MCR, 0x1a);
    assert_int_equal(in(port, MSR), 0x92);
    out(port, DATA, 'a');
    assert_int_equal(in(port, DATA), 'a');
    run_host(port);
    assert_int_equal(port->output_size, 0);
}

static void whatever_a_guest_reaches_restores(void **state)
{
    unsigned seed = 1;

    for (unsigned round = 0; round < 50; round++) {
        struct port *port = restore(state);
        for (unsigned step = 0; step < 300; step++) {
            out(port, rand_r(&seed) % 8, rand_r(&seed));
            in(port, rand_r(&seed) % 8);
            serial_input(port->serial, (const uint8_t *)"abc", rand_r(&seed) % 3);
        }
    }
}

#define PORT_TEST(function) cmocka_unit_test_setup_teardown(function, port_create, port_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PORT_TEST(a_flood_of_output_is_batched_and_whole),
        PORT_TEST(transmitter_interrupts_until_acknowledged),
        PORT_TEST(input_waits_for_the_guest),
        PORT_TEST(loopback_and_divisor_send_nothing),
        PORT_TEST(whatever_a_guest_reaches_restores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
