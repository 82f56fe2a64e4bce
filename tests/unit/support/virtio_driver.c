#include "tests/unit/support/virtio_driver.h"

#include <stdlib.h>
#include <string.h>

enum { RING_SIZE = 2 * DRIVER_CHAINS, BUFFERS_AT = SPLIT_RING_BYTES, CONFIG_AT = 0x2000 };
enum { QUEUE_SPAN = BUFFERS_AT + RING_SIZE * DRIVER_BUFFER_SIZE };

static uint64_t address_of(unsigned queue, uint64_t offset)
{
    return (uint64_t)queue * QUEUE_SPAN + offset;
}

static void *ram(struct virtio_driver *driver, unsigned queue, uint64_t offset)
{
    return board_ram(driver->card.board, address_of(queue, offset), 1);
}

void driver_init(struct virtio_driver *driver)
{
    *driver = (struct virtio_driver){
        .card = pci_card_create(fake_board_create(DRIVER_QUEUES * QUEUE_SPAN))};
}

void driver_start(struct virtio_driver *driver, uint64_t features, unsigned queue_count)
{
    if (!driver->card.registers)
        pci_card_start(&driver->card, 0, true);
    split_negotiate(&driver->card, features);
    for (unsigned queue = 0; queue < queue_count; queue++)
        driver->queues[queue] =
            split_ring_create(&driver->card, queue, RING_SIZE, address_of(queue, 0));
    pci_card_write(&driver->card, COMMON_STATUS, 1, STATUS_RUNNING);
    assert_int_equal(pci_card_read(&driver->card, COMMON_STATUS, 1), STATUS_RUNNING);
}

void driver_destroy(struct virtio_driver *driver)
{
    pci_card_destroy(&driver->card);
}

uint8_t *driver_save(struct virtio_driver *driver, size_t *size)
{
    uint8_t *state = fake_device_save(driver->card.device, size);
    struct board *clone = fake_board_clone(driver->card.board);
    driver_destroy(driver);
    driver->card.board = clone;
    driver->card.bus = pci_bus_create(clone);
    return state;
}

void driver_load(struct virtio_driver *driver, uint8_t *state, size_t size)
{
    struct error error;
    if (!fake_device_load(driver->card.device, state, size, &error))
        fail_msg("%s", error.message);
    free(state);
}

uint64_t driver_config(struct virtio_driver *driver, unsigned offset, unsigned size)
{
    return pci_card_read(&driver->card, CONFIG_AT + offset, size);
}

uint8_t *driver_next_buffer(struct virtio_driver *driver, unsigned queue)
{
    unsigned first = driver->queues[queue].offered % DRIVER_CHAINS * 2;
    return ram(driver, queue, BUFFERS_AT + first * DRIVER_BUFFER_SIZE);
}

void driver_offer(struct virtio_driver *driver, unsigned queue, const void *bytes, size_t size,
                  size_t room)
{
    uint16_t count = driver->queues[queue].offered, first = count % DRIVER_CHAINS * 2;
    uint64_t buffer = address_of(queue, BUFFERS_AT + first * DRIVER_BUFFER_SIZE);
    struct split_descriptor *table = ram(driver, queue, 0);
    assert_true((uint16_t)(count - driver->queues[queue].taken) < DRIVER_CHAINS);
    if (bytes)
        memcpy(driver_next_buffer(driver, queue), bytes, size);
    table[first] =
        (struct split_descriptor){buffer, (uint32_t)size, room ? SPLIT_NEXT : 0, first + 1};
    table[first + 1] =
        (struct split_descriptor){buffer + DRIVER_BUFFER_SIZE, (uint32_t)room, SPLIT_WRITE, 0};
    split_ring_offer(&driver->queues[queue], size ? first : first + 1);
}

void driver_kick(struct virtio_driver *driver, unsigned queue)
{
    split_ring_notify(&driver->queues[queue]);
}

uint8_t *driver_used(struct virtio_driver *driver, unsigned queue, uint32_t *size)
{
    uint16_t head;
    if (!split_ring_take(&driver->queues[queue], &head, size))
        return NULL;
    return ram(driver, queue, BUFFERS_AT + (head | 1) * DRIVER_BUFFER_SIZE);
}

uint8_t *driver_await(struct virtio_driver *driver, unsigned queue, uint32_t *size)
{
    uint64_t deadline = uv_hrtime() + 60 * UINT64_C(1000000000);
    uint8_t *written;
    for (unsigned round = 0; !(written = driver_used(driver, queue, size)); round++) {
        assert_true(uv_hrtime() < deadline);
        uv_run(board_loop(driver->card.board), UV_RUN_NOWAIT);
        uv_sleep(round > 20);
    }
    return written;
}
