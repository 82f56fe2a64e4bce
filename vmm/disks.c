#include "vmm/disks.h"

#include <stdio.h>

static bool layers_parse(const struct machine_disk *disk, struct block_layer *layers,
                         struct error *error)
{
    for (unsigned i = 0; i < disk->layer_count; i++) {
        layers[i].file = disk->layers[i].file;
        if (!block_format_parse(disk->layers[i].format, &layers[i].format))
            return error_set(error, ERR_INVALID_CONFIG, "unknown disk format \"%s\"",
                             disk->layers[i].format);
    }
    return true;
}

static struct block *disk_open(const struct machine_disk *disk, unsigned index, struct error *error)
{
    struct block_layer layers[MACHINE_MAX_DISK_LAYERS];
    if (!layers_parse(disk, layers, error))
        return NULL;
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

bool disks_are_idle(struct block **disks)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        if (disks[i] && !block_is_idle(disks[i]))
            return false;
    return true;
}

bool disks_await_earlier(struct block **disks)
{
    bool waited = false;
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        waited |= block_await_earlier(disks[i]);
    return waited;
}

bool disks_prepare_push(struct block **disks, const uv_file *overlays, struct error *error)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        if (overlays[i] != MACHINE_NO_FILE && !block_prepare_push(disks[i], overlays[i], error))
            return false;
    return true;
}

void disks_cancel_push(struct block **disks)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        block_cancel_push(disks[i]);
}

void disks_push(struct block **disks)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        block_push(disks[i]);
}

bool disks_sync_frozen(struct block **disks, struct error *error)
{
    for (unsigned i = 0; i < MACHINE_MAX_DISKS && disks[i]; i++)
        if (!block_sync_frozen(disks[i], error))
            return false;
    return true;
}

bool disks_restack(struct block **disks, const struct machine_config *config, unsigned *changed,
                   struct error *error)
{
    for (*changed = 0; *changed < config->disk_count; ++*changed) {
        const struct machine_disk *disk = &config->disks[*changed];
        struct block_layer layers[MACHINE_MAX_DISK_LAYERS];
        if (!disks[*changed])
            return error_set(error, ERR_INVALID_CONFIG, "the machine has fewer disks than that");
        if (!layers_parse(disk, layers, error) ||
            !block_restack(disks[*changed], layers, disk->layer_count, error))
            return false;
    }
    return true;
}
