/* One I/O queue pair, with shadow doorbells. */
#include <setjmp.h>
#include <stdarg.h>

#include "devices/nvme/nvme.h"
#include "tests/unit/support/disk_driver.h"

#include <cmocka.h>

enum { SHADOWS_AT = DRIVER_RINGS_AT + 0x4000, EVENTS_AT = SHADOWS_AT + 0x1000, PAGE = 4096 };

static uint64_t ring_address(unsigned queue, bool completion)
{
    return DRIVER_RINGS_AT + (2 * queue + completion) * PAGE;
}

static bool ring_doorbell(struct driver *driver, unsigned index, uint16_t old, uint16_t value)
{
    if (index >= 2) {
        *(_Atomic uint32_t *)disk_driver_ram(driver, SHADOWS_AT + 4 * index) = value;
        uint32_t event = *(_Atomic uint32_t *)disk_driver_ram(driver, EVENTS_AT + 4 * index);
        if ((uint16_t)(value - event - 1) >= (uint16_t)(value - old))
            return false;
    }
    pci_card_write(&driver->card, 0x1000 + 4 * index, 4, value);
    return true;
}

static void add(struct driver *driver, unsigned queue, const struct nvme_command *command)
{
    uint16_t *tail = &driver->nvme[queue].tail;
    ((struct nvme_command *)disk_driver_ram(driver, ring_address(queue, false)))[*tail] = *command;
    *tail = (*tail + 1) % DRIVER_QUEUE_SIZE;
}

static void kick(struct driver *driver)
{
    for (unsigned queue = 0; queue < 2; queue++) {
        uint16_t old = driver->nvme[queue].rung, tail = driver->nvme[queue].tail;
        driver->nvme[queue].rung = tail;
        driver->doorbells += old != tail && ring_doorbell(driver, 2 * queue, old, tail);
    }
}

static int reap(struct driver *driver)
{
    for (unsigned queue = 2; queue--;) {
        uint16_t head = driver->nvme[queue].head;
        uint32_t last = *(_Atomic uint32_t *)disk_driver_ram(driver, ring_address(queue, true) +
                                                                         16 * head + 12);
        if ((last >> 16 & 1) == driver->nvme[queue].phase)
            continue;
        driver->nvme[queue].head = (head + 1) % DRIVER_QUEUE_SIZE;
        driver->nvme[queue].phase ^= driver->nvme[queue].head == 0;
        ring_doorbell(driver, 2 * queue + 1, head, driver->nvme[queue].head);
        driver->status = last >> 17 & 0x7ff;
        return (int)(last & 0xffff);
    }
    return -1;
}

uint32_t disk_driver_nvme_run(struct driver *driver, unsigned queue,
                              const struct nvme_command *command)
{
    add(driver, queue, command);
    assert_int_equal(disk_driver_wait(driver), command->id);
    return driver->status;
}

static void start(struct driver *driver)
{
    const uint32_t sizes = (DRIVER_QUEUE_SIZE - 1) << 16;
    const struct nvme_command steps[] = {
        {.opcode = 5, .prp = {ring_address(1, true)}, .dword10 = sizes | 1, .dword11 = 0x10003},
        {.opcode = 1, .prp = {ring_address(1, false)}, .dword10 = sizes | 1, .dword11 = 0x10001},
        {.opcode = 0x7c, .prp = {SHADOWS_AT, EVENTS_AT}},
    };
    pci_card_write(&driver->card, 0x14, 4, 0);
    memset(driver->nvme, 0, sizeof driver->nvme);
    memset(disk_driver_ram(driver, DRIVER_RINGS_AT), 0, 6 * PAGE);
    pci_card_write(&driver->card, 0x24, 4, sizes | sizes >> 16);
    pci_card_write(&driver->card, 0x28, 8, ring_address(0, false));
    pci_card_write(&driver->card, 0x34, 4, 0);
    pci_card_write(&driver->card, 0x30, 4, ring_address(0, true));
    pci_card_write(&driver->card, 0x14, 4, 0x460001);
    assert_int_equal(pci_card_read(&driver->card, 0x1c, 4), NVME_READY);
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        assert_int_equal(disk_driver_nvme_run(driver, 0, &steps[i]), 0);
}

/* The list starts near the end of its page, so that longer ones are chained. */
static uint64_t list_pages(struct driver *driver, unsigned tag, uint64_t start, uint64_t end)
{
    uint64_t page = align_down(start, PAGE) + PAGE,
             list = disk_driver_command_address(tag) + PAGE - 64;
    if (end <= page + PAGE)
        return page;
    uint64_t *entries = disk_driver_ram(driver, list);
    for (unsigned i = 0; page < end; page += PAGE) {
        if (i == 7 && page + PAGE < end)
            entries[i++] = list + 64;
        entries[i++] = page;
    }
    return list;
}

static void submit(struct driver *driver, struct driver_io io)
{
    static const uint8_t opcodes[] = {
        [BLOCK_READ] = 2, [BLOCK_WRITE] = 1, [BLOCK_DISCARD] = 9, [BLOCK_WRITE_ZEROS] = 8};
    uint64_t data = disk_driver_buffer_address(io.tag) + io.skew;
    struct nvme_command command = {
        .opcode = opcodes[io.operation],
        .id = (uint16_t)io.tag,
        .namespace = io.disk + 1,
        .prp = {data, list_pages(driver, io.tag, data, data + io.count * 512)},
        .dword10 = (uint32_t)io.sector,
        .dword11 = (uint32_t)(io.sector >> 32),
        .dword12 = (uint16_t)(io.count - 1) | io.write_through << 30};
    if (io.operation == BLOCK_DISCARD) {
        command.prp[0] = disk_driver_command_address(io.tag);
        memcpy(disk_driver_ram(driver, command.prp[0]),
               (uint64_t[]){(uint64_t)io.count << 32, io.sector}, 16);
        command.dword10 = 0;
        command.dword11 = 4;
    }
    add(driver, 1, &command);
}

const struct driver_kind driver_nvme = {"nvme", nvme_create, 0, start, submit, kick, reap};
