#include "vmm/disks.h"

#include <stdio.h>

static struct block *disk_open(const struct machine_disk *disk, unsigned index, struct error *error)
{
    struct block_layer layers[MACHINE_MAX_DISK_LAYERS];
    for (unsigned i = 0; i < disk->layer_count; i++) {
        layers[i].file = disk->layers[i].file;
        if (!block_format_parse(disk->layers[i].format, &layers[i].format)) {
            error_set(error, "invalid_config", "unknown disk format \"%s\"",
                      disk->layers[i].format);
            return NULL;
        }
    }
    char serial[BLOCK_SERIAL_MAX + 1];
    snprintf(serial, sizeof serial, "disk%u", index);
    struct block_config config = {
        .layers = layers,
        .layer_count = disk->layer_count,
        .read_only = disk->read_only,
        .cdrom = disk->cdrom,
        .host_cache = disk->cache,
        .serial = serial,
    };
    return block_open(&config, error);
}

bool disks_open(struct block **disks, const struct machine_config *config, struct error *error)
{
    for (unsigned i = 0; i < config->disk_count; i++) {
        disks[i] = disk_open(&config->disks[i], i, error);
        if (!disks[i])
            return false;
    }
    return true;
}

void disks_close(struct block **disks)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++) {
        block_close(disks[i]);
        disks[i] = NULL;
    }
}

bool disks_sync(struct block **disks, struct error *error)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        if (!block_sync(disks[i], error))
            return false;
    return true;
}
