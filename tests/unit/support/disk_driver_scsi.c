/* One request queue, with an indirect table for each tag. */
#include "devices/bytes.h"
#include "tests/unit/support/disk_driver.h"

enum { REQUEST_AT = 0x100, REQUEST_SIZE = 51, RESPONSE_AT = 0x200, RESPONSE_SIZE = 108 };
enum { PARAMETERS_AT = 0x400 };

static void start(struct driver *driver)
{
    split_negotiate(&driver->card, SPLIT_EVENT_INDEX);
    driver->control = split_ring_create(&driver->card, 0, 4, DRIVER_RINGS_AT);
    driver->requests =
        split_ring_create(&driver->card, 3, DRIVER_QUEUE_SIZE, DRIVER_RINGS_AT + SPLIT_RING_BYTES);
    pci_card_write(&driver->card, COMMON_STATUS, 1, STATUS_RUNNING);
}

static void add(struct driver *driver, unsigned tag, uint32_t unit_address, const uint8_t *cdb,
                struct split_descriptor data)
{
    uint64_t at = disk_driver_command_address(tag);
    uint8_t *request = disk_driver_ram(driver, at + REQUEST_AT);
    store_be32(request, 0x01004000 | unit_address);
    memcpy(request + 19, cdb, 16);
    struct split_descriptor *table = disk_driver_ram(driver, at);
    struct split_descriptor response = {at + RESPONSE_AT, RESPONSE_SIZE, SPLIT_WRITE, 0};
    table[0] = (struct split_descriptor){at + REQUEST_AT, REQUEST_SIZE, SPLIT_NEXT, 1};
    table[1] = data.flags & SPLIT_WRITE ? response : data;
    table[2] = data.flags & SPLIT_WRITE ? data : response;
    table[1].flags |= SPLIT_NEXT;
    table[1].next = 2;
    split_ring_descriptors(&driver->requests)[tag] =
        (struct split_descriptor){at, 3 * sizeof *table, SPLIT_INDIRECT, 0};
    split_ring_offer(&driver->requests, (uint16_t)tag);
}

static void submit(struct driver *driver, struct driver_io io)
{
    static const uint8_t opcodes[] = {[BLOCK_READ] = 0x88,
                                      [BLOCK_WRITE] = 0x8a,
                                      [BLOCK_FLUSH] = 0x91,
                                      [BLOCK_WRITE_ZEROS] = 0x93,
                                      [BLOCK_DISCARD] = 0x42};
    uint8_t cdb[16] = {opcodes[io.operation], io.write_through << 3};
    struct split_descriptor data = {disk_driver_buffer_address(io.tag) + io.skew, io.count * 512,
                                    io.operation == BLOCK_READ ? SPLIT_WRITE : 0, 0};
    store_be64(cdb + 2, io.sector);
    store_be32(cdb + 10, io.count);
    if (io.operation != BLOCK_READ && io.operation != BLOCK_WRITE) {
        data = (struct split_descriptor){disk_driver_command_address(io.tag) + PARAMETERS_AT, 512,
                                         0, 0};
        uint8_t *parameters = memset(disk_driver_ram(driver, data.address), 0, 512);
        if (io.operation == BLOCK_DISCARD) {
            store_be32(parameters, 22 << 16 | 16);
            memcpy(parameters + 8, cdb + 2, 12);
            memset(cdb + 1, 0, 15);
            cdb[8] = 24;
        }
    }
    add(driver, io.tag, io.disk << 16, cdb, data);
}

static void kick(struct driver *driver)
{
    split_ring_kick(&driver->requests);
    driver->doorbells = driver->requests.kicks;
}

/* The status is the transport's response, then the sense key, code and qualifier. */
static int reap(struct driver *driver)
{
    uint16_t tag;
    uint32_t written;
    if (!split_ring_take(&driver->requests, &tag, &written))
        return -1;
    const uint8_t *response =
        disk_driver_ram(driver, disk_driver_command_address(tag) + RESPONSE_AT);
    driver->status = (uint32_t)response[11] << 24;
    if (response[10])
        driver->status |= response[14] << 16 | load_be16(response + 24);
    return tag;
}

uint32_t disk_driver_scsi_run(struct driver *driver, unsigned target, unsigned unit,
                              const uint8_t cdb[16], uint32_t size, bool write)
{
    add(driver, 0, target << 16 | unit, cdb,
        (struct split_descriptor){disk_driver_buffer_address(0), size, write ? 0 : SPLIT_WRITE, 0});
    disk_driver_wait(driver);
    return driver->status;
}

const struct driver_kind driver_scsi = {"scsi", virtio_scsi_create, 0, start, submit, kick, reap};
