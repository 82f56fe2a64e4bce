#include <stdlib.h>
#include <string.h>

#include "devices/virtio/vsock.h"
#include "host/channel.h"
#include "host/descriptor.h"
#include "tests/unit/support/virtio_driver.h"

enum { RECEIVE, TRANSMIT, PORT = 77, ROOM = 4096 };
enum { REQUEST = 1, RESPONSE, RESET, SHUTDOWN, DATA, CREDIT };

struct header {
    uint64_t source, destination;
    uint32_t source_port, destination_port, size;
    uint16_t type, operation;
    uint32_t flags, room, consumed;
} __attribute__((packed));

struct rig {
    struct virtio_driver driver;
    uv_file near; /* the host's end of the stream */
    uint32_t host_port, knocked;
    struct header got;
    const uint8_t *payload;
};

static void on_knock(void *rig, uint32_t port)
{
    ((struct rig *)rig)->knocked = port;
}

static void device_create(struct rig *rig)
{
    rig->driver.card.device = virtio_vsock_create(rig->driver.card.board, rig->driver.card.bus,
                                                  PCI_CARD_SLOT, on_knock, rig, &(struct error){0});
}

static void guest_send(struct rig *rig, struct header header, const void *data)
{
    uint32_t written;
    header.source = 3;
    header.destination = 2;
    header.source_port = PORT;
    header.destination_port = rig->host_port;
    header.type = 1;
    uint8_t *packet = memcpy(driver_next_buffer(&rig->driver, TRANSMIT), &header, sizeof header);
    if (data)
        memcpy(packet + sizeof header, data, header.size);
    driver_offer(&rig->driver, TRANSMIT, NULL, sizeof header + header.size, 0);
    driver_kick(&rig->driver, TRANSMIT);
    driver_await(&rig->driver, TRANSMIT, &written);
}

static void guest_expect(struct rig *rig, uint16_t operation)
{
    uint32_t size;
    do {
        driver_offer(&rig->driver, RECEIVE, NULL, 0, sizeof rig->got + ROOM);
        driver_kick(&rig->driver, RECEIVE);
        rig->payload = driver_await(&rig->driver, RECEIVE, &size) + sizeof rig->got;
        memcpy(&rig->got, rig->payload - sizeof rig->got, sizeof rig->got);
    } while (rig->got.operation == CREDIT);
    assert_int_equal(rig->got.operation, operation);
    assert_int_equal(size, sizeof rig->got + rig->got.size);
}

static int rig_create(void **state)
{
    struct rig *rig = *state = calloc(1, sizeof *rig);
    uv_os_sock_t ends[2];
    driver_init(&rig->driver);
    device_create(rig);
    driver_start(&rig->driver, 0, 3);
    assert_int_equal(driver_config(&rig->driver, 0, 4), 3);
    assert_int_equal(uv_socketpair(SOCK_STREAM, 0, ends, 0, 0), 0);
    rig->near = ends[0];
    virtio_vsock_connect(rig->driver.card.device, PORT, ends[1], "hello ", 6, true);
    guest_expect(rig, REQUEST);
    assert_int_equal(rig->got.destination_port, PORT);
    rig->host_port = rig->got.source_port;
    return 0;
}

static int rig_destroy(void **state)
{
    struct rig *rig = *state;
    descriptor_close(rig->near);
    driver_destroy(&rig->driver);
    free(rig);
    return 0;
}

static void host_expect(struct rig *rig, const char *last_words)
{
    char bytes[16];
    struct error error;
    for (unsigned i = 0; i < 10; i++)
        uv_run(board_loop(rig->driver.card.board), UV_RUN_NOWAIT);
    assert_true(host_channel_receive(rig->near, bytes, strlen(last_words), NULL, 5000, &error));
    assert_memory_equal(bytes, last_words, strlen(last_words));
    assert_false(host_channel_receive(rig->near, bytes, 1, NULL, 5000, &error));
    assert_int_not_equal(error.code, ERR_CHANNEL_SILENT);
}

static void the_guest_gets_no_more_than_its_credit(void **state)
{
    struct rig *rig = *state;
    assert_true(host_channel_send(rig->near, "guest", 5, NULL, &(struct error){0}));
    uv_run(board_loop(rig->driver.card.board), UV_RUN_NOWAIT);
    guest_send(rig, (struct header){.operation = RESPONSE, .room = 8}, NULL);
    guest_expect(rig, DATA);
    assert_int_equal(rig->got.size, 8);
    assert_memory_equal(rig->payload, "hello gu", 8);
    guest_send(rig, (struct header){.operation = CREDIT, .room = 8, .consumed = 8}, NULL);
    guest_expect(rig, DATA);
    assert_memory_equal(rig->payload, "est", 3);
    descriptor_close(rig->near);
    rig->near = -1;
    guest_expect(rig, SHUTDOWN);
}

static void last_words_arrive_before_the_end(void **state)
{
    guest_send(*state, (struct header){.operation = RESPONSE}, NULL);
    guest_send(*state, (struct header){.operation = DATA, .size = 3}, "bye");
    guest_send(*state, (struct header){.operation = SHUTDOWN, .flags = 3}, NULL);
    guest_expect(*state, RESET);
    host_expect(*state, "bye");
}

static void a_refusal_or_a_device_reset_closes_the_connection(void **state)
{
    struct rig *rig = *state;
    guest_send(rig, (struct header){.operation = RESET}, NULL);
    host_expect(rig, "");
    rig_destroy(state);
    rig_create(state);
    driver_start(&((struct rig *)*state)->driver, 0, 3);
    host_expect(*state, "");
}

static void a_guest_that_ignores_its_credit_is_cut_off(void **state)
{
    guest_send(*state, (struct header){.operation = RESPONSE}, NULL);
    for (unsigned i = 0; i < 256; i++)
        guest_send(*state, (struct header){.operation = DATA, .size = 65536}, NULL);
    guest_expect(*state, RESET);
}

static void the_guests_calls_are_refused_and_reported(void **state)
{
    struct rig *rig = *state;
    rig->host_port = 1234;
    guest_send(rig, (struct header){.operation = REQUEST}, NULL);
    guest_expect(rig, RESET);
    assert_int_equal(rig->knocked, 1234);
}

static void a_restored_guest_hears_that_its_streams_are_gone(void **state)
{
    struct rig *rig = *state;
    guest_send(rig, (struct header){.operation = RESPONSE}, NULL);
    for (unsigned round = 0; round < 2; round++) {
        size_t size;
        uint8_t *saved = driver_save(&rig->driver, &size);
        device_create(rig);
        driver_load(&rig->driver, saved, size);
    }
    virtio_vsock_connect(rig->driver.card.device, PORT, -1, "", 0, false);
    guest_expect(rig, RESET);
    assert_int_equal(rig->got.source_port, rig->host_port);
    guest_expect(rig, REQUEST);
    assert_int_not_equal(rig->got.source_port, rig->host_port);
}

#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_create, rig_destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_guest_gets_no_more_than_its_credit),
        RIG_TEST(last_words_arrive_before_the_end),
        RIG_TEST(a_refusal_or_a_device_reset_closes_the_connection),
        RIG_TEST(a_guest_that_ignores_its_credit_is_cut_off),
        RIG_TEST(the_guests_calls_are_refused_and_reported),
        RIG_TEST(a_restored_guest_hears_that_its_streams_are_gone),
    };
    host_channel_ignore_hang_ups();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
