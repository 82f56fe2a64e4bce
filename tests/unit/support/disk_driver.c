#include "tests/unit/support/disk_driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "host/event.h"

struct pci_card disk_driver_new_card(const struct driver *driver, struct board *board)
{
    struct error error;
    struct pci_card card = pci_card_create(board);
    struct disk_controller_config config = {
        board, card.bus, PCI_CARD_SLOT, driver->set.disks, driver->set.count, .cpu_count = 2};
    card.device = driver->kind->create(&config, &error);
    if (!card.device)
        fail_msg("%s", error.message);
    return card;
}

struct driver *disk_driver_create(const struct driver_kind *kind, struct disk_set set, bool msix)
{
    struct driver *driver = calloc(1, sizeof *driver);
    driver->kind = kind;
    driver->set = set;
    driver->card = disk_driver_new_card(driver, fake_board_create(DRIVER_RAM));
    pci_card_start(&driver->card, kind->register_bar, msix);
    kind->start(driver);
    return driver;
}

void disk_driver_destroy(struct driver *driver)
{
    pci_card_destroy(&driver->card);
    free(driver);
}

void disk_driver_restore(struct driver *driver)
{
    driver->card.device->ops->pause(driver->card.device);
    pci_card_move(&driver->card,
                  disk_driver_new_card(driver, fake_board_clone(driver->card.board)));
}

void *disk_driver_ram(const struct driver *driver, uint64_t address)
{
    return board_ram(driver->card.board, address, 1);
}

uint64_t disk_driver_command_address(unsigned tag)
{
    return DRIVER_COMMANDS_AT + tag * 0x2000;
}

uint64_t disk_driver_buffer_address(unsigned tag)
{
    return DRIVER_BUFFERS_AT + tag * DRIVER_BUFFER_SIZE;
}

uint8_t *disk_driver_buffer(const struct driver *driver, unsigned tag)
{
    return disk_driver_ram(driver, disk_driver_buffer_address(tag));
}

int disk_driver_wait(struct driver *driver)
{
    driver->kind->kick(driver);
    int tag = driver->kind->reap(driver);
    for (uint64_t start = tag < 0 ? uv_hrtime() : 0; tag < 0; tag = driver->kind->reap(driver)) {
        assert_true(uv_hrtime() - start < UINT64_C(60000000000));
        host_thread_yield();
    }
    return tag;
}

uint32_t disk_driver_run(struct driver *driver, struct driver_io io)
{
    driver->kind->submit(driver, io);
    assert_int_equal(disk_driver_wait(driver), io.tag);
    return driver->status;
}
