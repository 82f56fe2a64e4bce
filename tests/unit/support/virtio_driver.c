#include "tests/unit/support/virtio_driver.h"

#include <stdlib.h>
#include <string.h>

enum {
    RING_SIZE = 2 * DRIVER_CHAINS,
    AVAILABLE_AT = 0x1000,
    USED_AT = 0x2000,
    BUFFERS_AT = 0x4000
};
enum { QUEUE_SPAN = BUFFERS_AT + RING_SIZE * DRIVER_BUFFER_SIZE };
enum { FEATURE_SELECT = 8, FEATURE = 12, STATUS = 20, SELECT = 22, ENTRIES = 24, VECTOR = 26 };
enum { ENABLE = 28, ADDRESSES = 32, CONFIG_AT = 0x2000, NOTIFY_AT = 0x3000 };
enum { FEATURES_OK = 11, DRIVER_OK = 15, CAPABILITY_MSIX = 0x11, NEXT = 1, WRITE = 2 };

struct descriptor {
    uint64_t address;
    uint32_t size;
    uint16_t flags, next;
};

static void put(struct virtio_driver *driver, uint64_t offset, unsigned size, uint64_t value)
{
    fake_board_write(driver->board, BOARD_MMIO, driver->registers + offset, size, value);
}

static uint64_t address_of(unsigned queue, uint64_t offset)
{
    return (uint64_t)queue * QUEUE_SPAN + offset;
}

static void *ram(struct virtio_driver *driver, unsigned queue, uint64_t offset)
{
    return board_ram(driver->board, address_of(queue, offset), 1);
}

void driver_init(struct virtio_driver *driver)
{
    *driver = (struct virtio_driver){.board = fake_board_create(DRIVER_QUEUES * QUEUE_SPAN)};
    driver->bus = pci_bus_create(driver->board);
}

static void msix_enable(struct virtio_driver *driver, unsigned count)
{
    unsigned at = pci_bus_read(driver->bus, DRIVER_SLOT, PCI_CAPABILITIES, 1);
    while (pci_bus_read(driver->bus, DRIVER_SLOT, at, 1) != CAPABILITY_MSIX)
        at = pci_bus_read(driver->bus, DRIVER_SLOT, at + 1, 1);
    uint32_t place = pci_bus_read(driver->bus, DRIVER_SLOT, at + 4, 4);
    uint64_t table = (pci_bus_read(driver->bus, DRIVER_SLOT, PCI_BAR0 + place % 8 * 4, 4) & ~15U) +
                     (place & ~7U);
    for (unsigned vector = 0; vector < count; vector++) {
        const uint32_t entry[] = {0xfee00000, 0, vector, 0};
        for (unsigned i = 0; i < 4; i++)
            fake_board_write(driver->board, BOARD_MMIO, table + 16 * vector + 4 * i, 4, entry[i]);
    }
    pci_bus_write(driver->bus, DRIVER_SLOT, at + 2, 2, 0x8000);
}

void driver_start(struct virtio_driver *driver, uint64_t features, unsigned queue_count)
{
    assert_non_null(driver->device);
    if (!driver->registers) {
        assert_true(pci_bus_assign(driver->bus, &(struct error){0}));
        driver->registers = pci_bus_read(driver->bus, DRIVER_SLOT, PCI_BAR0, 4) & ~15U;
        driver->device->ops->resume(driver->device);
    }
    pci_bus_write(driver->bus, DRIVER_SLOT, PCI_COMMAND, 2,
                  PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
    put(driver, STATUS, 1, 0);
    msix_enable(driver, queue_count);
    for (unsigned half = 0; half < 2; half++) {
        put(driver, FEATURE_SELECT, 4, half);
        put(driver, FEATURE, 4, half ? features >> 32 | 1 : (uint32_t)features);
    }
    put(driver, STATUS, 1, FEATURES_OK);
    memset(driver->queues, 0, sizeof driver->queues);
    for (unsigned queue = 0; queue < queue_count; queue++) {
        memset(ram(driver, queue, 0), 0, BUFFERS_AT);
        put(driver, SELECT, 2, queue);
        put(driver, ENTRIES, 2, RING_SIZE);
        put(driver, VECTOR, 2, queue);
        for (unsigned part = 0; part < 3; part++)
            put(driver, ADDRESSES + 8 * part, 4, address_of(queue, part * AVAILABLE_AT));
        put(driver, ENABLE, 2, 1);
    }
    put(driver, STATUS, 1, DRIVER_OK);
    assert_int_equal(fake_board_read(driver->board, BOARD_MMIO, driver->registers + STATUS, 1),
                     DRIVER_OK);
}

void driver_destroy(struct virtio_driver *driver)
{
    driver->device->ops->destroy(driver->device);
    pci_bus_destroy(driver->bus);
    fake_board_destroy(driver->board);
}

uint8_t *driver_save(struct virtio_driver *driver, size_t *size)
{
    uint8_t *state = fake_device_save(driver->device, size);
    struct board *clone = fake_board_clone(driver->board);
    driver_destroy(driver);
    driver->board = clone;
    driver->bus = pci_bus_create(clone);
    return state;
}

void driver_load(struct virtio_driver *driver, uint8_t *state, size_t size)
{
    struct error error;
    if (!fake_device_load(driver->device, state, size, &error))
        fail_msg("%s", error.message);
    free(state);
}

uint64_t driver_config(struct virtio_driver *driver, unsigned offset, unsigned size)
{
    return fake_board_read(driver->board, BOARD_MMIO, driver->registers + CONFIG_AT + offset, size);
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
    struct descriptor *table = ram(driver, queue, 0);
    _Atomic uint16_t *available = ram(driver, queue, AVAILABLE_AT);
    assert_true((uint16_t)(count - driver->queues[queue].used) < DRIVER_CHAINS);
    if (bytes)
        memcpy(driver_next_buffer(driver, queue), bytes, size);
    table[first] = (struct descriptor){buffer, (uint32_t)size, room ? NEXT : 0, first + 1};
    table[first + 1] = (struct descriptor){buffer + DRIVER_BUFFER_SIZE, (uint32_t)room, WRITE, 0};
    available[2 + count % RING_SIZE] = size ? first : first + 1;
    available[1] = ++driver->queues[queue].offered;
}

void driver_kick(struct virtio_driver *driver, unsigned queue)
{
    put(driver, NOTIFY_AT + 4 * queue, 2, queue);
}

uint8_t *driver_used(struct virtio_driver *driver, unsigned queue, uint32_t *size)
{
    if (*(_Atomic uint16_t *)ram(driver, queue, USED_AT + 2) == driver->queues[queue].used)
        return NULL;
    const uint32_t *entry =
        ram(driver, queue, USED_AT + 4 + driver->queues[queue].used++ % RING_SIZE * 8);
    *size = entry[1];
    return ram(driver, queue, BUFFERS_AT + (entry[0] | 1) * DRIVER_BUFFER_SIZE);
}

uint8_t *driver_await(struct virtio_driver *driver, unsigned queue, uint32_t *size)
{
    uint64_t deadline = uv_hrtime() + 60 * UINT64_C(1000000000);
    uint8_t *written;
    for (unsigned round = 0; !(written = driver_used(driver, queue, size)); round++) {
        assert_true(uv_hrtime() < deadline);
        uv_run(board_loop(driver->board), UV_RUN_NOWAIT);
        uv_sleep(round > 20);
    }
    return written;
}
