/* The commands that are each controller's own. */
#include "devices/ahci/ahci.h"
#include "devices/nvme/nvme.h"
#include "tests/unit/support/disk_driver.h"
#include "tests/unit/support/images.h"

enum { SIZE = 1 << 20, DISK = 0, CDROM = 1 };

struct rig {
    struct driver *driver;
    struct drive *drive;
    uint8_t *buffer;
};

#define CDB(...) ((const uint8_t[16]){__VA_ARGS__})
#define FIS(...) ((const uint8_t[20]){[2] = __VA_ARGS__})

/* Without MSI-X, which the common tests cover. */
static int set_up(void **state)
{
    struct rig *rig = calloc(1, sizeof *rig);
    uint8_t *contents = images_make_contents(SIZE, 4);
    for (size_t at = 0; at < SIZE; at += 512)
        store_le32(contents + at, (uint32_t)at / 512);
    rig->drive = drive_create(contents, SIZE, 1);
    free(contents);
    struct disk_set set = {.disks = {drive_open_disk(rig->drive, (struct block_config){0})}, 1};
    if (*state != &driver_nvme)
        set.disks[set.count++] = drive_open_disk(rig->drive, (struct block_config){.cdrom = true});
    rig->driver = disk_driver_create(*state, set, false);
    rig->buffer = disk_driver_buffer(rig->driver, 0);
    *state = rig;
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    struct disk_set set = rig->driver->set;
    disk_driver_destroy(rig->driver);
    for (unsigned i = 0; i < set.count; i++)
        block_close(set.disks[i]);
    drive_destroy(rig->drive);
    free(rig);
    return 0;
}

static void nvme_refuses_with_the_right_status(void **state)
{
    enum { DATA = DRIVER_BUFFERS_AT, SIZES = 7 << 16 };
    static const struct {
        unsigned queue;
        enum nvme_status status;
        struct nvme_command command;
    } cases[] = {
        {0, NVME_INVALID_OPCODE, {.opcode = 0x80}},
        {0, NVME_INVALID_NAMESPACE, {.opcode = 6, .namespace = 2, .prp = {DATA}}},
        {0, NVME_INVALID_LOG_PAGE, {.opcode = 2, .prp = {DATA}, .dword10 = 0x70}},
        {0, NVME_INVALID_QUEUE, {.opcode = 5, .prp = {DATA}, .dword10 = SIZES | 1, .dword11 = 1}},
        {0, NVME_INVALID_QUEUE, {.opcode = 5, .prp = {DATA}, .dword10 = SIZES | 3, .dword11 = 1}},
        {0, NVME_INVALID_QUEUE_SIZE, {.opcode = 5, .prp = {DATA}, .dword10 = 2, .dword11 = 1}},
        {0, NVME_INVALID_VECTOR, {.opcode = 5, .dword10 = SIZES | 2, .dword11 = 0x30003}},
        {0, NVME_INVALID_COMPLETION_QUEUE, {.opcode = 1, .dword10 = SIZES | 2, .dword11 = 1}},
        {0, NVME_QUEUE_IN_USE, {.opcode = 4, .dword10 = 1}},
        {0, NVME_INVALID_QUEUE, {.opcode = 0, .dword10 = 0}},
        {0, NVME_INVALID_FIELD, {.opcode = 0x7c, .prp = {DATA, DRIVER_RAM}}},
        {1, NVME_INVALID_NAMESPACE, {.opcode = 2, .prp = {DATA}}},
        {1, NVME_INVALID_FIELD, {.opcode = 2, .flags = 0x40, .namespace = 1}},
        {1, NVME_TRANSFER_ERROR, {.opcode = 2, .namespace = 1, .prp = {DRIVER_RAM}}},
        {1, NVME_INVALID_PRP_OFFSET, {.opcode = 2, .namespace = 1, .prp = {DATA + 2}}},
        {1, NVME_INVALID_PRP_OFFSET, {.opcode = 2, .namespace = 1, .prp = {4092, DATA + 8}}},
        {1, NVME_OUT_OF_RANGE, {.opcode = 2, .namespace = 1, .dword11 = 1}},
    };
    struct rig *rig = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(disk_driver_nvme_run(rig->driver, cases[i].queue, &cases[i].command),
                         cases[i].status);
}

static void nvme_waits_for_room_in_a_full_completion_queue(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    enum { COUNT = DRIVER_QUEUE_SIZE + 20 };
    for (unsigned i = 0; i < COUNT; i++) {
        driver->kind->submit(driver, (struct driver_io){.count = 1});
        driver->kind->kick(driver);
        disk_set_drain(&driver->set);
    }
    assert_true(pci_card_intx(&driver->card));
    pci_card_write(&driver->card, 0x0c, 4, 1);
    assert_false(pci_card_intx(&driver->card));
    disk_driver_restore(driver);
    pci_card_write(&driver->card, 0x10, 4, 1);
    assert_true(pci_card_intx(&driver->card));
    for (unsigned i = 0; i < COUNT; i++)
        assert_int_equal(disk_driver_wait(driver) + driver->status, 0);
    assert_int_equal(driver->kind->reap(driver), -1);
    assert_false(pci_card_intx(&driver->card));
}

static void nvme_flushes_without_a_write_cache_and_at_shutdown(void **state)
{
    struct rig *rig = *state;
    struct nvme_command no_cache = {.opcode = 9, .dword10 = NVME_FEATURE_WRITE_CACHE};
    assert_int_equal(disk_driver_nvme_run(rig->driver, 0, &no_cache), 0);
    disk_driver_restore(rig->driver);
    disk_driver_run(rig->driver, (struct driver_io){.operation = BLOCK_WRITE, .count = 1});
    assert_int_equal(rig->drive->syncs, 1);
    pci_card_write(&rig->driver->card, 0x14, 4, 0x464001);
    assert_int_equal(pci_card_read(&rig->driver->card, 0x1c, 4), NVME_READY | NVME_SHUT_DOWN);
    assert_int_equal(rig->drive->syncs, 2);
}

static void scsi_has_one_unit_on_each_target(void **state)
{
    struct rig *rig = *state;
    const uint8_t *inquiry = CDB(0x12, [4] = 36);
    static const uint8_t types[][3] = {{DISK, 0, 0}, {CDROM, 0, 5}, {DISK, 1, 0x7f}};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(
            disk_driver_scsi_run(rig->driver, types[i][0], types[i][1], inquiry, 36, 0), 0);
        assert_int_equal(rig->buffer[0], types[i][2]);
    }
    assert_int_equal(disk_driver_scsi_run(rig->driver, 2, 0, inquiry, 36, false), 3 << 24);
    assert_int_equal(disk_driver_scsi_run(rig->driver, DISK, 1, CDB(0x28, [8] = 1), 512, false),
                     SCSI_NO_SUCH_UNIT);
    assert_int_equal(disk_driver_scsi_run(rig->driver, DISK, 0, CDB(0x28, [8] = 2), 512, false),
                     1 << 24);
    assert_int_equal(disk_driver_scsi_run(rig->driver, DISK, 0, CDB(0x43), 12, false),
                     SCSI_INVALID_OPCODE);
}

static void scsi_write_same_repeats_a_pattern(void **state)
{
    struct rig *rig = *state;
    memset(rig->buffer, 0x77, 512);
    assert_int_equal(
        disk_driver_scsi_run(rig->driver, DISK, 0, CDB(0x41, [5] = 3, [7] = 1, 1), 512, true), 0);
    for (size_t sector = 2; sector <= 260; sector++)
        assert_int_equal(!memcmp(rig->drive->bytes + sector * 512, rig->buffer, 512),
                         sector >= 3 && sector < 260);
}

static void scsi_resets_wait_for_commands(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    uint64_t at = disk_driver_command_address(5);
    struct split_descriptor *descriptors = split_ring_descriptors(&driver->control);
    descriptors[0] = (struct split_descriptor){at, 24, SPLIT_NEXT, 1};
    descriptors[1] = (struct split_descriptor){at + 24, 1, SPLIT_WRITE, 0};
    uint8_t *request = disk_driver_ram(driver, at);
    request[4] = 5;
    request[24] = 0xff;
    driver->kind->submit(driver, (struct driver_io){.count = 500});
    driver->kind->kick(driver);
    split_ring_offer(&driver->control, 0);
    split_ring_kick(&driver->control);
    assert_true(split_ring_take(&driver->control, &(uint16_t){0}, &(uint32_t){0}));
    assert_int_equal(request[24], 0);
    assert_int_equal(driver->kind->reap(driver), 0);
}

static uint32_t run_on_cdrom(struct rig *rig, const uint8_t *cdb, uint32_t size)
{
    if (rig->driver->kind == &driver_scsi)
        return disk_driver_scsi_run(rig->driver, CDROM, 0, cdb, size, false);
    if (!disk_driver_sata_run(rig->driver, CDROM, FIS(0xa0, 1), cdb, size))
        return 0;
    assert_int_equal(disk_driver_sata_run(rig->driver, CDROM, FIS(0xa0), CDB(3, [4] = 18), 18), 0);
    return rig->buffer[2] << 16 | load_be16(rig->buffer + 12);
}

static void cdroms_have_one_track_of_2k_sectors(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(run_on_cdrom(rig, CDB(0x25), 8), 0);
    assert_int_equal(load_be64(rig->buffer), (UINT64_C(511) << 32) + 2048);
    assert_int_equal(run_on_cdrom(rig, CDB(0x43, [8] = 20), 20), 0);
    assert_memory_equal(rig->buffer, "\0\22\1\1\0\24\1\0\0\0\0\0\0\24\252\0\0\0\2\0", 20);
    assert_int_equal(run_on_cdrom(rig, CDB(0x28, [5] = 16, [8] = 2), 4096), 0);
    assert_memory_equal(rig->buffer, rig->drive->bytes + 16 * 2048, 4096);
    assert_int_equal(run_on_cdrom(rig, CDB(0x28, [4] = 2, [8] = 1), 2048), SCSI_OUT_OF_RANGE);
    assert_int_equal(run_on_cdrom(rig, CDB(0x2a, [8] = 1), 2048), SCSI_WRITE_PROTECTED);
}

static void sata_identifies_each_kind_of_device(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(pci_card_read(&rig->driver->card, 0x124, 4), 0x00000101);
    assert_int_equal(pci_card_read(&rig->driver->card, 0x1a4, 4), 0xeb140101);
    assert_int_equal(disk_driver_sata_run(rig->driver, CDROM, FIS(0xec), NULL, 512), ATA_ABORTED);
    assert_int_equal(disk_driver_sata_run(rig->driver, CDROM, FIS(0xa1), NULL, 512), 0);
    assert_int_equal(disk_driver_sata_run(rig->driver, DISK, FIS(0xec), NULL, 512), 0);
    assert_int_equal(load_le64(rig->buffer + 200), SIZE / 512);
    uint8_t sum = 0;
    for (int i = 0; i < 512; i++)
        sum += rig->buffer[i];
    assert_int_equal(sum, 0);
    assert_false(pci_card_intx(&rig->driver->card));
}

static void sata_takes_every_kind_of_address(void **state)
{
    struct rig *rig = *state;
    const uint8_t *reads[] = {FIS(0x20, 0, 5, 1, 0, 2, [12] = 1), /* cylinder 1, head 2, sector 5 */
                              FIS(0xc8, 0, 0x72, 4, 0, 0x40, [12] = 1),
                              FIS(0x25, 0, 0x72, 4, 0, 0x40, [12] = 1)};
    for (int i = 0; i < 3; i++) {
        rig->buffer[0] = 0;
        assert_int_equal(disk_driver_sata_run(rig->driver, DISK, reads[i], NULL, 512), 0);
        assert_int_equal(load_le32(rig->buffer), (16 + 2) * 63 + 4);
    }
}

static void sata_logs_which_queued_command_failed(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(
        disk_driver_run(rig->driver, (struct driver_io){9, .sector = SIZE, .count = 1}),
        ATA_NOT_FOUND);
    assert_int_equal(
        disk_driver_sata_run(rig->driver, DISK, FIS(0x2f, 0, 0x10, [12] = 1), NULL, 512), 0);
    assert_memory_equal(rig->buffer, "\x09\0\x51\x10", 4);
}

#define ON(kind, function)                                                                         \
    cmocka_unit_test_prestate_setup_teardown(function, set_up, tear_down, (void *)&driver_##kind)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON(nvme, nvme_refuses_with_the_right_status),
        ON(nvme, nvme_waits_for_room_in_a_full_completion_queue),
        ON(nvme, nvme_flushes_without_a_write_cache_and_at_shutdown),
        ON(scsi, scsi_has_one_unit_on_each_target),
        ON(scsi, scsi_write_same_repeats_a_pattern),
        ON(scsi, scsi_resets_wait_for_commands),
        ON(scsi, cdroms_have_one_track_of_2k_sectors),
        {"atapi_cdroms_do_too", cdroms_have_one_track_of_2k_sectors, set_up, tear_down,
         (void *)&driver_sata},
        ON(sata, sata_identifies_each_kind_of_device),
        ON(sata, sata_takes_every_kind_of_address),
        ON(sata, sata_logs_which_queued_command_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
