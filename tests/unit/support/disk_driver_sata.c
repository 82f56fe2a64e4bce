/* Queued reads and writes on every port. */
#include "devices/ahci/ahci.h"
#include "tests/unit/support/disk_driver.h"

enum { RECEIVED_AT = 0x400, PARAMETERS_AT = 0x1000, TASK_FILE_ERROR = 1 << 30 };

static uint32_t get(struct driver *driver, unsigned port, unsigned index)
{
    return (uint32_t)pci_card_read(&driver->card, 0x100 + 0x80 * port + 4 * index, 4);
}

static void set(struct driver *driver, unsigned port, unsigned index, uint32_t value)
{
    pci_card_write(&driver->card, 0x100 + 0x80 * port + 4 * index, 4, value);
}

static uint32_t list_address(unsigned port)
{
    return DRIVER_RINGS_AT + 0x800 * port;
}

static void start(struct driver *driver)
{
    pci_card_write(&driver->card, 4, 4, 1);
    pci_card_write(&driver->card, 4, 4, 2);
    for (unsigned port = 0; port < driver->set.count; port++) {
        driver->issued[port] = 0;
        set(driver, port, PORT_LIST, list_address(port));
        set(driver, port, PORT_FIS, list_address(port) + RECEIVED_AT);
        set(driver, port, PORT_ENABLED_EVENTS, UINT32_MAX);
        set(driver, port, PORT_COMMAND, PORT_RECEIVE);
        set(driver, port, PORT_COMMAND, PORT_RECEIVE | PORT_START);
    }
}

static void issue(struct driver *driver, unsigned port, unsigned tag, const uint8_t *fis,
                  uint64_t data, uint32_t size)
{
    uint8_t *header = disk_driver_ram(driver, list_address(port) + 32 * tag);
    uint8_t *table = disk_driver_ram(driver, disk_driver_command_address(tag));
    store_le64(header, 5 | (size != 0) << 16);
    store_le64(header + 8, disk_driver_command_address(tag));
    memcpy(table, fis, AHCI_FIS_SIZE);
    store_le16(table, 0x8027);
    store_le64(table + 0x80, data);
    store_le32(table + 0x8c, size - 1);
    driver->issued[port] |= 1U << tag;
    if ((fis[2] & ~1) == 0x60)
        set(driver, port, PORT_ACTIVE, 1U << tag);
    set(driver, port, PORT_ISSUED, 1U << tag);
    driver->doorbells++;
}

static void submit(struct driver *driver, struct driver_io io)
{
    uint64_t data = disk_driver_buffer_address(io.tag) + io.skew;
    uint8_t fis[AHCI_FIS_SIZE] = {0};
    if (io.operation == BLOCK_FLUSH) {
        issue(driver, io.disk, io.tag, (uint8_t[AHCI_FIS_SIZE]){[2] = 0xea}, 0, 0);
    } else if (io.operation == BLOCK_DISCARD) {
        data = disk_driver_command_address(io.tag) + PARAMETERS_AT;
        store_le64(memset(disk_driver_ram(driver, data), 0, 512),
                   io.sector | (uint64_t)io.count << 48);
        issue(driver, io.disk, io.tag, (uint8_t[AHCI_FIS_SIZE]){[2] = 6, 1, [12] = 1}, data, 512);
    } else {
        if (io.operation == BLOCK_WRITE_ZEROS) /* ATA has no command for it */
            memset(disk_driver_ram(driver, data), 0, io.count * 512);
        fis[2] = io.operation == BLOCK_READ ? 0x60 : 0x61;
        fis[3] = (uint8_t)io.count;
        store_le32(fis + 4, (io.sector & 0xffffff) | (io.write_through ? 0xc0U : 0x40U) << 24);
        store_le32(fis + 8, (io.sector >> 24 & 0xffffff) | io.count >> 8 << 24);
        fis[12] = (uint8_t)(io.tag << 3);
        issue(driver, io.disk, io.tag, fis, data, io.count * 512);
    }
}

static void kick(struct driver *driver)
{
    (void)driver;
}

/* The status is the error register. An error restarts the port, so make it the only command. */
static int reap(struct driver *driver)
{
    for (unsigned port = 0; port < driver->set.count; port++) {
        uint32_t events = get(driver, port, PORT_EVENTS);
        set(driver, port, PORT_EVENTS, events);
        pci_card_write(&driver->card, 8, 4, 1U << port);
        driver->status = events & TASK_FILE_ERROR ? get(driver, port, PORT_TASK_FILE) >> 8 : 0;
        if (driver->status) {
            set(driver, port, PORT_COMMAND, PORT_RECEIVE);
            set(driver, port, PORT_COMMAND, PORT_RECEIVE | PORT_START);
        }
        uint32_t done = driver->issued[port] & ~get(driver, port, PORT_ISSUED);
        done &= ~get(driver, port, PORT_ACTIVE);
        if (done) {
            driver->issued[port] ^= done & -done;
            return __builtin_ctz(done);
        }
    }
    return -1;
}

uint32_t disk_driver_sata_run(struct driver *driver, unsigned port, const uint8_t fis[20],
                              const uint8_t packet[16], uint32_t size)
{
    if (packet)
        memcpy(disk_driver_ram(driver, disk_driver_command_address(0) + 0x40), packet, 16);
    issue(driver, port, 0, fis, disk_driver_buffer_address(0), size);
    disk_driver_wait(driver);
    return driver->status;
}

const struct driver_kind driver_sata = {"sata", ahci_create, 5, start, submit, kick, reap};
