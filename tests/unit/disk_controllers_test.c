/* What all three controllers must do alike. */
#include "devices/bytes.h"
#include "tests/unit/support/disk_driver.h"
#include "tests/unit/support/images.h"

enum { DISKS = 3, READ_ONLY_DISK = 2, STRIPE = 150, SECTORS = DRIVER_TAGS * STRIPE };

struct rig {
    struct driver *driver;
    struct drive *drives[DISKS];
};

static int set_up(void **state)
{
    struct rig *rig = calloc(1, sizeof *rig);
    struct disk_set set = {.count = DISKS};
    for (unsigned i = 0; i < DISKS; i++) {
        uint8_t *contents = images_make_contents(SECTORS * 512, i);
        rig->drives[i] = drive_create(contents, SECTORS * 512, 512);
        set.disks[i] = drive_open_disk(rig->drives[i],
                                       (struct block_config){.read_only = i == READ_ONLY_DISK});
        free(contents);
    }
    rig->driver = disk_driver_create(*state, set, true);
    *state = rig;
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    struct disk_set set = rig->driver->set;
    disk_driver_destroy(rig->driver);
    for (unsigned i = 0; i < DISKS; i++) {
        block_close(set.disks[i]);
        drive_destroy(rig->drives[i]);
    }
    free(rig);
    return 0;
}

static void wait_for_all(struct driver *driver, unsigned count)
{
    for (uint32_t seen = 0; count--;) {
        uint32_t bit = 1U << disk_driver_wait(driver);
        assert_int_equal(driver->status, 0);
        assert_false(seen & bit);
        seen |= bit;
    }
    assert_int_equal(driver->kind->reap(driver), -1);
}

static void random_requests_survive_restores_in_flight(void **state)
{
    struct rig *rig = *state;
    struct driver *driver = rig->driver;
    for (unsigned round = 0, seed = 1; round < 24; round++) {
        struct driver_io ios[DRIVER_TAGS];
        for (unsigned tag = 0; tag < DRIVER_TAGS; tag++) {
            unsigned first = rand_r(&seed) % STRIPE, disk = rand_r(&seed) % DISKS;
            ios[tag] = (struct driver_io){.tag = tag,
                                          .disk = disk,
                                          .operation = disk == READ_ONLY_DISK ? BLOCK_READ
                                                                              : rand_r(&seed) % 5,
                                          .sector = tag * STRIPE + first,
                                          .count = 1 + rand_r(&seed) % (STRIPE - first),
                                          .skew = rand_r(&seed) % 2 ? 0 : rand_r(&seed) % 1024 * 4};
            memset(disk_driver_buffer(driver, tag) + ios[tag].skew, round + 1,
                   ios[tag].count * 512);
            driver->kind->submit(driver, ios[tag]);
            if (rand_r(&seed) % 4 == 0)
                driver->kind->kick(driver);
            if (round % 3 == 1 && tag == round)
                disk_driver_restore(driver);
        }
        wait_for_all(driver, DRIVER_TAGS);
        for (const struct driver_io *io = ios; io < ios + DRIVER_TAGS; io++) {
            uint8_t *buffer = disk_driver_buffer(driver, io->tag) + io->skew;
            if (io->operation == BLOCK_DISCARD || io->operation == BLOCK_WRITE_ZEROS)
                memset(buffer, 0, io->count * 512);
            if (io->operation == BLOCK_WRITE)
                assert_int_equal(buffer[0], round + 1);
            if (io->operation != BLOCK_FLUSH)
                assert_false(memcmp(buffer, rig->drives[io->disk]->bytes + io->sector * 512,
                                    io->count * 512));
        }
    }
}

static void a_read_marks_its_pages_and_interrupts(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    struct fake_board_log before = fake_board_log(driver->card.board);
    driver->kind->submit(driver, (struct driver_io){.count = 126, .skew = 4});
    driver->kind->kick(driver);
    assert_true(fake_board_wait_msi(driver->card.board, before.msi_count + 1));
    assert_true(fake_board_log(driver->card.board).bytes_written >
                before.bytes_written + 126 * 512);
    assert_int_equal(driver->kind->reap(driver), 0);
}

static void flushes_reach_the_drive(void **state)
{
    struct rig *rig = *state;
    struct driver_io write = {.disk = 1, .operation = BLOCK_WRITE, .count = 1};
    assert_int_equal(disk_driver_run(rig->driver, write), 0);
    assert_int_equal(rig->drives[1]->syncs, 0);
    assert_int_equal(disk_driver_run(rig->driver, (struct driver_io){.disk = 1, BLOCK_FLUSH}), 0);
    assert_int_equal(rig->drives[1]->syncs, 1);
    write.write_through = true;
    assert_int_equal(disk_driver_run(rig->driver, write), 0);
    assert_int_equal(rig->drives[1]->syncs, 2);
}

static void bad_requests_fail_and_change_nothing(void **state)
{
    static const struct driver_io ios[] = {
        {.operation = BLOCK_READ, .sector = SECTORS, .count = 1},
        {.operation = BLOCK_WRITE, .sector = SECTORS - 1, .count = 2},
        {.operation = BLOCK_WRITE, .sector = UINT64_MAX, .count = 2},
        {.operation = BLOCK_WRITE_ZEROS, .sector = SECTORS - 1, .count = 2},
        {.operation = BLOCK_DISCARD, .sector = SECTORS - 1, .count = 2},
        {.disk = READ_ONLY_DISK, .operation = BLOCK_WRITE, .count = 1},
        {.disk = READ_ONLY_DISK, .operation = BLOCK_WRITE_ZEROS, .count = 1},
        {.disk = READ_ONLY_DISK, .operation = BLOCK_DISCARD, .count = 1},
    };
    struct rig *rig = *state;
    for (size_t i = 0; i < sizeof ios / sizeof *ios; i++)
        assert_int_not_equal(disk_driver_run(rig->driver, ios[i]), 0);
    assert_int_equal(rig->drives[0]->change_count + rig->drives[READ_ONLY_DISK]->change_count, 0);
    assert_int_equal(
        disk_driver_run(rig->driver, (struct driver_io){.sector = SECTORS - 1, .count = 1}), 0);
}

static void host_errors_reach_the_guest(void **state)
{
    struct rig *rig = *state;
    struct drive *drive = rig->drives[0];
    drive->read_failure = drive->write_failure = UV_EIO;
    for (enum block_operation operation = BLOCK_READ; operation <= BLOCK_WRITE; operation++)
        assert_int_not_equal(
            disk_driver_run(rig->driver, (struct driver_io){.operation = operation, .count = 1}),
            0);
    assert_int_equal(fake_board_log(rig->driver->card.board).event_count, 0);
}

static void a_full_host_disk_holds_writes_over_a_restore(void **state)
{
    struct rig *rig = *state;
    struct driver *driver = rig->driver;
    rig->drives[0]->write_failure = UV_ENOSPC;
    for (unsigned tag = 0; tag < 20; tag++) {
        memset(disk_driver_buffer(driver, tag), 100 + tag, 512);
        driver->kind->submit(driver, (struct driver_io){tag, 0, BLOCK_WRITE, tag, .count = 1});
    }
    driver->kind->kick(driver);
    for (int attempt = 0; attempt < 2; attempt++) {
        disk_set_drain(&driver->set);
        struct fake_board_log log = fake_board_log(driver->card.board);
        assert_true(log.event_count > 0 && log.event == BOARD_HOST_FAILURE);
        assert_non_null(strstr(log.detail, "disk is full"));
        assert_int_equal(driver->kind->reap(driver), -1);
        rig->drives[0]->write_failure = attempt ? 0 : UV_ENOSPC;
        disk_driver_restore(driver);
    }
    wait_for_all(driver, 20);
    for (unsigned tag = 0; tag < 20; tag++)
        assert_int_equal(rig->drives[0]->bytes[tag * 512], 100 + tag);
}

static void a_reset_ends_all_that_is_in_flight(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    for (unsigned tag = 0; tag < DRIVER_TAGS; tag++)
        driver->kind->submit(driver, (struct driver_io){tag, tag % DISKS, .count = 500});
    driver->kind->kick(driver);
    driver->kind->start(driver);
    uint8_t *buffers =
        memset(disk_driver_buffer(driver, 0), 0x5a, DRIVER_TAGS * DRIVER_BUFFER_SIZE);
    disk_set_drain(&driver->set);
    assert_false(memcmp(buffers, buffers + 1, DRIVER_TAGS * DRIVER_BUFFER_SIZE - 1));
    assert_int_equal(driver->kind->reap(driver), -1);
    assert_int_equal(disk_driver_run(driver, (struct driver_io){.count = 1}), 0);
}

static void a_busy_queue_needs_no_doorbells(void **state)
{
    struct rig *rig = *state;
    struct driver *driver = rig->driver;
    unsigned before = driver->doorbells;
    uv_mutex_lock(&rig->drives[0]->lock);
    for (unsigned tag = 0; tag < DRIVER_TAGS; tag++) {
        driver->kind->submit(driver, (struct driver_io){tag, .count = 1});
        driver->kind->kick(driver);
    }
    uv_mutex_unlock(&rig->drives[0]->lock);
    assert_int_equal(driver->doorbells - before, DISK_CONTROLLER_BUSY_DEPTH);
    wait_for_all(driver, DRIVER_TAGS);
}

/* Commands with random bytes in them, and random register writes. Whatever comes of it restores. */
static void a_confused_guest_breaks_only_its_device(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    for (unsigned round = 0, seed = 2; round < 300; round++) {
        driver->kind->start(driver);
        for (unsigned tag = 0; tag < 8; tag++) {
            driver->kind->submit(driver,
                                 (struct driver_io){tag, tag % DISKS, tag % 5, tag, 17, 0, 0});
            disk_set_drain(&driver->set);
            uint64_t places[] = {disk_driver_command_address(tag),
                                 disk_driver_command_address(tag) + 0x100,
                                 DRIVER_RINGS_AT + rand_r(&seed) % 6 * 0x1000};
            for (int i = 0; i < 3; i++)
                *(uint8_t *)disk_driver_ram(driver, places[i] + rand_r(&seed) % 160) =
                    rand_r(&seed);
        }
        driver->kind->kick(driver);
        for (int i = 0; i < 20; i++) {
            unsigned size = 1 << rand_r(&seed) % 4, base = rand_r(&seed) % 5;
            uint64_t offset =
                (base == 4 ? 0x100 : base * 0x1000) + rand_r(&seed) % 64 / size * size;
            pci_card_write(&driver->card, offset, size, rand_r(&seed) >> rand_r(&seed) % 32);
            pci_card_read(&driver->card, offset, size);
        }
        if (round % 10 == 0)
            disk_driver_restore(driver);
    }
    driver->kind->start(driver);
    assert_int_equal(disk_driver_run(driver, (struct driver_io){.count = 1}), 0);
}

static void a_damaged_state_is_refused_or_harmless(void **state)
{
    struct rig *rig = *state;
    struct driver *driver = rig->driver;
    rig->drives[0]->write_failure = UV_ENOSPC;
    driver->kind->submit(driver, (struct driver_io){.operation = BLOCK_WRITE, .count = 1});
    driver->kind->kick(driver);
    size_t size, refused = 0;
    uint8_t *bytes = fake_device_save(driver->card.device, &size);
    rig->drives[0]->write_failure = 0;
    for (size_t at = 0; at < size; at++) {
        struct error error;
        struct pci_card card = disk_driver_new_card(driver, fake_board_create(DRIVER_RAM));
        board_ram_write(card.board, 0, disk_driver_ram(driver, 0), DRIVER_COMMANDS_AT + 0x2000);
        bytes[at] ^= 1 << at % 8;
        refused += !fake_device_load(card.device, bytes, size, &error);
        bytes[at] ^= 1 << at % 8;
        pci_card_destroy(&card);
    }
    assert_true(refused > 0 && refused < size);
    free(bytes);
}

static void doorbells_may_wake_the_disks_thread_alone(void **state)
{
    struct driver *driver = ((struct rig *)*state)->driver;
    fake_board_signal_doorbells(driver->card.board);
    random_requests_survive_restores_in_flight(state);
    a_reset_ends_all_that_is_in_flight(state);
    /* A completion may pick up a request without any doorbell, but not on an idle disk. */
    unsigned before = fake_board_log(driver->card.board).doorbells_signalled;
    assert_int_equal(disk_driver_run(driver, (struct driver_io){.count = 1}), 0);
    assert_int_equal(fake_board_log(driver->card.board).doorbells_signalled, before + 1);
}

#define ON(kind, function)                                                                         \
    {                                                                                              \
#kind "_" #function, function, set_up, tear_down, (void *)&driver_##kind                   \
    }
#define ON_EACH(function) ON(nvme, function), ON(scsi, function), ON(sata, function)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH(random_requests_survive_restores_in_flight),
        ON_EACH(a_read_marks_its_pages_and_interrupts),
        ON_EACH(flushes_reach_the_drive),
        ON_EACH(bad_requests_fail_and_change_nothing),
        ON_EACH(host_errors_reach_the_guest),
        ON_EACH(a_full_host_disk_holds_writes_over_a_restore),
        ON_EACH(a_reset_ends_all_that_is_in_flight),
        ON_EACH(a_confused_guest_breaks_only_its_device),
        ON_EACH(a_damaged_state_is_refused_or_harmless),
        ON(nvme, doorbells_may_wake_the_disks_thread_alone),
        ON(scsi, doorbells_may_wake_the_disks_thread_alone),
        ON(nvme, a_busy_queue_needs_no_doorbells),
        ON(scsi, a_busy_queue_needs_no_doorbells),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
