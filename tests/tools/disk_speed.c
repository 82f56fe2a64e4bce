/* Reads a raw file through a controller, with a test driver in place of a guest, and prints the
 * requests served each second. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/disk_driver.h"

struct load {
    struct driver *driver;
    bool random;
    uint32_t sectors; /* in one request */
    uint64_t places, cursor;
};

static void submit(struct load *load, unsigned tag)
{
    load->cursor = load->cursor * (load->random ? UINT64_C(6364136223846793005) : 1) + 1;
    uint64_t place = (load->random ? load->cursor >> 33 : load->cursor) % load->places;
    load->driver->kind->submit(
        load->driver,
        (struct driver_io){.tag = tag, .sector = place * load->sectors, .count = load->sectors});
}

static double run(struct load *load, unsigned depth, double seconds)
{
    struct driver *driver = load->driver;
    for (unsigned tag = 0; tag < depth; tag++)
        submit(load, tag);
    uint64_t start = uv_hrtime(), count = 0;
    for (unsigned round = 0; round % 16 || (double)(uv_hrtime() - start) < seconds * 1e9; round++) {
        unsigned tags[DRIVER_TAGS], reaped = 0;
        for (int tag = disk_driver_wait(driver); tag >= 0; tag = driver->kind->reap(driver)) {
            if (driver->status)
                return 0;
            tags[reaped++] = (unsigned)tag;
            if (reaped == depth)
                break;
        }
        count += reaped;
        while (reaped)
            submit(load, tags[--reaped]);
    }
    return (double)count * 1e9 / (double)(uv_hrtime() - start);
}

static const struct driver_kind *find_kind(const char *name)
{
    const struct driver_kind *kinds[] = {&driver_nvme, &driver_scsi, &driver_sata};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(name, kinds[i]->name) == 0)
            return kinds[i];
    return NULL;
}

int main(int count, char **arguments)
{
    unsigned depth = count >= 7 ? (unsigned)atoi(arguments[5]) : 0;
    if (depth < 1 || depth > DRIVER_TAGS || !find_kind(arguments[2])) {
        fputs("disk_speed FILE nvme|scsi|sata on|off randread|read DEPTH SECONDS [pool]\n"
              "  on or off is the host cache; randread is 4 KiB at a time, and read 128 KiB\n",
              stderr);
        return 2;
    }
    uv_fs_t request;
    struct error error;
    struct block_layer layer = {uv_fs_open(NULL, &request, arguments[1], UV_FS_O_RDONLY, 0, NULL),
                                BLOCK_RAW};
    uv_fs_req_cleanup(&request);
    struct block_config config = {.layers = &layer,
                                  .layer_count = 1,
                                  .read_only = true,
                                  .host_cache = strcmp(arguments[3], "on") == 0,
                                  .thread_pool = count > 7,
                                  .serial = "disk"};
    struct block *disk = block_open(&config, &error);
    if (!disk || block_size(disk) < DRIVER_BUFFER_SIZE) {
        fprintf(stderr, "disk_speed: %s\n", disk ? "the file is too small" : error.message);
        return 1;
    }
    struct load load = {.random = strcmp(arguments[4], "randread") == 0};
    load.driver = disk_driver_create(find_kind(arguments[2]), (struct disk_set){{disk}, 1}, true);
    load.sectors = load.random ? 8 : 256;
    load.places = block_size(disk) / BLOCK_SECTOR_SIZE / load.sectors;
    double rate = run(&load, depth, atof(arguments[6]));
    printf("%.0f\n", rate);
    disk_driver_destroy(load.driver);
    block_close(disk);
    return rate == 0;
}
